"""Recipes and the workspace, as users write them."""

from pathlib import Path

import pytest
from conftest import TINY, mgmo

from mgmo_nb import MgmoError
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.runs.recipe_files import built_in_recipes
from mgmo_nb.runs.workspace import find_workspace


def test_the_later_budget_counts(tmp_path):
    (tmp_path / "r.ini").write_text("[recipe]\nextends = toy\n[cmlm]\nepochs = 3\n[teacher]\nepochs = 2\n")
    recipe = load_recipe(tmp_path / "r.ini", ["teacher.updates=7"])
    assert (recipe.cmlm.epochs, recipe.ctc.epochs, recipe.teacher.epochs) == (3, 0, 0)  # toy's ctc has its own updates


def test_a_printed_recipe_is_the_same_recipe(tmp_path):
    for options in ([], ["--all"]):
        text = mgmo("recipe", "toy", "--set", "mgmo.gamma=2", *options)
        assert (
            "gamma = 2.0" in text and "# γ, which controls the masking" in text and ("alpha" in text) == bool(options)
        )
        (tmp_path / "printed.ini").write_text(text)
        assert load_recipe(tmp_path / "printed.ini") == load_recipe("toy", ["mgmo.gamma=2"])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("run toy --set mgmo.gama=2", "Did you mean gamma?"),
        ("recipe toy --set fintune.updates=2", "Did you mean finetune?"),
        ("sweep toy --vary bt.lambda=1,2", "Did you mean lam?"),
        ("run tyo", "Did you mean toy?"),
        ("run toy --max-time soon", "not a time limit"),
    ],
)
def test_a_slip_is_refused_with_the_nearest_name(arguments, message):
    assert message in mgmo(*arguments.split(), ok=False)


@pytest.mark.parametrize(
    "change", ["teacher.epochs=-1", "cmlm.patience=0.5", "teacher.more_updates=2,000", "finetune.more_updates=x"]
)
def test_a_bad_budget_is_refused(change):
    with pytest.raises(MgmoError, match=change.partition("=")[0]):
        load_recipe("toy", [change])


def test_a_model_too_large_for_any_machine_is_refused():
    with pytest.raises(MgmoError, match="model.width.* billion weights"):
        load_recipe("own", ["model.width=8192", "model.decoder_layers=100"])


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_resolved_recipe_reads_back(name, tmp_path):
    recipe = load_recipe(name, ["data.source=de", "data.target=en", "data.train=a #1; 5%"], scale=0.5)
    (tmp_path / "recipe.ini").write_text(recipe.to_ini())
    assert load_recipe(tmp_path / "recipe.ini") == recipe


def test_a_section_follows_another_until_it_says_otherwise():
    recipe = load_recipe(TINY, ["xe_control.updates=40", "xe_control.label_smoothing=0", "oaxe.updates=10"], scale=0.5)
    assert (recipe.xe_control.updates, recipe.oaxe.updates, recipe.glat.label_smoothing) == (20, 5, 0)
    assert recipe.glat.updates == 6  # the file's budget is passed on, and that of `--set` is not


def test_a_recipe_as_an_editor_saves_it(tmp_path):
    (path := tmp_path / "mine.ini").write_text("[Recipe]\nExtends = toy\n[ MgMO ]\ngamma = 2\n")
    assert load_recipe(path) == load_recipe("toy", ["mgmo.gamma=2"])
    path.write_bytes("[recipe]\n# Größe\n".encode("cp1252"))
    with pytest.raises(MgmoError, match="mine.ini, line 2: not UTF-8.*ANSI.*Save the file as UTF-8"):
        load_recipe(path)


def test_the_workspaces_header_in_capitals_or_commented_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("settings.ini").write_text("[MGMO]  # ours\nrecipe = multi30k\n")
    assert find_workspace().recipe == "multi30k"
    Path("settings.ini").write_text("# [mgmo]\n# recipe = multi30k\n")
    assert find_workspace().recipe == "toy"
    Path("settings.ini").write_text("# [mgmo]\nrecipe = multi30k\n")
    with pytest.raises(MgmoError, match="line 1: .mgmo. is commented out"):
        find_workspace()
