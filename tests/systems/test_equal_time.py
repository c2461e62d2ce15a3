"""A control gets another system's time. The trainer's clock is replaced, so that nothing here is timed."""

import itertools
from types import SimpleNamespace

import pytest
from conftest import TINY, weights

import mgmo_nb
from mgmo_nb.mgmo import MgMO
from mgmo_nb.nat_model import CMLMLoss
from mgmo_nb.runs.dry_run import dry_run
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.runs.request import Request, plan_of
from mgmo_nb.training import stopwatch, trainer

SYSTEMS = ["run.systems=cmlm,xe_control,mgmo", "finetune.updates=4", "xe_control.updates=2"]


@pytest.fixture
def clock(monkeypatch):
    """An update of MgMO takes `clock.mgmo` seconds, and any other one."""
    clock, step = SimpleNamespace(now=0.0, mgmo=3, updates=itertools.count(), fails_at=None), trainer.Stepper.__call__

    def timed(self, *arguments):
        if next(clock.updates) == clock.fails_at:
            raise KeyboardInterrupt
        clock.now += clock.mgmo if isinstance(self.objective, MgMO) else 1
        return step(self, *arguments)

    monkeypatch.setattr(trainer.Stepper, "__call__", timed)
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(process_time=lambda: clock.now))
    return clock


def updates_of(results):
    return dict(results.table("stages").dropna(subset="system")[["system", "updates"]].to_numpy())


def test_a_control_gets_the_time_and_its_count_repeats_it(folder, own, clock):
    changes = [*own, *SYSTEMS, "xe_control.validate_every=4", "xe_control.as_long_as=mgmo"]
    clock.fails_at = 2 + 4 + 9  # after the trial and `mgmo`, and past the control's second checkpoint
    with pytest.raises(KeyboardInterrupt):
        mgmo_nb.run(TINY, folder, changes=changes)
    clock.mgmo = 100  # the machine is another, which must not matter any more
    results = mgmo_nb.run(TINY, folder, changes=changes)
    assert updates_of(results)["xe_control"] == 12
    resumed = weights(folder)["xe_control"]
    mgmo_nb.run(TINY, folder, changes=[*changes[:-1], "xe_control.updates=12"])
    assert weights(folder)["xe_control"] == resumed


def test_an_objective_of_ones_own_gets_it_too(folder, own, clock):
    changes = [*own, *SYSTEMS, "finetune.as_long_as=mgmo"]
    found = updates_of(mgmo_nb.run(TINY, folder, changes=changes, objectives={"mine": CMLMLoss}))
    assert (found["mgmo"], found["mine"], found["xe_control"]) == (4, 12, 2)


def test_a_dry_run_forecasts_the_count(tmp_path, own, clock):
    table = dry_run(Request(TINY, tmp_path, changes=[*own, *SYSTEMS, "xe_control.as_long_as=mgmo"]))
    assert table.set_index("stage").updates["xe_control.seed1"] == 12


def test_updates_replace_it_and_count_without_the_other_system():
    assert load_recipe("multi30k").xe_control.as_long_as == "mgmo"
    assert not load_recipe("multi30k", ["xe_control.updates=5"]).xe_control.as_long_as

    def keys(*changes):
        return [x.key for x in plan_of(Request("toy", changes=["run.systems=xe_control", *changes])).stages()]

    assert keys("xe_control.as_long_as=mgmo") == keys()


@pytest.mark.parametrize(
    ("change", "message"),
    [("xe_control.as_long_as=mgmoo", "Did you mean mgmo"), ("cmlm.as_long_as=mgmo", "waits for it")],
)
def test_what_cannot_be_timed_is_refused(change, message):
    with pytest.raises(mgmo_nb.MgmoError, match=message):
        plan_of(Request("toy", changes=[change]))
