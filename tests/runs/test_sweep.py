"""Sweeps: what they share, what they write, and which rows are compared."""

import hashlib
import os
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import TINY, TINY_BT, mgmo, trained, write_corpus

import mgmo_nb
from mgmo_nb.pipeline import workers
from mgmo_nb.report.results import Results
from mgmo_nb.report.sweeps import Sweep
from mgmo_nb.runs.record import write_record
from mgmo_nb.runs.request import Request
from mgmo_nb.runs.sweep import _points, sweep


def stages(folder, pattern="*/*/model.safetensors"):
    return {path: path.stat().st_mtime_ns for path in (folder / "stages").glob(pattern)}


def test_points_share_the_base_are_never_repeated_and_never_see_the_test_set(folder, finished, own, tmp_path):
    write_record(finished, record := tmp_path / "record", "new")
    before, tests = stages(folder), stages(folder, "test.*")
    arguments = ["sweep", TINY, "--run-dir", folder, "--set", *own, "--set", "run.systems=mgmo", "--record"]
    mgmo(*arguments, record, "--vary", "mgmo.gamma=2,1,8,8,inf", "--jobs", 2)
    table, after = pd.read_csv(folder / "sweep.csv"), stages(folder)
    assert len(after.items() - before.items()) == 2 and stages(folder, "test.*") == tests  # γ = ∞ is `mo`
    assert len(table) == 8 and set(table.split) == {"valid"} and set(table.seed) == {1}
    assert set(table.base_hash) == {
        hashlib.sha256((folder / "models/cmlm/model.safetensors").read_bytes()).hexdigest()[:12]
    }
    valid = finished.scores.query("split == 'valid' & decoding == 'collapsed'").set_index("system").bleu
    found = Sweep.of(Results(record), "mgmo.gamma")
    assert list(found.rows.value.unique()) == ["1", "2", "8", "inf"]
    assert [found.at(value, "mgmo").bleu.item() for value in ("8", "inf")] == [valid["mgmo"], valid["mo"]]
    for value in ("1", "2"):
        assert found.gain(value, "inf", "mgmo").mean == pytest.approx(
            found.at(value, "mgmo").bleu.item() - valid["mo"], abs=1e-3
        )

    sweep(Request(TINY, folder, changes=[*own, "run.systems=mgmo"]), ["mgmo.gamma=1,2"])
    assert stages(folder) == after and len(pd.read_csv(folder / "sweep.csv")) == 8
    assert "is not a record" in mgmo(*arguments, folder, "--vary", "mgmo.gamma=3", ok=False)


def test_only_points_made_alike_are_compared(folder, own):
    def values(vary, *changes):
        sweep(Request(TINY, folder, changes=[*own, "run.systems=mgmo", *changes]), [vary])
        rows = Sweep.of(Results(folder), "mgmo.max_n").rows.query("decoding == 'plain'")
        return list(zip(rows.value, rows.seed, rows.updates, strict=True))

    assert values("mgmo.max_n=6") == [("6", 1, 12)]
    assert values("mgmo.max_n=2", "finetune.updates=1") == [("2", 1, 1)]
    assert values("mgmo.max_n=1", "run.seeds=2") == [("1", 2, 12), ("6", 1, 12)]
    assert len(pd.read_csv(folder / "sweep.csv")) == 6


def test_each_paper_has_its_own_points(own):
    assert [(point.setting, float(point.value)) for point in _points(Request(TINY_BT), [], True)] == [
        ("bt.lam", lam) for lam in (0, 0.0005, 0.03, 1)
    ]
    points = _points(Request(TINY, changes=own), [], True)
    stages = {model.stage.key for point in points for model in point.plan.models}
    # Six points are this recipe's own settings, two are `mo`, and two bring a CMLM too.
    assert (len(points), len(stages)) == (30, 30 - 5 - 1 + 2)


def note_the_gpu(mine, other):
    Path(mine).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
    while not Path(other).exists():  # so that one worker cannot take both calls
        pass


def test_workers_are_dealt_the_visible_gpus(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert workers.jobs_at_hand(torch.device("cuda")) == 2
    a, b = tmp_path / "a", tmp_path / "b"
    workers.run_side_by_side(note_the_gpu, {"a": (a, b), "b": (b, a)}, {"a": set(), "b": set()}, 2, share_gpus=True)
    assert {a.read_text(), b.read_text()} == {"3", "5"}


def test_held_out_sources_that_stand_in_training_are_counted_by_a_sweep_and_by_a_run(tmp_path, pairs, capsys):
    sets = {"train": pairs[:50], "valid": pairs[48:53], "test": [pairs[0], *pairs[60:63]]}
    changes = [f"data.{name}={write_corpus(tmp_path / name, own)}" for name, own in sets.items()]
    changes += ["run.systems=teacher", "teacher.updates=2"]
    notes = [f"{x} sources also stand in the training text." for x in ("2 of the 5 valid", "1 of the 4 test")]
    sweep(Request(TINY, tmp_path / "run", changes=changes), ["decoding.beam=1,2"])
    said = capsys.readouterr().err
    assert said.count(notes[0]) == 1 and notes[1] not in said
    assert mgmo_nb.run(TINY, tmp_path / "run", changes=changes).manifest.notes[-2:] == notes


def test_a_dry_sweep_lists_what_is_left_to_train_and_trains_nothing(folder, own):
    before = trained(folder)
    options = ["--vary", "mgmo.samples=8,4", "--set", own[0], "--set", "run.systems=mgmo", "--dry-run"]
    rows = [line.split() for line in mgmo("sweep", TINY, "--run-dir", folder, *options).splitlines()]
    states = {row[0]: row[2] for row in rows if row[1] == "mgmo.seed1"}
    assert states == {"mgmo.samples=8": "finished", "mgmo.samples=4": "to"} and trained(folder) == before
