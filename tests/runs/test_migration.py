"""What earlier releases stored opens whole, and trains nothing again. `releases/write.py` made the folders."""

import json
import shutil
import tarfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest
from conftest import mgmo, trained, weights
from forked import Command
from releases.write import CHANGES, HERE, LONGER, SENTENCES
from torch.nn.utils import parameters_to_vector

import mgmo_nb
from mgmo_nb.metrics.rewards import REWARDS
from mgmo_nb.nat_model import CMLMLoss
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.runs.recipe_files import Context
from mgmo_nb.runs.request import Request, plan_of
from mgmo_nb.runs.run_folder import stored_format
from mgmo_nb.text.grammar import toy_corpus
from mgmo_nb.training.trainer import Stepper

RECIPE = HERE / "small.ini"
PLUGIN = """
import mgmo_nb
mgmo_nb.add_reward("length", lambda hypotheses, references: [len(line) / 100 for line in hypotheses])
"""


def from_masks(model, smoothing):
    return CMLMLoss(model, smoothing, hide_all=True)


class Stored(NamedTuple):
    folder: Path  # with a release's recipes, and the runs that `releases/program.py` made with it
    changes: list[str]


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    with tarfile.open(HERE / "stored.tar.xz") as files:
        files.extractall(folder, filter="data")
    return {commit: Stored(folder / commit, changes) for commit, changes in CHANGES.items()}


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
        assert (
            mgmo_nb.Translator.load(stored.folder / "finished/models" / name, engine="torch").translate(
                SENTENCES, raw=True
            )
            == lines
        )


def test_its_recipes_keep_their_values(stored):
    then = Context(stored_format(stored.folder / "finished"))
    paths = list((stored.folder / "mgmo_nb/recipes").glob("*.ini"))
    assert paths and all(load_recipe(path, context=then) == load_recipe(path.stem, context=then) for path in paths)
    saved = stored.folder / "finished/recipe.ini"
    assert set(saved.read_text().splitlines()) <= set(load_recipe(saved).to_ini().splitlines())


def test_a_run_of_format_1_is_not_augmented_unless_the_user_asks(releases, own, tmp_path):
    stored = releases["0292e3d"]

    def share(folder, *changes):
        changes = [*own, "data.source=en", "data.target=de", *changes]
        return plan_of(Request("own", folder, changes=changes)).recipe.augmentation.share

    assert share(tmp_path) > 0 == share(stored.folder / "finished")
    assert share(stored.folder / "finished", "augmentation.share=0.5") == 0.5


def test_the_commands_open_its_finished_run_and_train_nothing(stored, tmp_path):
    old = stored.folder / "finished"
    folder = shutil.copytree(old, tmp_path / "run")
    (plugin := tmp_path / "plugin.py").write_text(PLUGIN)
    assert "Report:" in mgmo("report", folder)
    changes = [word for change in stored.changes for word in ("--set", change)]
    command = Command("run", RECIPE, "--run-dir", folder, "--plugin", plugin, *changes, "--record", tmp_path / "record")
    status, out, err = command.wait()
    assert status == 0 and command.updates == 0, err
    assert f"mgmo translate {folder}/models/" in out and weights(folder) == weights(old)
    assert mgmo("report", tmp_path / "record", "--table", "markdown").count("| mine ") == 1
    scored = mgmo("evaluate", folder, "--source", folder / "test.en", "--ref", folder / "test.de", "--json")
    assert len(json.loads(scored)) == 7


def test_its_finished_run_opens_whole_and_nothing_is_trained_again(stored, tmp_path, updates, capsys):
    old = stored.folder / "finished"
    folder = shutil.copytree(old, tmp_path / "run")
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
        parameters_to_vector(mgmo_nb.Translator.load(run / "models/mgmo", engine="torch").model.parameters())
        for run in (folder, stored.folder / "unbroken")
    )
    # Rounding differs between versions and machines. An update moves a weight a hundred times as far as this.
    assert (resumed - unbroken).abs().quantile(0.98) < 1e-6


def test_its_run_takes_another_test_set_and_keeps_the_users_system(stored, tmp_path, updates):
    folder = shutil.copytree(stored.folder / "finished", tmp_path / "run")
    changes = dict(change.split("=") for change in stored.changes) | {"data.test": toy_corpus()["test"][-7:]}
    results = mgmo_nb.run(RECIPE, folder, changes=changes)
    assert not updates and weights(folder) == weights(stored.folder / "finished")
    assert len(results.of("mine", "plain")) == 7
