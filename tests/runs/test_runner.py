"""Whole runs of a tiny recipe: what they write, what they reuse, and what they refuse."""

import gzip
import random
import re
import shutil

import numpy as np
import pytest
import sacrebleu
import torch
from conftest import ROOT, TINY, mgmo, trained, weights, with_reports, write_corpus

import mgmo_nb
from mgmo_nb import MgmoError, Translator
from mgmo_nb.pipeline.manifest import Manifest
from mgmo_nb.report.results import Results
from mgmo_nb.stages import training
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


@with_reports()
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


def test_own_says_what_it_needs(tmp_path):
    assert "data.train" in mgmo("run", "own", "--run-dir", tmp_path, ok=False)


def test_mgmo_beats_its_start_and_its_control_on_the_toy_recipe(tmp_path):
    """The notebooks train some of these stages. A stage that they made with today's code is not trained again."""
    shared = ROOT / "runs/toy/stages"
    manifest = Manifest.read(shared / "manifest.json")
    if manifest and {entry.version for entry in manifest.stages.values()} == {mgmo_nb.__version__}:
        shutil.copytree(shared, tmp_path / "stages")
    results = mgmo_nb.run("toy", tmp_path, changes=["run.systems=cmlm,xe_control,mgmo", "run.ter=false"])
    assert results.gain("mgmo", "cmlm", "plain").low > 3 and results.gain("mgmo", "xe_control", "plain").low > 0


def test_the_callers_random_state_is_left_alone(folder, own):
    def draws(work):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(7)
        work()
        return torch.rand(()).item(), np.random.rand(), random.random()

    def run_and_load():
        mgmo_nb.run(TINY, folder, changes=[*own, "run.systems=mgmo", "finetune.updates=2"])
        Translator.load(folder / "models/mgmo").translate(["The man."])

    assert draws(run_and_load) == draws(lambda: None)
