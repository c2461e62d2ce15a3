"""What earlier releases stored opens whole, and trains nothing again. Their own code writes the folders."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest
from conftest import ROOT, mgmo, trained, weights
from forked import Command
from torch.nn.utils import parameters_to_vector

import mgmo_nb
from mgmo_nb.metrics.rewards import REWARDS
from mgmo_nb.nat_model import CMLMLoss
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.runs.recipe_files import Context
from mgmo_nb.runs.request import Request, plan_of
from mgmo_nb.text.grammar import toy_corpus
from mgmo_nb.training.trainer import Stepper

RECIPE = Path(__file__).with_name("small.ini")
CHANGES = {  # the second goes on in the folder of the first, and uses what only it had
    "ba8a1d7": [],
    "0292e3d": ["run.tune_length=true", "ctc.more_updates=1", "mgmo.reward=length"],
}
LONGER = ["run.systems=mgmo", "finetune.updates=6"]
SENTENCES = ["The man found the red key in the garden today.", "", "The child."]


def from_masks(model, smoothing):
    return CMLMLoss(model, smoothing, hide_all=True)


class Stored(NamedTuple):
    folder: Path  # with a release's code, and the runs that `old_program.py` made with it
    changes: list[str]


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    made = {}
    for commit, changes in CHANGES.items():
        archive = subprocess.run(["git", "archive", commit, "mgmo_nb"], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"needs a git clone that holds commit {commit}")
        folder = tmp_path_factory.mktemp(commit)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        for earlier in made.values():
            shutil.copytree(earlier.folder / "finished/stages", folder / "finished/stages")
        program = [sys.executable, RECIPE.with_name("old_program.py"), json.dumps([changes, LONGER, SENTENCES])]
        subprocess.run(program, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)}, check=True)
        made[commit] = Stored(folder, changes)
    return made


@pytest.fixture(params=CHANGES)
def stored(request, releases, monkeypatch):
    monkeypatch.setitem(REWARDS, "length", None)  # so that it is removed again
    mgmo_nb.add_reward("length", lambda hypotheses, references: [len(line) / 100 for line in hypotheses])
    return releases[request.param]


@pytest.fixture
def updates(monkeypatch):
    """A list that gains an entry with each update of training."""
    seen, step = [], Stepper.__call__
    monkeypatch.setattr(Stepper, "__call__", lambda *arguments: seen.append(1) or step(*arguments))
    return seen


def test_its_model_folders_translate_alike(stored):
    for name, lines in json.loads((stored.folder / "translations.json").read_text()).items():
        assert mgmo_nb.Translator.load(stored.folder / "finished/models" / name).translate(SENTENCES, raw=True) == lines


def test_its_recipes_keep_their_values(stored):
    for path in (stored.folder / "mgmo_nb/recipes").glob("*.ini"):
        assert load_recipe(path, context=Context(run_format=1)) == load_recipe(path.stem, context=Context(run_format=1))
    saved = stored.folder / "finished/recipe.ini"
    assert set(saved.read_text().splitlines()) <= set(load_recipe(saved).to_ini().splitlines())


def test_its_run_is_not_augmented_unless_the_user_asks(stored, own, tmp_path):
    def share(folder, *changes):
        changes = [*own, "data.source=en", "data.target=de", *changes]
        return plan_of(Request("own", folder, changes=changes)).recipe.augmentation.share

    assert share(tmp_path) > 0 == share(stored.folder / "finished")
    assert share(stored.folder / "finished", "augmentation.share=0.5") == 0.5


def test_its_finished_run_opens_whole_and_nothing_is_trained_again(stored, tmp_path, updates, capsys):
    old = stored.folder / "finished"
    folder = shutil.copytree(old, tmp_path / "run")
    assert "Report:" in mgmo("report", folder)
    scored = mgmo("evaluate", folder, "--source", folder / "test.en", "--ref", folder / "test.de", "--json")
    assert len(json.loads(scored)) == 13
    objectives = {"mine": partial(from_masks, smoothing=0.2)}
    for said in (1, 0):
        results = mgmo_nb.run(RECIPE, folder, changes=stored.changes, objectives=objectives)
        assert capsys.readouterr().err.count("made by another version") == said
    assert not updates and trained(folder) == trained(old) and weights(folder) == weights(old)
    before = pd.read_csv(old / "scores.csv")
    assert results.scores[list(before)].equals(before)


def test_its_interrupted_run_resumes_to_the_weights_of_an_unbroken_one(stored, tmp_path, updates):
    folder = shutil.copytree(stored.folder / "interrupted", tmp_path / "run")
    if stored.changes:  # the first release kept no list of a run's stages
        assert "saved at update 4" in Command("report", folder).wait()[1]
    mgmo_nb.run(RECIPE, folder, changes=stored.changes + LONGER)
    assert len(updates) == 2 and weights(folder)["mine"] == weights(stored.folder / "finished")["mine"]
    resumed, unbroken = (
        parameters_to_vector(mgmo_nb.Translator.load(run / "models/mgmo").model.parameters())
        for run in (folder, stored.folder / "unbroken")
    )
    # MgMO's gradient is rounded otherwise than it was then. An update moves a weight a hundred times as far as this.
    assert (resumed - unbroken).abs().quantile(0.98) < 1e-6


def test_its_run_takes_another_test_set_and_keeps_the_users_system(stored, tmp_path, updates):
    folder = shutil.copytree(stored.folder / "finished", tmp_path / "run")
    changes = dict(change.split("=") for change in stored.changes) | {"data.test": toy_corpus()["test"][-7:]}
    results = mgmo_nb.run(RECIPE, folder, changes=changes)
    assert not updates and weights(folder) == weights(stored.folder / "finished")
    assert len(results.of("mine", "plain")) == 7
