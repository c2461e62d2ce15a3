"""Whole runs of a tiny recipe: what they write, what they reuse, and what they refuse."""

import gzip
import re
import shutil
import subprocess
import time

import pandas as pd
import pytest
import sacrebleu
from conftest import MGMO, TINY, mgmo, write_corpus

import mgmo_nb
from mgmo_nb import MgmoError, Translator
from mgmo_nb.data import TokenStore
from mgmo_nb.experiments.recipe import built_in_recipes, load_recipe
from mgmo_nb.report.results import Results

SYSTEMS = ["teacher", "cmlm", "xe_control", "mo", "mgmo"]


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "run")


def weights(folder, system):
    return (folder / "models" / system / "model.safetensors").read_bytes()


def trained(folder):
    return {path.parent.parent.name for path in folder.glob("stages/*/*/model.safetensors")}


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
    assert len({weights(finished.folder, system) for system in SYSTEMS}) == 5


def test_distillation_keeps_every_pair_in_order(finished):
    raw, distilled = (TokenStore(next(finished.folder.glob(f"stages/{name}-*"))) for name in ("data", "distill"))
    assert len(raw) == len(distilled) == 560
    assert all(raw[n][0].tolist() == distilled[n][0].tolist() for n in range(560))
    teacher = Translator.load(finished.folder / "models/teacher")
    source, target = (teacher.tokenizer.decode(side.tolist()) for side in distilled[559])
    assert teacher.translate([source], beam=2) == [target]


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
    assert len({weights(folder, "mgmo"), weights(folder, "mgmo.en-de.seed2"), weights(finished.folder, "mgmo")}) == 3
    assert Results(folder / "earlier/1").scores.equals(finished.scores)


def test_the_same_text_saved_otherwise_is_the_same_corpus(folder, pairs, tmp_path):
    before = trained(folder)
    (tmp_path / "c.en").write_bytes("\r\n".join(source for source, _ in pairs).encode("utf-16"))
    (tmp_path / "c.de.gz").write_bytes(gzip.compress("\n".join(target for _, target in pairs).encode("utf-8-sig")))
    mgmo_nb.run(TINY, folder, changes={"data.train": tmp_path / "c", "run.systems": "cmlm"})
    assert trained(folder) == before


def test_a_killed_run_ends_with_the_same_weights(folder, finished, own):
    for stage in [*folder.glob("stages/*cmlm*"), *folder.glob("stages/*mgmo*")]:
        shutil.rmtree(stage)
    arguments = ["run", TINY, "--run-dir", folder, "--set", *own, "--set", "run.systems=cmlm,mgmo"]
    with subprocess.Popen([*MGMO, *arguments], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(folder.glob("stages/cmlm-*/checkpoints/last.pt")):
            time.sleep(0.005)
        with pytest.raises(MgmoError, match="Another run"):
            mgmo_nb.run(TINY, folder, changes=own)
        process.kill()
    assert not list(folder.glob("stages/mgmo*/done.json"))
    assert "mgmo" in mgmo(*arguments)
    assert all(weights(folder, system) == weights(finished.folder, system) for system in ("cmlm", "mgmo"))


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


def test_the_benchmark_measures_both_forms(folder, own, tmp_path):
    mgmo("bench", "mgmo", TINY, "--run-dir", folder, "--set", *own, "--updates", 2, "--record", tmp_path / "b.csv")
    table = pd.read_csv(tmp_path / "b.csv")
    assert list(table.form) == ["literal", "fast"] and (table[["ms", "process_mb"]] > 0).all(axis=None)


@pytest.mark.parametrize(
    "change, message",
    [
        ("mgmo.gama=2", "Did you mean gamma"),
        ("mgmo.gamma=-1", "greater than 0"),
        ("fintune.updates=2", "Did you mean finetune"),
        ("gamma=2", "mgmo.gamma"),
        ("run.systems=mgm", "Did you mean mgmo"),
        ("model.heads=5", "must divide"),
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
