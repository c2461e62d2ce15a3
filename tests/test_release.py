"""The two promises, held against release ba8a1d7: its programs keep working, and what it stored keeps opening."""

import io
import json
import os
import pkgutil
import shutil
import subprocess
import sys
import tarfile
import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT, mgmo, trained, weights

import mgmo_nb
from mgmo_nb.cli import app
from mgmo_nb.runs.recipe import Recipe, load_recipe
from mgmo_nb.runs.request import Request
from mgmo_nb.text.grammar import toy_corpus
from mgmo_nb.training.trainer import Stepper

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from release import interface, make_runs

RELEASE = "ba8a1d7"
FROZEN = json.loads((Path(__file__).parent / "release" / f"{RELEASE}.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def accepts_the_same_calls(old, new):
    """Positional parameters keep their places, all keep their names and defaults, and a new one is optional."""
    positional = [name for name in old if name[0] not in ":*"]
    added = set(new) - set(old)
    return (
        new[: len(positional)] == positional
        and set(old) <= set(new)
        and all("=" in name or name[0] == "*" for name in added)
    )


def test_every_name_is_there_with_its_arguments():
    now = {name: interface.parameters(pkgutil.resolve_name(name)) for name in FROZEN["names"]}
    changed = {
        name: now[name] for name, old in FROZEN["names"].items() if old and not accepts_the_same_calls(old, now[name])
    }
    assert len(now) > 377 and not changed


def test_a_star_import_brings_every_name():
    for module, _, name in (key.partition(":") for key in FROZEN["names"]):
        exec(f"from {module} import *", found := {})
        assert name.partition(".")[0] in found, module


def test_a_patch_at_an_old_path_reaches_the_real_function_and_is_undone(monkeypatch):
    real = pkgutil.resolve_name("mgmo_nb.objectives.glat:glance_at")
    monkeypatch.setattr("mgmo_nb.beyond.glat.glance_at", print)
    assert pkgutil.resolve_name("mgmo_nb.objectives.glat:glance_at") is print
    monkeypatch.undo()
    assert pkgutil.resolve_name("mgmo_nb.objectives.glat:glance_at") is real


def test_every_command_has_its_flags_and_every_recipe_key_its_default():
    now = interface.flags(app)
    assert not {(name, flag) for name, flags in FROZEN["flags"].items() for flag in flags if flag not in now[name]}
    assert FROZEN["defaults"].items() <= interface.defaults(Recipe).items()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A folder with the release's code, and the runs that `make_runs.py` made with it."""
    archive = subprocess.run(["git", "archive", RELEASE, "mgmo_nb"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a git clone that holds commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    subprocess.run(
        [sys.executable, make_runs.__file__], cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)}, check=True
    )
    return folder


@pytest.fixture
def updates(monkeypatch):
    """A list that gains an entry with each update of training."""
    seen, step = [], Stepper.__call__
    monkeypatch.setattr(Stepper, "__call__", lambda *arguments: seen.append(1) or step(*arguments))
    return seen


def test_its_model_folders_translate_alike(stored):
    assert make_runs.translations(stored / "finished", raw=True) == json.loads(
        (stored / "translations.json").read_text()
    )


def test_its_recipes_keep_their_values(stored):
    for path in (stored / "mgmo_nb/recipes").glob("*.ini"):
        then = load_recipe(path)
        assert then == replace(load_recipe(path.stem), augmentation=then.augmentation)  # see the next test
    saved = (stored / "finished/recipe.ini").read_text().splitlines()
    assert set(saved) <= set(load_recipe(stored / "finished/recipe.ini").to_ini().splitlines())


def test_its_run_is_not_augmented_unless_the_user_asks(stored, own, tmp_path):
    def share(folder, *changes):
        changes = [*own, "data.source=en", "data.target=de", *changes]
        return Request.of("own", folder, changes=changes).plan().recipe.augmentation.share

    assert share(tmp_path) > 0 == share(stored / "finished")
    assert share(stored / "finished", "augmentation.share=0.5") == 0.5


def test_its_finished_run_opens_whole_and_nothing_is_trained_again(stored, tmp_path, updates):
    folder = shutil.copytree(stored / "finished", tmp_path / "run")
    assert "Report:" in mgmo("report", folder)
    results = mgmo_nb.run(make_runs.RECIPE, folder, objectives=make_runs.OBJECTIVES, changes=["decoding.passes=1"])
    assert not updates and trained(folder) == trained(stored / "finished")
    assert weights(folder) == weights(stored / "finished")
    before = pd.read_csv(stored / "finished/scores.csv")
    assert results.scores[list(before)].equals(before)


def test_its_interrupted_run_resumes_to_the_weights_of_an_unbroken_one(stored, tmp_path, updates):
    folder = shutil.copytree(stored / "interrupted", tmp_path / "run")
    mgmo_nb.run(make_runs.RECIPE, folder, changes=make_runs.LONGER)
    assert len(updates) == 2 and weights(folder) == weights(stored / "unbroken") | {
        "mine": weights(stored / "finished")["mine"]
    }


def test_its_run_takes_another_test_set_and_keeps_the_users_system(stored, tmp_path, updates):
    folder = shutil.copytree(stored / "finished", tmp_path / "run")
    results = mgmo_nb.run(make_runs.RECIPE, folder, changes={"data.test": toy_corpus()["test"][-7:]})
    assert not updates and weights(folder) == weights(stored / "finished") and len(results.of("mine", "plain")) == 7
