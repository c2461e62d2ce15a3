"""Before and during a run: the dry run, budgets, the log, trackers, and stopping in time."""

import json
import os
import re
import signal
import time

import pandas as pd
import pytest
import torch
from conftest import TINY, mgmo, trained, weights, write_corpus
from forked import Command
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import mgmo_nb
from mgmo_nb import Objective, Translator
from mgmo_nb.core import progress
from mgmo_nb.core.messages import MgmoWarning
from mgmo_nb.core.stopping import parse_duration
from mgmo_nb.runs.dry_run import dry_run
from mgmo_nb.runs.request import Request
from mgmo_nb.text.tokenizer import Tokenizer
from mgmo_nb.training.trainer import Stepper, TrainingSettings, train

SHORT = ["run.systems=teacher", "teacher.updates=20", "teacher.validate_every=10", "decoding.beam=1"]


def sets(*changes):
    return [word for change in changes for word in ("--set", change)]


def test_a_dry_run_foretells_the_real_one_and_writes_nothing(finished, own, tmp_path):
    table = dry_run(Request(TINY, tmp_path / "run", changes=own)).set_index("stage")
    real = finished.table("stages")
    real = real.set_index(real.stage.str.rpartition("-")[0])
    assert list(table.index) == list(real.index) and set(table.state) == {"to do"} and not list(tmp_path.iterdir())
    models = real.dropna(subset="system").index
    assert table.updates[models].tolist() == real.updates[models].tolist()
    assert table.epochs[models].tolist() == pytest.approx(real.epochs[models].tolist(), rel=0.15)
    stored = load_file(finished.folder / "models/cmlm/model.safetensors")
    assert table.parameters["cmlm"] == sum(x.numel() for x in stored.values())
    assert (table.seconds[[*models, "distill"]] > 0).all()


def test_a_dry_run_knows_what_is_finished(folder, own):
    out = mgmo("run", TINY, "--run-dir", folder, *sets(*own, "mgmo.gamma=2"), "--dry-run")
    assert out.startswith("Device: cpu") and re.findall(r"(\S+) +to do", out) == [
        "mgmo.seed1",
        "valid.mgmo.en-de.seed1",
        "test.mgmo.en-de.seed1",
    ]


def test_a_budget_in_epochs_shows_each_pair_so_often(own, tmp_path, monkeypatch):
    seen, step = [], Stepper.__call__
    monkeypatch.setattr(
        Stepper, "__call__", lambda self, parts, *rest: seen.append(parts[0].sentences) or step(self, parts, *rest)
    )
    mgmo_nb.run(TINY, tmp_path, changes=[*own, *SHORT, "teacher.epochs=4"], scale=0.5)
    assert sum(seen) == 2 * 560


def test_under_an_epoch_warns_and_long_lines_warn_once_by_file(own, pairs, tmp_path):
    valid = write_corpus(tmp_path / "dev", [pairs[0], *[(pairs[1][0] * 9, pairs[1][1])] * 2])
    changes = [*own, *SHORT, "teacher.updates=4", "teacher.validate_every=1", f"data.valid={valid}"]
    with pytest.warns(MgmoWarning) as caught:
        mgmo_nb.run(TINY, tmp_path / "run", changes=changes)
    ours = [str(warning.message) for warning in caught if warning.category is MgmoWarning]
    assert len(ours) == 2, ours
    long, short = ours
    assert long.startswith(f"{valid}: Line 2 has") and "2 in all" in long
    assert re.match(r"teacher: its 4 updates are 0\.\d+ of an epoch", short)


def test_translate_warns_once_with_the_file_and_a_count(model, tmp_path):
    (tmp_path / "in.en").write_text("\n".join(["The man.", "car " * 70, *[""] * 2000, "car " * 80]))
    _, _, err = Command("translate", model, "--raw", "-i", tmp_path / "in.en").wait()
    assert len(err.splitlines()) == 1 and "in.en: Line 2 has 70 tokens" in err and "2 in all" in err


@given(st.integers(0, 3), st.integers(0, 23), st.integers(0, 59), st.integers(1, 59))
def test_a_time_limit_means_the_same_in_both_spellings(d, h, m, s):
    seconds = pd.Timedelta(days=d, hours=h, minutes=m, seconds=s).total_seconds()
    assert parse_duration(f"{d}d{h}h{m}m{s}s") == parse_duration(f"{d}-{h:02}:{m:02}:{s:02}") == seconds


def test_the_log_and_tensorboard_follow_training(own, tmp_path, capsys):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator", reason="needs the extra")
    results = mgmo_nb.run(TINY, tmp_path, changes=[*own, *SHORT], trackers="tensorboard")
    log = capsys.readouterr().err
    line = r"teacher: update 10 of 20, loss [\d.]+, learning rate [\d.]+, [\d,]+ tokens/s, "
    line += r"validation BLEU [\d.]+, \d+ s left"
    assert re.search(line, log)
    (path,) = tmp_path.glob("logs/teacher-*/**/events.*")
    logged, curves = events.EventAccumulator(str(path)).Reload(), results.table("curves")
    for tag, figure in [("train/loss", "loss"), ("validation/BLEU", "validation")]:
        expected = curves[curves.figure == figure].value.tolist()
        assert [event.value for event in logged.Scalars(tag)] == pytest.approx(expected, rel=1e-3)
    assert "Did you mean tensorboard?" in mgmo("run", TINY, "--tracker", "tensorbord", ok=False)


def test_a_run_without_trackers_does_not_speak_of_them(own, tmp_path, recwarn, capsys):
    mgmo_nb.run(TINY, tmp_path, changes=[*own, *SHORT])
    assert "supported trackers" not in " ".join([capsys.readouterr().err, *(str(x.message) for x in recwarn)])


def test_slow_work_is_never_silent(own, tmp_path, monkeypatch, capsys):
    def slow(work, first_calls):
        return lambda *arguments: (next(first_calls, 0) and time.sleep(0.3)) or work(*arguments)

    monkeypatch.setattr(progress, "_INTERVAL", 0.1)
    monkeypatch.setattr(Tokenizer, "encode", slow(Tokenizer.encode, iter([1])))
    monkeypatch.setattr(Stepper, "__call__", slow(Stepper.__call__, iter([1])))
    mgmo_nb.run(TINY, tmp_path, changes=[*own, *SHORT, "teacher.updates=2"])
    log = capsys.readouterr().err
    assert all(text in log for text in ["data: still at work", "Tokenizing: 1 of 560 pairs", "teacher: update 1 of 2"])


class Falling(Objective):
    def __init__(self):
        super().__init__()
        self.x = torch.nn.Parameter(torch.ones(()))

    def forward(self, batch):
        return {"loss": self.x * batch}


def test_training_stops_when_validation_stalls_and_stays_stopped(tmp_path):
    scores = iter([1, 3, 2, 4, 4, 3, 9])
    settings = TrainingSettings(updates=70, validate_every=10, patience=2, average=1)
    for _ in range(2):
        updates = [[torch.tensor(1.0)]] * 70
        done = train(
            Falling(),
            lambda n, u=updates: iter(u[n:]),
            scores.__next__,
            settings,
            tmp_path,
            seed=1,
            device=torch.device("cpu"),
        )
        assert done.update == 60 and "validation 4.00" in done.kept


def test_sigterm_saves_the_very_update_and_the_report_shows_it(folder, finished, own, tmp_path):
    arguments = ["run", TINY, "--run-dir", run_dir := tmp_path / "new", *sets(*own, "run.systems=teacher,cmlm")]
    command = Command(*arguments)
    while command.process.is_alive() and command.updates < 303:  # into the CMLM's training
        time.sleep(0.001)
    os.kill(command.process.pid, signal.SIGTERM)
    status, _, err = command.wait()
    assert status == 75 and err.endswith("run the same command again to go on.\n")

    assert weights(run_dir) == {"teacher": weights(finished.folder)["teacher"]}
    assert Translator.load(run_dir / "models/teacher").translate(["The man."])[0]
    assert re.search(rf"cmlm +saved at update {command.updates - 300}\n", mgmo("report", run_dir))
    page = (run_dir / "report.html").read_text()
    assert "Scores so far" in page and "<img" in page
    assert (
        len(
            json.loads(mgmo("evaluate", run_dir, "--source", folder / "test.en", "--ref", folder / "test.de", "--json"))
        )
        == 1
    )

    assert (rest := Command(*arguments)).wait()[0] == 0 and command.updates + rest.updates == 600
    assert weights(run_dir)["cmlm"] == weights(finished.folder)["cmlm"] and not (run_dir / "earlier").exists()
    curves = finished.table("curves").query("system in ('teacher', 'cmlm')")
    assert pd.read_csv(run_dir / "curves.csv").equals(curves)


def test_a_time_limit_always_makes_headway(folder, own):
    changes, stops = [*own, "run.systems=mgmo", "finetune.updates=3"], 0
    while stops < 9:
        try:
            mgmo_nb.run(TINY, folder, changes=changes, max_time=0.001)
            break
        except mgmo_nb.Stopped as stopped:
            stops += "time limit" in str(stopped)
    assert stops == 4  # after two updates, the training, and the first of its two evaluations


def test_workers_save_when_their_parent_is_told_to_stop(folder, own):
    changes = [*own, "run.systems=mo,mgmo", "finetune.updates=100000", "finetune.validate_every=5"]
    command = Command("run", TINY, "--run-dir", folder, *sets(*changes), "--jobs", 2)
    while command.process.is_alive() and len(list(folder.glob("stages/*/checkpoints/curves.json"))) < 2:
        time.sleep(0.05)
    os.kill(command.process.pid, signal.SIGTERM)
    status, _, err = command.wait()
    assert status == 75 and err.count("saved after update") == 2 and "Traceback" not in err
    before = trained(folder)
    assert "progress.html" in mgmo("report", folder) and trained(folder) == before
