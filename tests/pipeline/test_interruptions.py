"""Faults, really caused. After each, a run must end with the weights of an unbroken one."""

import os
import random
import resource
import shutil
import signal
import time
from itertools import count

import pytest
import torch
from conftest import TINY, TINY_BT, weights
from forked import Command

import mgmo_nb
from mgmo_nb import MgmoError
from mgmo_nb.core.messages import MgmoWarning
from mgmo_nb.objectives.objective import Objective
from mgmo_nb.pipeline.cache import StageCache, build
from mgmo_nb.pipeline.manifest import Manifest
from mgmo_nb.pipeline.stage import Stage
from mgmo_nb.pipeline.workers import run_side_by_side
from mgmo_nb.training.trainer import TrainingSettings, train

INTERVAL = 10


def short(*stages):
    keys = ("updates=30", f"validate_every={INTERVAL}", "tokens=100")
    return ["data.held_out=5", "decoding.beam=1", *(f"{stage}.{key}" for stage in stages for key in keys)]


METHODS = {  # in the second, each lone sentence comes round many times, so a forgotten latent would change the weights
    "mgmo": [TINY, "data.keep_pairs=200", "distill.beam=1", *short("teacher", "cmlm", "finetune")],
    "e2e_crt": [TINY_BT, "data.keep_pairs=9960", "bt.reuse=0.8", *short("teacher", "language_model", "finetune")],
}


class Method:
    """A short run of one method, and how it ends when nothing disturbs it."""

    def __init__(self, system, folder):
        self.system, (self.recipe, *self.changes) = system, [*METHODS[system], f"run.systems={system}"]
        Command("--version").wait()  # so that the first fork's wait is not timed
        command, started = self.start(folder), time.perf_counter()
        status, _, err = command.wait()
        assert status == 0, err
        self.folder, self.seconds, self.updates = folder, time.perf_counter() - started, command.updates

    def start(self, folder, **options):
        changes = [word for change in self.changes for word in ("--set", change)]
        return Command("run", self.recipe, "--run-dir", folder, *changes, **options)

    def up_to_fine_tuning(self, folder):
        shutil.copytree(self.folder / "stages", folder / "stages", ignore=shutil.ignore_patterns(f"*{self.system}*"))

    def finish(self, folder):
        """Run to the end, and return the number of updates that took, and what was said."""
        status, _, err = (command := self.start(folder)).wait()
        assert status == 0 and weights(folder) == weights(self.folder) != {}, err
        assert (folder / "curves.csv").read_text() == (self.folder / "curves.csv").read_text()
        return command.updates, err


@pytest.fixture(scope="module", params=METHODS)
def method(request, tmp_path_factory):
    return Method(request.param, tmp_path_factory.mktemp("unbroken"))


def stop_after(command, updates):
    """Freeze the process once it has begun more than `updates`."""
    while command.process.is_alive() and command.updates <= updates:
        time.sleep(0.001)
    os.kill(command.process.pid, signal.SIGSTOP)


def test_a_run_survives_one_fault_after_another(method, tmp_path):
    method.up_to_fine_tuning(tmp_path)

    stop_after(command := method.start(tmp_path), INTERVAL)
    try:
        with pytest.raises(MgmoError, match="Another run"):
            mgmo_nb.run(method.recipe, tmp_path, changes=method.changes)
    finally:
        command.process.kill()
    assert command.wait()[0] == -signal.SIGKILL

    (state,) = tmp_path.glob("stages/*/checkpoints/state-10.pt")
    whole = state.read_bytes()
    status, _, err = method.start(tmp_path, limits={resource.RLIMIT_FSIZE: len(whole) // 2}).wait()
    assert status == 1 and "resuming after update 10." in err and err.endswith("What was saved before is whole.\n")
    assert state.read_bytes() == whole and not list(tmp_path.rglob("*.partial"))

    stop_after(command := method.start(tmp_path), INTERVAL)
    for sign in (signal.SIGINT, signal.SIGCONT):
        os.kill(command.process.pid, sign)
    status, _, err = command.wait()
    assert status == 130 and "Traceback" not in err

    state = max(state.parent.glob("state-*.pt"))
    state.write_bytes(state.read_bytes()[: len(whole) // 2])
    updates, err = method.finish(tmp_path)
    assert f"{state.name} is damaged" in err and 0 < updates <= 2 * INTERVAL


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_a_kill_at_a_random_moment_costs_at_most_one_interval(method, tmp_path, seed):
    moments = random.Random(f"{method.system} {seed}")
    for attempt in count():  # until the kill comes before the end
        command = method.start(folder := tmp_path / str(attempt))
        time.sleep(moments.uniform(0, method.seconds))
        command.process.kill()
        if command.wait()[0] == -signal.SIGKILL:
            break
    assert 0 <= command.updates + method.finish(folder)[0] - method.updates <= INTERVAL


class Roots(Objective):
    """The loss is NaN for a negative batch. For 0 it is finite, and the gradient is not."""

    def __init__(self):
        super().__init__()
        self.x = torch.nn.Parameter(torch.ones(()))

    def forward(self, batch):
        return {"loss": (self.x * batch).sqrt()}


def fit(batches, folder):
    settings = TrainingSettings(updates=len(batches), validate_every=2, warmup=0, final_rate=1, average=1)
    objective, updates = Roots(), [[torch.tensor(float(batch))] for batch in batches]
    arguments = objective, lambda done: iter(updates[done:]), lambda: -objective.x.item(), settings, folder
    return train(*arguments, seed=1, device=torch.device("cpu"), precision="fp32"), objective.x.item()


def test_an_update_that_is_not_finite_is_skipped_and_counted(tmp_path):
    with pytest.warns(MgmoWarning, match="skipped 2 update"):
        progress, x = fit([1, -1, 2, 0, 3], tmp_path / "some")
    assert progress.skipped == 2 and x == fit([1, 2, 3], tmp_path / "none")[1] < 1


def test_a_run_of_such_updates_stops_with_a_good_checkpoint(tmp_path):
    with pytest.raises(MgmoError, match="10 updates in a row, up to 12"):
        fit([1, 2, *[0] * 20], tmp_path / "stopped")
    assert torch.load(tmp_path / "stopped/state-10.pt")["module"]["x"].item() == fit([1, 2], tmp_path / "good")[1]


@pytest.mark.parametrize("name", ["state-4.pt", "best-4.pt"])
def test_one_flipped_bit_in_a_checkpoint_is_found(tmp_path, name):
    _, x = fit([1, 2, 3, 4], tmp_path)
    content, number = (tmp_path / name).read_bytes(), torch.tensor(x).numpy().tobytes()
    (tmp_path / name).write_bytes(content.replace(number, bytes([number[0] ^ 1]) + number[1:]))
    with pytest.warns(MgmoWarning, match="state-4.pt is damaged"):
        assert fit([1, 2, 3, 4], tmp_path)[1] == x


def test_running_out_of_memory_is_a_refusal(tmp_path):
    with pytest.raises(MgmoError, match="greedy ran out of memory.*accumulate"):
        greedy = Stage("greedy", lambda job: torch.empty(2**60, dtype=torch.int8))
        build(StageCache(tmp_path, Manifest(), torch.device("cpu")), [greedy])


def test_a_worker_that_dies_is_a_refusal():
    with pytest.raises(MgmoError, match="worker process died"):
        run_side_by_side(os._exit, {"one": (9,)}, {"one": set()}, jobs=2)
