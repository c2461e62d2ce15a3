"""A user's reward, objective and kind of model train, sweep, save, load and report as ours do."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from conftest import TINY, extending, mgmo, trained, weights

import mgmo_nb
from mgmo_nb import MgmoError
from mgmo_nb.metrics.rewards import REWARDS, make_reward
from mgmo_nb.nat_model import CMLMLoss
from mgmo_nb.objectives.ctc_mo import CTCMO
from mgmo_nb.objectives.objective import Objective
from mgmo_nb.report.analyses import sweep_result
from mgmo_nb.report.results import Results
from mgmo_nb.report.sweeps import Sweep
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.runs.request import Request
from mgmo_nb.runs.sweep import sweep

PLUGIN = Path(__file__).with_name("plugin.py")


def test_a_plugin_from_the_command_line(folder, finished, own, tmp_path):
    plugin = tmp_path / "my plugin.py"
    plugin.write_text(PLUGIN.read_text())
    shared = [TINY, "--run-dir", folder, "--set", *own, "--set", "run.systems=gated,confident,mgmo", "--plugin", plugin]
    run = ["run", *shared, "--set", "mgmo.reward=likeness"]
    assert "confident" in mgmo(*run, "--jobs", 2)
    first = weights(folder)
    assert first["gated"] != first["confident"] and first["mgmo"] != weights(finished.folder)["mgmo"]

    mgmo("sweep", *shared, "--vary", "mgmo.reward=gleu,likeness", "--vary", "finetune.updates=1,12", "--jobs", 1)
    points = pd.read_csv(folder / "sweep.csv").groupby(["setting", "system"]).stage.nunique()
    assert points["mgmo.reward", "mgmo"] == points["finetune.updates", "confident"] == 2
    mgmo("report", folder)
    report = (folder / "report.html").read_text()
    assert all(f">{name}</td>" in report for name in ("gated", "confident", "likeness"))

    translate = ["translate", folder / "models/confident", "--raw", "--engine", "torch", "-i", folder / "test.en"]
    written = (folder / "hypotheses/test/confident.en-de.seed1.collapsed.txt").read_text()
    assert mgmo(*translate, "--plugin", plugin) == written
    assert "--plugin" in mgmo(*translate, ok=False)  # the folder itself brings no code

    before = trained(folder)
    plugin.write_text(PLUGIN.read_text().replace(".ratio()", ".ratio() ** 2"))
    mgmo(*run)
    assert [name.partition("-")[0] for name in trained(folder) - before] == ["mgmo.seed1"]


def test_additions_from_a_notebook(folder, own):
    """A notebook's code has no file, and nor has that of `python -c`."""
    cell = f"""
changes = [*{own!r}, "run.systems=gated,confident,mgmo", "mgmo.reward=likeness", "cmlm.updates=20"]
results = mgmo_nb.run({str(TINY)!r}, {str(folder)!r}, changes=changes)
model = mgmo_nb.Translator.load(results.folder / "models/confident").model
print(*results.decodings, type(model).__name__, bool((model.gate != 1).any()))
"""
    done = subprocess.run([sys.executable, "-c", PLUGIN.read_text() + cell], capture_output=True, text=True)
    assert done.stdout.split() == ["gated", "confident", "mgmo", "Gated", "True"], done.stderr


def test_a_sweep_keeps_the_objectives_that_it_is_given(folder, own):
    request = Request(TINY, folder, changes=[*own, "run.systems=cmlm"], objectives={"mine": CMLMLoss})
    rows = sweep(request, ["finetune.updates=1,2"])
    assert set(rows[rows.system == "mine"].updates) == {1, 2}


def test_the_report_shows_any_system_and_setting_that_was_swept(folder, own):
    changes = [*own, "run.systems=best", "ctc.updates=2", "finetune.updates=1"]
    sweep(Request(TINY, folder, changes=changes), ["mgmo.samples=2,4", "mgmo.weight=1,9"])
    results = Results(folder)
    for setting in ("mgmo.samples", "mgmo.weight"):
        assert list(sweep_result(results, setting).table.system) == ["best", "best"]
    assert "mgmo.weight=1,9" in Sweep.of(results, "mgmo.weight").command
    assert "mgmo.alpha=" in sweep_result(results, "mgmo.alpha").command
    assert "cmlm.clip=" in sweep_result(results, "cmlm.clip").command
    assert "mgmo.samples has not been swept" not in mgmo("report", folder)


@pytest.mark.parametrize(
    "add, message",
    [
        (lambda: mgmo_nb.add_reward("gleu", max), "cannot name a reward"),
        (lambda: mgmo_nb.add_reward("mine", 1), "pass a function"),
        (lambda: mgmo_nb.add_objective("../up", CMLMLoss), "cannot name a system"),
        (lambda: mgmo_nb.add_objective("mine", CMLMLoss, base="cmml"), "Did you mean cmlm"),
        (lambda: mgmo_nb.add_model(dict, CMLMLoss), "subclass"),
        (lambda: mgmo_nb.add_model(mgmo_nb.nat_model.CMLM, CMLMLoss), "cannot name"),
        (lambda: mgmo_nb.load_plugin("missing.py"), "not a Python file"),
    ],
)
def test_a_wrong_addition_is_refused(add, message):
    with pytest.raises(mgmo_nb.MgmoError, match=message):
        add()


def test_a_reward_must_answer_each_hypothesis(model, monkeypatch):
    monkeypatch.setitem(REWARDS, "short", None)  # so that it is removed again
    mgmo_nb.add_reward("short", lambda hypotheses, references: 0.5)
    batch = mgmo_nb.Batch.of([[300]], [[301]])
    with pytest.raises(mgmo_nb.MgmoError, match="one number for each"):
        make_reward("short", mgmo_nb.Translator.load(model).tokenizer)(batch.source, batch.target)


SYSTEMS = ["teacher", "self_trained", "glat", "oaxe", "ctc", "ctc_control", "best"]


@pytest.fixture(scope="module")
def changes(own, pairs, tmp_path_factory):
    texts = tmp_path_factory.mktemp("alone")
    for side, name in enumerate(["en", "de"]):
        (texts / name).write_text("".join(f"{pair[side][:-1]}!\n" for pair in pairs[: 30 + 20 * side]), "utf-8")
    return [
        *own,
        *f"data.mono_source={texts / 'en'} data.mono_target={texts / 'de'} run.systems={','.join(SYSTEMS)}".split(),
        *"reverse.enabled=true reverse.updates=100 reverse.tokens=300 distill.monolingual=true".split(),
        *"teacher.updates=150 cmlm.updates=20 ctc.from_teacher=true ctc.optimizer=muon".split(),
    ]


@pytest.fixture(scope="module")
def beyond(changes, tmp_path_factory):
    return mgmo_nb.run(TINY, tmp_path_factory.mktemp("beyond"), changes=changes)


def from_masks(model, smoothing=0.1):
    return CMLMLoss(model, smoothing, hide_all=True)


def test_an_own_objective_is_trained_like_a_built_in_one_and_again_only_when_it_changes(folder, own):
    changes = [*own, "run.systems=xe_control", "finetune.learning_rate=0.01", "finetune.validate_every=80"]
    run, before = partial(mgmo_nb.run, TINY, folder, changes=changes), trained(folder)
    assert list(run(objectives={"mine": from_masks}).decodings) == ["xe_control", "mine"]
    assert weights(folder)["mine"] == weights(folder)["xe_control"]
    run(objectives={"mine": from_masks})
    assert len(trained(folder) - before) == 1
    run(objectives={"mine": partial(from_masks, smoothing=0.3)})
    assert len(trained(folder) - before) == 2 and weights(folder)["mine"] != weights(folder)["xe_control"]


def test_an_own_objective_can_fine_tune_the_ctc_model(beyond, changes, own, tmp_path):
    mine = {"mine": partial(CTCMO, settings=load_recipe(TINY).mgmo)}
    folder = shutil.copytree(beyond.folder, tmp_path / "run")
    recipe = extending(TINY, tmp_path / "beyond.ini", changes)
    mgmo_nb.run(recipe, folder, changes=["run.systems=best", "run.own_base=ctc"], objectives=mine)
    given = [*own, f"run.base_model={beyond.folder / 'models/ctc'}", "run.systems=best"]
    mgmo_nb.run(TINY, tmp_path / "given", changes=given, objectives=mine)
    assert all(weights(run)["mine"] == weights(run)["best"] for run in (folder, tmp_path / "given"))


@pytest.mark.parametrize(
    "objectives, jobs, expected",
    [
        ({"../mine": from_masks}, 1, "cannot name a system"),
        ({"mgmo": from_masks}, 1, "cannot name a system"),
        ([from_masks], 1, "the name of its system"),
        ({"mine": Objective()}, 1, "pass the objective's class"),
        ({"mine": from_masks}, 2, "Leave out jobs"),
        ({"mine": lambda model: Objective()}, 1, "keeps the model"),
    ],
)
def test_a_wrong_objective_is_refused(folder, own, objectives, jobs, expected):
    with pytest.raises(MgmoError, match=expected):
        mgmo_nb.run(TINY, folder, changes=own, objectives=objectives, jobs=jobs)
