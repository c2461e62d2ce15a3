"""Never a stale result: an edit to a method or a default trains again what depends on it, and no other edit does."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from conftest import ROOT, TINY, trained, weights

import mgmo_nb
from mgmo_nb.core import sources
from mgmo_nb.nat_model import CMLMLoss
from mgmo_nb.pipeline import baseline
from mgmo_nb.pipeline.stage import in_order
from mgmo_nb.runs import base_models
from mgmo_nb.runs.request import Request

LOSS = "return -(q * rewards.detach()).sum(-1).mean()"


@pytest.fixture
def run_edited(folder, own, tmp_path):
    """Replace text in a copy of the exported package, and run that copy on the finished run."""
    package = shutil.copytree(ROOT / "mgmo_nb", tmp_path / "mgmo_nb", ignore=shutil.ignore_patterns("pretrained"))

    def run(*edits):
        for module, old, new in edits:
            assert old in (text := (package / module).read_text())
            (package / module).write_text(text.replace(old, new))
        command = [sys.executable, "-c", "from mgmo_nb.cli import main; main()", "run", TINY, "--run-dir", folder]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run([*command, "--set", *own], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run


def test_an_edited_loss_and_default_are_named_and_trained(run_edited, folder, finished):
    said = run_edited(("mgmo.py", LOSS, LOSS.replace("-(", "(")), ("mgmo.py", "default=0.005", "default=0.05"))
    assert "mgmo.seed1 is made anew" in said and "the code of mgmo.mgmo_loss has changed" in said
    assert "objective.settings.alpha is 0.05, not 0.005" in said
    before, after = weights(finished.folder), weights(folder)
    assert {system for system in after if after[system] != before[system]} == {"mo", "mgmo"}
    assert weights(folder / "earlier/1") == before


def test_a_docstring_a_comment_and_an_edit_elsewhere_train_nothing(run_edited):
    said = run_edited(
        ("mgmo.py", "The mean over sentences of", "The average over sentences of"),
        ("mgmo.py", LOSS, f"# negated\n    {LOSS}"),
        ("objectives/oaxe.py", "return", "return -1 * "),
        ("report/plots.py", "4.2 * bands", "5 * bands"),
    )
    assert "holds these results already" in said


def keys(*changes, **objectives):
    plan = Request.of(TINY, changes=["data.train_pairs=50", *changes], objectives=objectives).plan()
    return {stage.name: stage.key for stage in in_order(model.stage for model in plan.models())}


def edited(module, old, new):
    before = sources.imported_sources()
    assert old.encode() in before[module]
    return lambda: before | {module: before[module].replace(old.encode(), new.encode())}


@pytest.mark.parametrize(
    "module, old, new, reached",
    [
        ("mgmo", LOSS, LOSS.replace("-(", "("), "mo mgmo best"),
        ("metrics.rewards", "in_hyp.maximum(in_ref)", "in_hyp.minimum(in_ref)", "mo mgmo best"),
        ("metrics.rewards", "f1 = 2 *", "f1 = 3 *", ""),  # ROUGE, which this recipe does not use
        ("nat_model", "LENGTH_WEIGHT = 0.1", "LENGTH_WEIGHT = 0.2", "cmlm xe_control mo mgmo"),
        ("models.ctc", "(lead > 0)", "(lead > 1)", "ctc best"),
        ("models.transformer", "nn.ReLU()", "nn.GELU()", "teacher distill cmlm xe_control mo mgmo ctc best"),
    ],
)
def test_an_edit_reaches_just_the_stages_that_use_it(monkeypatch, module, old, new, reached):
    systems = "run.systems=xe_control,mo,mgmo,best"
    before = keys(systems)
    for name in ("imported_sources", "current_sources"):
        monkeypatch.setattr(baseline, name, edited(module, old, new))
    assert {name.partition(".")[0] for name, _ in keys(systems).items() - before.items()} == set(reached.split())


def test_an_export_under_a_running_kernel_is_refused(monkeypatch):
    monkeypatch.setattr(baseline, "current_sources", edited("mgmo", LOSS, LOSS.replace("-(", "(")))
    with pytest.raises(mgmo_nb.MgmoError, match="mgmo_loss has changed since it was imported"):
        keys()


def test_the_baseline_is_current():
    stored = json.loads((ROOT / "mgmo_nb/pipeline/baseline.json").read_text())
    assert baseline.current_baseline() == stored, "A method was edited. If its results are the same: `make baseline`."


def reduced(model, how):
    return CMLMLoss(model)


@pytest.mark.parametrize(
    "one, other", [(torch.mean, torch.sum), (max, min), (Path("a"), Path("b")), (torch.float16, torch.bfloat16)]
)
def test_objectives_that_differ_in_one_value_differ_in_key(one, other):
    first, again, second = (keys(mine=partial(reduced, how=how))["mine.seed1"] for how in (one, one, other))
    assert first == again != second


def test_int8_counts_only_where_it_takes_effect(monkeypatch, folder, own):
    pytest.importorskip("ctranslate2", reason="needs the extra ctranslate2")
    changes = [*own, "distill.int8=true", "run.systems=cmlm", "cmlm.updates=1"]
    mgmo_nb.run(TINY, folder, changes=changes)
    with_engine = trained(folder)
    monkeypatch.setattr(base_models, "has_ctranslate2", lambda: False)
    mgmo_nb.run(TINY, folder, changes=changes)
    assert with_engine < trained(folder)


class Forgetful(CMLMLoss):
    def forward(self, batch):
        figures = super().forward(batch)
        return figures if batch.progress == 0 else {"loss": figures["loss"]}


def test_an_objective_may_stop_returning_a_figure(folder, own):
    changes = [*own, "run.systems=cmlm", "finetune.updates=100", "finetune.validate_every=100"]
    curves = mgmo_nb.run(TINY, folder, changes=changes, objectives={"mine": Forgetful}).table("curves")
    assert curves.query("system == 'mine'").figure.value_counts()[["loss", "length_loss"]].tolist() == [50, 1]
