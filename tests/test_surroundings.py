"""The library among a user's other things: their files, their program's state, and what other programs save."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TINY, mgmo, trained
from matplotlib.font_manager import fontManager

import mgmo_nb
from mgmo_nb import MgmoError, Translator
from mgmo_nb.report.theme import Plot
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.runs.workspace import find_workspace
from mgmo_nb.systems import training
from mgmo_nb.training.trainer import Stepper


@pytest.mark.parametrize("table", [dict, pd.DataFrame])
def test_a_table_is_not_translated_by_its_column_names(model, table):
    translator, table = Translator.load(model), table({"en": ["The man."]})
    with pytest.raises(MgmoError, match="Pass one column"):
        translator.translate(table)
    assert translator.translate(table["en"]) == translator.translate(["The man."])


def test_saving_finds_the_home_folder_and_spares_other_files(model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    translator = Translator.load(model)
    for _ in range(2):
        translator.save("~/m")
    assert (tmp_path / "m/model.safetensors").read_bytes() == (model / "model.safetensors").read_bytes()
    (tmp_path / "config.json").write_text('{"format": 1}')
    with pytest.raises(MgmoError, match="holds other files"):
        translator.save(tmp_path)
    assert (tmp_path / "config.json").read_text() == '{"format": 1}'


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


@pytest.mark.parametrize(
    "name", ["scores.csv", "sentences/mo.en-de.seed1.csv", "test.de", "report.html", "models/mo/model.safetensors"]
)
def test_a_published_file_that_is_cut_short_is_named_and_written_again(folder, own, name):
    whole, before = (folder / name).read_bytes(), trained(folder)
    (folder / name).write_bytes(whole[: whole.index(b"\n", len(whole) // 2) + 1])
    if name.endswith((".csv", ".de")):
        assert f"{name} is cut short" in mgmo("report", folder, ok=False)
    mgmo_nb.run(TINY, folder, changes=own)
    assert (folder / name).read_bytes().endswith(whole[-200:]) and trained(folder) == before


def test_a_table_saved_with_semicolons_is_named(folder):
    pd.read_csv(folder / "scores.csv").to_csv(folder / "scores.csv", sep=";", decimal=",", index=False)
    assert "semicolons" in mgmo("report", folder, ok=False)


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


def test_a_run_folder_that_is_removed_during_the_run(folder, own, monkeypatch):
    step = Stepper.__call__
    monkeypatch.setattr(Stepper, "__call__", lambda *given: shutil.rmtree(folder, ignore_errors=True) or step(*given))
    with pytest.raises(MgmoError, match="was removed or moved during the run"):
        mgmo_nb.run(TINY, folder, changes=[*own, "finetune.updates=1"])


@pytest.mark.parametrize("changes", [{}, {"data.train": [("a", "b")] * 30}])
def test_a_folder_without_write_permission(tmp_path, monkeypatch, changes):
    def denied(path, *_, **__):  # the tests may run as root, whom no permission stops
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(Path, "mkdir", denied)
    with pytest.raises(MgmoError, match="Permission denied. Name another"):
        mgmo_nb.run(TINY, tmp_path / "run", changes=changes)


def test_very_long_pairs_are_left_out_of_fine_tuning(pairs, tmp_path, monkeypatch, capsys):
    def longest_batches(store, *given):
        longest.append(store.lengths.max())
        return batches(store, *given)

    longest, batches = [], training.batches
    monkeypatch.setattr(training, "batches", longest_batches)
    changes = {"data.train": [*pairs[:50], tuple(side * 60 for side in pairs[0])], "cleaning.max_tokens": 4096}
    changes |= {"data.valid": pairs[50:53], "data.test": pairs[53:56], "run.systems": "mgmo", "distill.enabled": False}
    mgmo_nb.run(TINY, tmp_path, changes=changes | {"cmlm.updates": 1, "finetune.updates": 1})
    assert longest[0] > 512 > longest[1] and "1 pairs of over 512 tokens" in capsys.readouterr().err


def test_letters_that_no_font_has_get_one_plain_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(fontManager, "get_font_names", list)
    plot = Plot(2, 1)
    plot.subplots().set_title("系统")
    with pytest.warns(UserWarning) as caught:
        plot.savefig(tmp_path / "plot.png")
    assert len(caught) == 1 and "Noto Sans CJK" in str(caught[0].message)


def test_tables_are_utf_8_in_any_locale(tmp_path):
    (text := tmp_path / "é.txt").write_text("Un café, s'il vous plaît.\n")
    command = [sys.executable, "-c", "from mgmo_nb.cli import main; main()", "score", text, "--ref", text]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert "100.00 ± 0.00" in done.stdout.decode()
