"""Whole runs of a tiny recipe: what they write, what they reuse, and what they refuse."""

import gzip
import re
from itertools import cycle

import pytest
import sacrebleu
import torch
from conftest import TINY, mgmo, trained, weights, write_corpus
from forked import Command

import mgmo_nb
from mgmo_nb import MgmoError, Translator
from mgmo_nb.inference.translator import Hypothesis
from mgmo_nb.pipeline.stage import Job
from mgmo_nb.report.results import Results
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.runs.recipe_files import built_in_recipes
from mgmo_nb.systems import training
from mgmo_nb.systems.distillation import distill
from mgmo_nb.text.store import TokenStore
from mgmo_nb.text.tokenizer import Tokenizer
from mgmo_nb.training.trainer import Stepper

SYSTEMS = ["teacher", "cmlm", "xe_control", "mo", "mgmo"]


def test_scores_are_sacrebleus_of_the_files(finished):
    scores = finished.scores
    assert list(scores)[:7] == ["system", "direction", "split", "seed", "decoding", "bleu", "chrf"]
    assert len(scores) == 5 * 2 * 2 and list(scores.system.unique()) == SYSTEMS
    for row in scores.itertuples():
        name = f"hypotheses/{row.split}/{row.system}.en-de.seed1.{row.decoding}.txt"
        lines, references = ((finished.folder / n).read_text().splitlines() for n in (name, f"{row.split}.de"))
        assert row.bleu == pytest.approx(sacrebleu.corpus_bleu(lines, [references]).score, abs=1e-3)
        assert row.chrf == pytest.approx(sacrebleu.corpus_chrf(lines, [references]).score, abs=1e-3)
    assert scores.chrf.min() > 25  # they have learned something
    assert len(set(weights(finished.folder).values())) == 5


def test_distillation_keeps_every_pair_in_order(finished):
    raw, distilled = (TokenStore(next(finished.folder.glob(f"stages/{name}-*"))) for name in ("data", "distill"))
    assert len(raw) == len(distilled) == 560
    assert all(raw[n][0].tolist() == distilled[n][0].tolist() for n in range(560))
    teacher = Translator.load(finished.folder / "models/teacher")
    source, target = (teacher.tokenizer.decode(side.tolist()) for side in distilled[559])
    assert teacher.translate([source], beam=2, raw=True) == [target]


def test_where_the_teacher_writes_nothing_the_human_target_stays(finished, tmp_path, monkeypatch):
    data, teacher = (next(finished.folder.glob(f"stages/{name}-*")) for name in ("data", "teacher"))
    space = Tokenizer.load(data).encode("☃")[:1]
    outputs = cycle([Hypothesis([], []), Hypothesis(space, [0.0]), Hypothesis([300], [0.0]), Hypothesis([301], [0.0])])
    monkeypatch.setattr(Translator, "generate", lambda self, sources, decoding: [next(outputs) for _ in sources])
    job = Job("distill", tmp_path, torch.device("cpu"))
    assert "560 sources; for 280 it wrote nothing" in distill(job, data, teacher, beam=1, engine="torch")["note"]
    raw, written = (
        TokenStore(data),
        [target.tolist() for _, target in map(TokenStore(tmp_path).__getitem__, range(560))],
    )
    assert written == [raw[n][1].tolist() if n % 4 < 2 else [298 + n % 4] for n in range(560)]

    monkeypatch.setattr(Translator, "generate", None)  # a stage that is called again finds its checkpoints
    distill(job, data, teacher, beam=1, engine="torch")
    assert TokenStore(tmp_path)[559][1].tolist() == [301]


def test_a_rehearsal_distils_its_share_and_keeps_the_other_targets(finished, tmp_path):
    data, teacher, whole = (next(finished.folder.glob(f"stages/{name}-*")) for name in ("data", "teacher", "distill"))
    share = load_recipe(TINY, scale=0.1).distill.share
    assert "56 of 560" in distill(Job("distill", tmp_path, torch.device("cpu")), data, teacher, 2, share)["note"]
    written, distilled, human = (
        [store[n][1].tolist() for n in range(560)] for store in map(TokenStore, [tmp_path, whole, data])
    )
    assert written == distilled[:56] + human[56:] != human
    assert load_recipe(TINY, scale=3).distill.share == 1


def test_fine_tuning_starts_with_a_new_optimiser_schedule_and_best_score(folder, own, monkeypatch):
    seen, step = [], Stepper.__call__

    def watched(self, parts, rate, seed):
        seen.append((len(self.optimizer.state) > 0, rate))
        return step(self, parts, rate, seed)

    monkeypatch.setattr(Stepper, "__call__", watched)
    monkeypatch.setattr(training, "validation_bleu", lambda *arguments: -1.0)  # below all that the base scored
    changes = [*own, "run.systems=mgmo", "finetune.updates=4", "finetune.warmup=0.5", "finetune.learning_rate=0.5"]
    results = mgmo_nb.run(TINY, folder, changes=[*changes, "mgmo.weight=1e-9", "finetune.final_rate=1"])
    assert seen == [(False, 0.25), (True, 0.5), (True, 0.5), (True, 0.5)]
    assert results.costs().kept.iloc[-1] == "update 4 (validation -1.00)"


def test_the_report_stands_alone_and_keeps_text_as_text(folder, own, tmp_path):
    test = write_corpus(tmp_path / "test", [("<script>alert(1)</script> & $x$", "=1+1 <b>"), ("", "Leer.")])
    mgmo_nb.run(TINY, folder, changes=[*own, f"data.test={test}", "run.systems=teacher"], scale=0.1)
    page = (folder / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "=1+1 &lt;b&gt;" in page
    assert {source[:5] for source in re.findall(r'(?:src|href)="(.*?)"', page)} == {"data:"}


def test_a_change_redoes_only_what_it_reaches_and_loses_nothing(folder, finished, own):
    before = trained(folder)
    assert mgmo_nb.run(folder / "recipe.ini", folder).scores.equals(finished.scores)
    assert not (folder / "earlier").exists()

    mgmo_nb.run(TINY, folder, changes=[*own, "mgmo.gamma=1", "run.seeds=1,2", "run.systems=cmlm,mgmo"])
    assert sorted(name.partition("-")[0] for name in trained(folder) - before) == ["mgmo.seed1", "mgmo.seed2"]
    assert len({weights(folder)["mgmo"], weights(folder)["mgmo.en-de.seed2"], weights(finished.folder)["mgmo"]}) == 3
    assert Results(folder / "earlier/1").scores.equals(finished.scores)


def test_the_same_text_saved_otherwise_is_the_same_corpus(folder, pairs, tmp_path):
    before = trained(folder)
    (tmp_path / "c.en").write_bytes("\r\n".join(source for source, _ in pairs).encode("utf-16"))
    (tmp_path / "c.de.gz").write_bytes(gzip.compress("\n".join(target for _, target in pairs).encode("utf-8-sig")))
    mgmo_nb.run(TINY, folder, changes={"data.train": tmp_path / "c", "run.systems": "cmlm"})
    assert trained(folder) == before


def test_a_record_has_numbers_only(folder, finished, own, tmp_path):
    arguments = ["run", TINY, "--run-dir", folder, "--set", *own, "--record", tmp_path / "record"]
    mgmo(*arguments)
    assert Results(tmp_path / "record").scores.equals(finished.scores)
    files = [path for path in (tmp_path / "record").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".csv", ".ini", ".json"}
    assert not any("The " + word in path.read_text() for path in files for word in ("man", "woman", "child", "girl"))
    assert "--overwrite" in mgmo(*arguments, ok=False)
    assert "gamma = 8.0, not gamma = 2.0" in mgmo(*arguments, "--add", "--set", "mgmo.gamma=2", ok=False)

    mgmo(*arguments, "--add", "--set", "run.systems=cmlm,mgmo", "--set", "run.seeds=2")
    record = Results(tmp_path / "record")
    assert (
        record.scores[:20].equals(finished.scores) and set(record.scores[20:].seed) == {2} and len(record.scores) == 24
    )
    means = record.scores.query("split == 'test' & decoding == 'plain'").groupby("system").bleu.mean()
    assert record.gain("mgmo", "cmlm", "plain").mean == pytest.approx(means["mgmo"] - means["cmlm"], abs=1e-3)
    assert load_recipe(record.folder / "recipe.ini").run.seeds == (1, 2)


@pytest.mark.parametrize(
    "change, message",
    [
        ("mgmo.gama=2", "Did you mean gamma"),
        ("mgmo.gamma=-1", "greater than 0"),
        ("fintune.updates=2", "Did you mean finetune"),
        ("gamma=2", "mgmo.gamma"),
        ("run.systems=mgm", "Did you mean mgmo"),
        ("model.heads=5", "must divide"),
        ("mgmo.samples=1025", "less than or equal to 1024"),
        ("cleaning.max_tokens=5000", "less than or equal to 4096"),
        ("cmlm.tokens=1000001", "less than or equal to 1000000"),
        ("tokenizer.vocab_size=300000", "less than or equal to 256000"),
        ("decoding.beam=101", "less than or equal to 100"),
        ("data.valid={folder}/missing", "Found neither"),
        ("data.test={folder}/uneven", "has 2 lines but .* has 1"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, own, change, message):
    (tmp_path / "uneven.en").write_text("One.\nTwo.\n")
    (tmp_path / "uneven.de").write_text("Eins.\n")
    with pytest.raises(MgmoError, match=message):
        mgmo_nb.run(TINY, tmp_path / "run", changes=[*own, change.format(folder=tmp_path)])
    assert not (tmp_path / "run").exists()


def test_a_model_too_large_for_any_machine_is_refused():
    with pytest.raises(MgmoError, match="model.width.* billion weights"):
        load_recipe("own", ["model.width=8192", "model.decoder_layers=100"])


def test_a_users_files_are_not_taken_for_a_run_or_a_record(tmp_path, own):
    (tmp_path / "curves.csv").write_text("mine")
    assert "in the way" in mgmo("run", TINY, "--set", *own, "--run-dir", tmp_path, ok=False)
    assert "curves.csv exists" in mgmo("run", TINY, "--run-dir", tmp_path / "run", "--record", tmp_path, ok=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_own_says_what_it_needs(tmp_path):
    assert "data.train" in mgmo("run", "own", "--run-dir", tmp_path, ok=False)


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_resolved_recipe_reads_back(name, tmp_path):
    recipe = load_recipe(name, ["data.source=de", "data.target=en", "data.train=a #1; 5%"], scale=0.5)
    (tmp_path / "recipe.ini").write_text(recipe.to_ini())
    assert load_recipe(tmp_path / "recipe.ini") == recipe


@pytest.mark.slow
def test_mgmo_gains_on_the_toy_recipe(tmp_path):
    bleu = mgmo_nb.run("toy", tmp_path).scores.query("split == 'test' & decoding == 'plain'").set_index("system").bleu
    assert bleu["mgmo"] >= bleu["cmlm"] + 3 and bleu["mgmo"] > bleu["xe_control"]


def test_runs_on_different_text_are_neither_added_nor_pooled(tmp_path, pairs):
    def run(name, *more):
        changes = ["--set", f"data.train={tmp_path}/text", "--set", f"data.test={tmp_path}/test"]
        changes += ["--set", "run.systems=teacher", "--scale", 0.01]
        return ["run", TINY, "--run-dir", tmp_path / name, *changes, "--record", tmp_path / "record", *more]

    write_corpus(tmp_path / "test", pairs[:5])
    write_corpus(tmp_path / "text", pairs[5:200])
    mgmo(*run("a"))
    recorded = (tmp_path / "record/scores.csv").read_bytes()
    write_corpus(tmp_path / "text", pairs[200:400])
    status, _, err = Command(*run("b", "--add")).wait()
    assert status == 1 and "different text" in err and (tmp_path / "record/scores.csv").read_bytes() == recorded
    assert "different text" in mgmo("report", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "both", ok=False)


def test_finishing_a_run_deletes_only_what_it_wrote(folder, own):
    (early := folder / "models/early").mkdir()
    for name in ("unfinished_run.txt", "config.json", "notes.txt"):
        (early / name).write_text("mine")
    mgmo_nb.run(TINY, folder, changes=own)
    assert [path.name for path in early.iterdir()] == ["notes.txt"]
