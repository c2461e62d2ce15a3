"""A run folder among the user's files, and files in it that are damaged."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from conftest import TINY, mgmo, trained, weights, with_reports
from forked import Command

import mgmo_nb
from mgmo_nb import MgmoError
from mgmo_nb.training.trainer import Stepper


@pytest.mark.parametrize(
    "name", ["scores.csv", "sentences/mo.en-de.seed1.csv", "test.de", "report.html", "models/mo/model.safetensors"]
)
@with_reports()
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


def test_a_users_files_are_not_taken_for_a_run_or_a_record(tmp_path, own):
    (tmp_path / "curves.csv").write_text("mine")
    assert "in the way" in mgmo("run", TINY, "--set", *own, "--run-dir", tmp_path, ok=False)
    assert "curves.csv exists" in mgmo("run", TINY, "--run-dir", tmp_path / "run", "--record", tmp_path, ok=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_finishing_a_run_deletes_only_what_it_wrote(folder, own):
    (early := folder / "models/early").mkdir()
    for name in ("unfinished_run.txt", "config.json", "notes.txt"):
        (early / name).write_text("mine")
    mgmo_nb.run(TINY, folder, changes=own)
    assert [path.name for path in early.iterdir()] == ["notes.txt"]


def test_an_interrupted_rerun_is_named_by_all_that_reads_the_old_results(folder, own):
    with pytest.raises(mgmo_nb.Stopped):
        mgmo_nb.run(TINY, folder, changes=[*own, "mgmo.gamma=2"], max_time=0.001)
    evaluate = ["evaluate", folder, "--source", folder / "test.en", "--ref", folder / "test.de", "--raw"]
    for arguments in (evaluate, ["report", folder, "--table", "markdown"]):
        assert (
            "unfinished run, with 14 of 17 stages finished. Its results are those of an earlier"
            in Command(*arguments).wait()[2]
        )
    mgmo_nb.run(TINY, folder, changes=own)
    assert "unfinished" not in Command("report", folder, "--table", "markdown").wait()[2]


def test_weights_that_are_damaged_at_the_same_size_are_refused_and_restored(folder, finished, own):
    for path in [folder / "models/mgmo/model.safetensors", *folder.glob("stages/mgmo.*/*/model.safetensors")]:
        path.write_bytes(path.read_bytes()[:-999] + bytes(999))
    with pytest.raises(MgmoError, match="not as it was written"):
        mgmo_nb.Translator.load(folder / "models/mgmo")
    mgmo_nb.run(TINY, folder, changes=own)
    assert weights(folder) == weights(finished.folder)


def test_a_lost_manifest_is_taken_from_the_results(folder, own, capsys):
    (folder / "stages/manifest.json").unlink()
    mgmo_nb.run(TINY, folder, changes=own)
    assert "holds these results already" in capsys.readouterr().err


def test_a_runs_model_has_a_card(finished, model, tmp_path):
    bleu = finished.scores.query("system == 'mgmo' and split == 'test' and decoding == 'collapsed'").bleu.item()
    assert f"collapsed: BLEU {bleu:.1f} ± " in mgmo("models", model)
    assert "from en to de" in mgmo("models", shutil.copytree(model, tmp_path / "moved"))
