"""Never a stale result: an edit trains again what ran the edited module, and an upgrade trains nothing."""

import os
import shutil
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import pytest
import torch
from conftest import ROOT, TINY, trained, weights

import mgmo_nb
from mgmo_nb.core import sources
from mgmo_nb.nat_model import CMLMLoss
from mgmo_nb.pipeline import cache
from mgmo_nb.pipeline.cache import StageCache
from mgmo_nb.pipeline.manifest import Manifest
from mgmo_nb.runs.request import Request, plan_of
from mgmo_nb.systems import base_models

LOSS = "return -(q * rewards.detach()).sum(-1).mean()"


@pytest.fixture
def run_edited(folder, own, tmp_path):
    """Replace text in a copy of the exported package, and run that copy on the finished run."""
    package = shutil.copytree(ROOT / "mgmo_nb", tmp_path / "mgmo_nb", ignore=shutil.ignore_patterns("pretrained"))

    def run(*edits, changes=()):
        for module, old, new in edits:
            assert old in (text := (package / module).read_text())
            (package / module).write_text(text.replace(old, new))
        program = "import forked; forked.runner.write_report = forked.blank_report; forked.main()"
        command = [sys.executable, "-c", program, "run", TINY, "--run-dir", folder]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "tests")])}
        command += [word for change in (*own, *changes) for word in ("--set", change)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run


def test_an_edited_loss_and_default_are_named_and_trained(run_edited, folder, finished):
    said = run_edited(
        ("mgmo.py", LOSS, LOSS.replace("-(", "(")),
        ("mgmo.py", "float = setting(\n        0.005,", "float = setting(\n        0.05,"),
    )
    assert "mgmo.seed1 runs again" in said and "the code of mgmo has changed" in said
    assert "mgmo.alpha is 0.05, not 0.005" in said
    before, after = weights(finished.folder), weights(folder)
    assert {system for system in after if after[system] != before[system]} == {"mo", "mgmo"}
    assert weights(folder / "earlier/1") == before


def test_an_edited_trainer_gives_a_new_model_but_an_upgraded_one_does_not(run_edited, folder, finished):
    before = weights(finished.folder)
    halved = ("training/trainer.py", 'group["lr"] = rate', 'group["lr"] = rate / 2')
    said = run_edited(halved, ("core/identity.py", mgmo_nb.__version__, "99.0"))
    assert "made by another version" in said and weights(folder) == before
    said = run_edited(("training/trainer.py", "rate / 2", "rate / 3"), changes=["run.systems=teacher"])
    assert "teacher runs again, and its earlier result is kept: the code of training.trainer has changed." in said
    assert weights(folder)["teacher"] != before["teacher"] and len(list(folder.glob("stages/data-*"))) == 1


def test_a_docstring_a_comment_a_message_and_an_edit_elsewhere_train_nothing(run_edited):
    said = run_edited(
        ("mgmo.py", "as a mean over", "as an average over"),
        ("mgmo.py", LOSS, f"# negated\n    {LOSS}"),
        ("training/trainer.py", 'MgmoError("The trainer', 'MgmoError("Sorry. The trainer'),
        ("training/trainer.py", "resuming after update", "{name} goes on from update"),
        ("training/trainer.py", "The peak learning rate.", "The highest rate."),
        ("mgmo.py", "-matches + LENGTH_WEIGHT", "matches + LENGTH_WEIGHT"),  # the loss of `bon`, in the same module
        ("objectives/oaxe.py", "return", "return -1 * "),
        ("report/plots.py", "3.6 * bands", "5 * bands"),
    )
    assert "holds these results already" in said


def keys(*changes, **objectives):
    plan = plan_of(Request(TINY, changes=["data.train_pairs=50", *changes], objectives=objectives))
    stages = StageCache(Path(), Manifest(), torch.device("cpu"))
    return {stage.name: stages.entry(stage).folder for stage in plan.stages(["valid"])}


def restart_with(monkeypatch, read):
    for name in ("imported_sources", "current_sources"):
        monkeypatch.setattr(sources, name, read)


def edited(module, old, new):
    before = sources.imported_sources()
    assert old.encode() in before[module]
    return lambda: before | {module: before[module].replace(old.encode(), new.encode())}


STUDENTS = "cmlm xe_control mo mgmo ctc best"
EVERY_MODEL = f"teacher distill {STUDENTS}"


@pytest.mark.parametrize(
    "module, old, new, reached",
    [
        ("mgmo", LOSS, LOSS.replace("-(", "("), "mo mgmo best"),
        ("mgmo", "torch.rand(lengths.shape", "torch.ones(lengths.shape", "mo mgmo"),
        ("mgmo", "-matches +", "matches +", None),
        ("nat_model", "LENGTH_WEIGHT = 0.1", "LENGTH_WEIGHT = 0.2", EVERY_MODEL),
        ("metrics.rewards", "in_hyp.maximum(in_ref)", "in_hyp", "mo mgmo best"),
        ("objectives.ctc", "-1e4", "-1e3", "ctc best"),
        ("objectives.oaxe", "return", "return -1 * ", None),
        ("stages.evaluation", "bins=20", "bins=10", ""),
        (
            "training.muon",
            "import torch\n",
            "import torch\ntorch.set_default_dtype(torch.double)\n",
            EVERY_MODEL,
        ),
        ("training.trainer", "betas=(0.9, 0.98)", "betas=(0.9, 0.99)", EVERY_MODEL),
        ("models.kernels", "import functional as F", "import quantized as F", EVERY_MODEL),
        ("models.transformer", "nn.ReLU()", "nn.GELU()", EVERY_MODEL),
        ("text.tokenizer", "def encode(self, ", "def encode(self, /, ", f"data {EVERY_MODEL}"),
    ],
)
def test_an_edit_reaches_just_the_stages_that_can_run_it(monkeypatch, module, old, new, reached):
    systems = "run.systems=xe_control,mo,mgmo,best"
    before = keys(systems)
    restart_with(monkeypatch, edited(module, old, new))
    again = {name.partition(".")[0] for name, _ in keys(systems).items() - before.items()}
    assert again == (set() if reached is None else {"valid", *reached.split()})


def test_every_function_that_a_stage_calls_is_in_its_digests(tmp_path, own, monkeypatch):
    """Python's profiler says what really ran. The text and the hardware are known by other means than their code."""
    called, make = defaultdict(set), cache._make

    def traced(function, job, *arguments):
        def stage(*given, **inputs):
            sys.setprofile(lambda frame, event, _: event == "call" and called[job.name].add(frame.f_code))
            try:
                return function(*given, **inputs)
            finally:
                sys.setprofile(None)

        return make(stage, job, *arguments)

    monkeypatch.setattr(cache, "_make", traced)
    changes = [*own, "run.systems=mgmo,best,glat,oaxe,bon", "teacher.optimizer=muon", "augmentation.share=0.1"]
    changes += ["data.train_pairs=40", "data.held_out=2"]
    mgmo_nb.run(TINY, tmp_path, changes=changes, scale=0.004)
    reached = {}
    monkeypatch.setattr(sources, "_digest_of_names", lambda module, source, names: names)
    for stage in plan_of(Request(TINY, tmp_path, changes=changes, scale=0.004)).stages():
        reached[stage.name] = {(module, name) for module, names in stage.modules.items() for name in names}
    missed = set()
    for stage, functions in called.items():
        for code in functions:
            if (path := Path(code.co_filename)).is_relative_to(ROOT / "mgmo_nb") and code.co_qualname[0] != "<":
                module = ".".join(path.relative_to(ROOT / "mgmo_nb").with_suffix("").parts)
                missed |= {(module, code.co_qualname.partition(".")[0])} - reached[stage]
    readers = {"core.files", "text.corpus", "text.formats", "text.lines", "text.own_files", "text.detokenizing"}
    assert len(called) > 15 and not {place for place in missed if place[0] not in readers}


def lifted(model):
    return CMLMLoss(model) if mgmo_nb.mgmo_loss else None


def test_an_edit_reaches_an_objective_that_names_it_through_the_package(monkeypatch):
    before = keys(mine=lifted)["mine.seed1"]
    restart_with(monkeypatch, edited("mgmo", LOSS, LOSS.replace("-(", "(")))
    assert keys(mine=lifted)["mine.seed1"] != before


def test_a_setting_that_came_later_counts_as_at_its_default():
    stage = plan_of(Request(TINY, changes=["data.train_pairs=50", "teacher.clip=3"])).teacher
    for name, serves in [("training.patience", True), ("training.clip", False)]:
        assert stage.has_settings({key: x for key, x in stage.settings.items() if key != name}) == serves


def test_an_export_under_a_running_kernel_is_refused(monkeypatch):
    monkeypatch.setattr(sources, "current_sources", edited("mgmo", LOSS, LOSS.replace("-(", "(")))
    with pytest.raises(mgmo_nb.MgmoError, match="mgmo_nb.mgmo has changed since it was imported"):
        keys()


def reduced(model, how):
    return CMLMLoss(model)


@pytest.mark.parametrize(
    "one, other", [(torch.mean, torch.sum), (max, min), (Path("a"), Path("b")), (torch.float16, torch.bfloat16)]
)
def test_objectives_that_differ_in_one_value_differ_in_key(one, other):
    first, again, second = (keys(mine=partial(reduced, how=how))["mine.seed1"] for how in (one, one, other))
    assert first == again != second


def test_int8_counts_only_where_it_takes_effect_and_a_run_may_move_between_machines(monkeypatch, folder, own):
    pytest.importorskip("ctranslate2", reason="needs the extra ctranslate2")

    def run(has_engine, *changes):
        monkeypatch.setattr(base_models, "has_ctranslate2", lambda: has_engine)
        mgmo_nb.run(TINY, folder, changes=[*own, "run.systems=cmlm", "cmlm.updates=1", *changes])
        return trained(folder)

    first = run(False, "distill.beam=3", "distill.int8=true")
    assert run(False, "distill.beam=3") == run(True, "distill.beam=3", "distill.int8=true") == first
    assert first < run(True, "distill.beam=3")


class Forgetful(CMLMLoss):
    def forward(self, batch):
        figures = super().forward(batch)
        return figures if batch.progress == 0 else {"loss": figures["loss"]}


def test_an_objective_may_stop_returning_a_figure(folder, own):
    changes = [*own, "run.systems=cmlm", "finetune.updates=100", "finetune.validate_every=100"]
    curves = mgmo_nb.run(TINY, folder, changes=changes, objectives={"mine": Forgetful}).table("curves")
    assert curves.query("system == 'mine'").figure.value_counts()[["loss", "length_loss"]].tolist() == [50, 1]
