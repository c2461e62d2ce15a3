"""New test sets, longer training and systems of one's own: each redoes only what it reaches."""

import json
import re
import shlex
from pathlib import Path

import pytest
import sacrebleu
import torch
from conftest import ROOT, TINY, mgmo, trained, weights, with_reports, write_corpus
from forked import Command

import mgmo_nb
from mgmo_nb import Translator
from mgmo_nb.nat_model import CMLMLoss
from mgmo_nb.pipeline.manifest import Manifest
from mgmo_nb.runs.request import Request, plan_of
from mgmo_nb.text.grammar import toy_corpus
from mgmo_nb.training.trainer import Stepper

OTHERS = toy_corpus()["test"]


def names(stages):
    return sorted(stage.rpartition("-")[0] for stage in stages)


def test_evaluation_data_reaches_only_what_it_affects(tmp_path):
    alone = write_corpus(tmp_path / "alone", OTHERS[:30])

    def keys(test, *more):
        changes = [f"data.test={write_corpus(tmp_path / 'test', test)}", "data.train_pairs=50", *more]
        changes += [f"data.mono_source={alone}.en", f"data.mono_target={alone}.de"]
        changes += ["run.systems=teacher,mgmo,self_trained,bilingual,e2e_crt"]
        return {stage.key for stage in plan_of(Request(TINY, changes=changes)).stages(["valid"])}

    before = keys(OTHERS[100:105])
    assert keys(OTHERS[200:209]) == before == keys(OTHERS[100:105], f"data.more_tests=a={tmp_path / 'test'}")
    reached = {name for name in names(keys(OTHERS[25:35]) - before) if not name.startswith("valid.")}
    assert reached == {"monolingual", "distill_mono", "join", "self_trained.seed1", "lm.en", "lm.de", "e2e_crt.seed1"}
    assert (
        keys(OTHERS[25:35])
        == keys(OTHERS[25:40])
        == keys(OTHERS[100:105], f"data.more_tests=a={write_corpus(tmp_path / 'a', OTHERS[25:30])}")
    )


@with_reports()
def test_further_test_sets_are_scored_and_nothing_is_trained(folder, finished, own, tmp_path):
    law = write_corpus(tmp_path / "law", OTHERS[:9])
    results = mgmo_nb.run(
        TINY, folder, changes={"data.train": own[0].partition("=")[2], "data.more_tests": {"law": law}}
    )
    assert trained(folder) == trained(finished.folder) and results.test_sets == ["test", "law"]
    lines = Translator.load(folder / "models/mgmo", engine="torch").translate(
        [source for source, _ in OTHERS[:9]], raw=True
    )
    expected = sacrebleu.corpus_bleu(lines, [[target for _, target in OTHERS[:9]]]).score
    bleu = results.scores.query("split == 'law' and decoding == 'collapsed'").set_index("system").bleu
    assert bleu["mgmo"] == pytest.approx(expected, abs=1e-3)
    assert results.on("law").gain("mgmo", "cmlm", "collapsed").mean == pytest.approx(expected - bleu["cmlm"], abs=1e-3)
    assert "Scores on the law set" in (folder / "report.html").read_text()


@pytest.fixture
def first_weights(monkeypatch):
    """The embeddings with which each training begins."""
    seen, start = [], Stepper.__init__

    def noted(self, objective, *arguments):
        seen.append(objective.model.embedding.weight.detach().clone())
        start(self, objective, *arguments)

    monkeypatch.setattr(Stepper, "__init__", noted)
    return seen


def test_a_finished_model_is_trained_on_from_its_weights(folder, finished, own, first_weights):
    changes = [*own, "run.systems=cmlm"]
    mgmo_nb.run(TINY, folder, changes=[*changes, "cmlm.more_updates=4"])
    once = Translator.load(folder / "models/cmlm", engine="torch").model.embedding.weight
    results = mgmo_nb.run(TINY, folder, changes=[*changes, "cmlm.more_updates=4, 3"])
    start = Translator.load(finished.folder / "models/cmlm", engine="torch").model.embedding.weight
    assert len(first_weights) == 2 and torch.equal(first_weights[0], start) and torch.equal(first_weights[1], once)
    assert results.costs().updates.tolist() == [300, 4, 3] and results.table("curves")["update"].max() == 307


def test_a_pretrained_teacher_learns_another_domain(tmp_path, first_weights):
    pairs = [(f"Le chat dort {n} fois.", f"The moggy naps {n} times.") for n in range(60)]
    changes = {"data.source": "fr", "data.target": "en", "data.train": pairs, "run.systems": "teacher"}
    changes |= {"run.teacher_model": "europarl-fr-en-teacher", "teacher.more_updates": 25, "teacher.tokens": 100}
    changes |= {"teacher.more_rate": 0.003, "teacher.optimizer": "adamw", "teacher.dropout": 0.1}  # to learn at once
    results = mgmo_nb.run("own", tmp_path, changes=changes | {"decoding.beam": 1, "teacher.softmax_samples": 0})
    shipped = Translator.load("europarl-fr-en-teacher")
    assert torch.equal(*first_weights, shipped.model.embedding.weight)
    before, after = results.table("curves").query("figure == 'validation'").value
    assert after > before + 30


def test_a_given_student_learns_from_a_new_teacher(tmp_path):
    pairs = [(f"Le débat numéro {n} est clos.", f"The debate number {n} is closed.") for n in range(60)]
    changes = {"data.source": "fr", "data.target": "en", "data.train": pairs, "run.systems": "teacher,ctc"}
    changes |= {"run.base_model": "europarl-fr-en-best", "run.new_teacher": True, "ctc.more_updates": 2}
    changes |= {"teacher.updates": 2, "teacher.tokens": 100, "ctc.tokens": 100, "model.width": 16, "distill.spliced": 0}
    results = mgmo_nb.run("own", tmp_path, changes=changes | {"decoding.beam": 1})
    teacher, student = (Translator.load(tmp_path / "models" / name, engine="torch") for name in ("teacher", "ctc"))
    assert teacher.tokenizer.fingerprint == student.tokenizer.fingerprint
    assert (teacher.model.size.width, student.model.size.width) == (16, 128)
    assert "distill" in {stage.name for stage in results.manifest.planned}


@pytest.mark.parametrize("keeps", [True, False])
def test_a_model_that_more_updates_only_harm_is_kept_as_it_was_unless_told_otherwise(tmp_path, keeps):
    pairs = [(f"Le débat numéro {n} est clos.", f"The debate number {n} is closed.") for n in range(60)]
    changes = {"data.source": "fr", "data.target": "en", "data.train": pairs, "run.systems": "ctc"}
    changes |= {"run.base_model": "europarl-fr-en-best", "ctc.more_updates": 3, "ctc.learning_rate": 0.5}
    changes |= {"ctc.more_rate": 0.5} | ({} if keeps else {"ctc.more_keeps_start": False})
    results = mgmo_nb.run("own", tmp_path, changes=changes | {"ctc.tokens": 100})
    before, after = (
        Translator.load(x, engine="torch").model.embedding.weight
        for x in ("europarl-fr-en-best", tmp_path / "models/ctc")
    )
    assert torch.equal(before, after) == keeps
    assert results.costs().kept.iloc[-1].startswith("the starting weights" if keeps else "update 3")


def test_a_users_system_stays_until_it_is_forgotten(folder, own, tmp_path):
    first = mgmo_nb.run(TINY, folder, changes=own, objectives={"mine": CMLMLoss}).scores
    before, stages = weights(folder)["mine"], trained(folder)
    arguments = ["run", TINY, "--run-dir", folder, "--set", *own]
    mgmo(*arguments)
    assert not (folder / "earlier/2").exists()  # the same results
    mgmo("run", folder / "recipe.ini", "--run-dir", folder, "--set", "decoding.length_candidates=5")

    law = f"data.more_tests=law={write_corpus(tmp_path / 'law', OTHERS[:9])}"
    scores = mgmo_nb.run(TINY, folder, changes=[*own, "run.systems=cmlm", law]).scores.query("system == 'mine'")
    assert scores.query("split != 'law'").bleu.tolist() == first.query("system == 'mine'").bleu.tolist()
    assert len(scores) == 6 and weights(folder)["mine"] == before and trained(folder) == stages

    assert "Did you mean mine?" in mgmo(*arguments, "--forget", "mien", ok=False)
    mgmo(*arguments, "--forget", "mine")
    assert "mine" not in weights(folder)


SMALL = ["model.width=16", "model.encoder_layers=1", "model.decoder_layers=1", "tokenizer.vocab_size=500"]
SMALL += ["teacher.epochs=2", "teacher.tokens=300", "cmlm.epochs=1", "finetune.updates=2", "xe_control.updates=2"]
SMALL += ["decoding.beam=1", "distill.beam=1", "run.ter=false", "mgmo.samples=4", "cmlm.tokens=1500"]
SMALL += ["finetune.keep_start=false"]  # or two stages may hold the same weights


def test_the_guide_goes_from_files_to_a_table_and_trains_nothing_twice(tmp_path, monkeypatch):
    pytest.importorskip("tensorboard", reason="needs the extra mgmo_nb[tensorboard]")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MGMO_RUNS_DIR", raising=False)
    for n, name in enumerate(["dev", "test", "law", "talks"]):
        write_corpus(f"corpus/{name}", OTHERS[6 * n : 6 * n + 6])
    write_corpus("corpus/news", OTHERS[100:200])
    cells = json.loads((ROOT / "nbs/guides/thesis.ipynb").read_text())["cells"]
    (_, recipe), *blocks = re.findall(r"```(\w+)\n(.*?)```", "".join("".join(x["source"]) for x in cells), re.DOTALL)
    Path("thesis.ini").write_text(recipe)
    text = "".join(block for _, block in blocks).replace("\\\n", "").replace("3h45m", "0.001").replace("=4000", "=3")
    lines = text.splitlines()
    lines[2:2] = [lines[2]] * 2  # it stops after the text is prepared, after it is augmented, and within the teacher

    updates, statuses = [], []
    for _, verb, *arguments in map(shlex.split, lines):
        small = [word for change in SMALL for word in ("--set", change)] * (verb == "run")
        status, out, err = (command := Command(verb, *arguments, *small)).wait()
        assert status in (0, 75), err
        statuses.append(status)
        updates.append(0 if "--dry-run" in arguments else command.updates)

    assert statuses.count(75) == 3 and updates[4] == 1 and updates[7:10] == [3 + 3 * 2, 0, 0]
    records = [
        x.facts for path in Path("runs").glob("*/stages/manifest.json") for x in Manifest.read(path).stages.values()
    ]
    assert sum(updates) == sum(record.get("updates", 0) for record in records)
    models = [path.read_bytes() for path in Path("runs").glob("*/stages/[!l]*/*/model.safetensors")]
    assert len(set(models)) == len(models) == 2 * 6 + 3
    assert out.startswith("\\begin{table}") and out.count(r" & xe\_control & 2 & ") == 2 and "law, de-en" in out


def test_another_rate_for_more_updates_keeps_the_first_training(folder, own, first_weights):
    changes = [*own, "run.systems=cmlm", "cmlm.more_updates=2", "cmlm.more_rate=0.003"]
    results = mgmo_nb.run(TINY, folder, changes=changes)
    assert len(first_weights) == 1 and results.costs().updates.tolist() == [300, 2]
