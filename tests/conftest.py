import gc
import os
import shutil
import sys
import tempfile
from configparser import ConfigParser
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from forked import Command, blank_report
from hypothesis import settings

import mgmo_nb
from mgmo_nb.report.page import write_report
from mgmo_nb.runs import runner
from mgmo_nb.runs.recipe_files import parse_changes
from mgmo_nb.text.grammar import toy_corpus

ROOT = Path(__file__).parent.parent
TINY, TINY_BT = Path(__file__).with_name("tiny.ini"), Path(__file__).with_name("tiny-bt.ini")
MGMO = [str(Path(sys.executable).with_name("mgmo"))]
DATA_DIR = os.environ.get("MGMO_DATA_DIR", "")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ["OMP_NUM_THREADS"] = "1"  # here and in subprocesses alike, so that their weights can be compared
os.environ["MGMO_DEVICE"] = "cpu"
CACHE = tempfile.TemporaryDirectory()
os.environ["MGMO_CACHE_DIR"] = CACHE.name
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """Each worker takes the next file when it is free, so the slowest files go first."""
    slowest = [
        "test_lab",
        "test_site",
        "test_runner",
        "test_staleness",
        "test_reuse",
        "test_migration",
        "test_extending",
        "test_package",
        "test_processes",
        "test_bench",
    ]
    items.sort(key=lambda item: slowest.index(item.path.stem) if item.path.stem in slowest else len(slowest))


def pytest_collection_finish():
    gc.freeze()  # the libraries are imported by now, and the collector need not look through them again


def mgmo(*arguments, stdin="", ok=True):
    """Run the command. One that is to fail must do so with a short message."""
    status, out, err = Command(*arguments, stdin=stdin).wait()
    assert (status == 0) == ok and "Traceback" not in err, err
    assert ok or len(err.strip().splitlines()) <= 2, err
    return out if ok else err


def weights(folder):
    """The bytes of each model of a run."""
    return {path.parent.name: path.read_bytes() for path in folder.glob("models/*/model.safetensors")}


def trained(folder):
    """The stages of a run that hold a model."""
    return {path.parent.parent.name for path in folder.glob("stages/*/*/model.safetensors")}


def extending(recipe, path, settings):
    """Write a recipe file. Unlike `--set`, it may hold settings that no system of the run reads."""
    sections = {"recipe": {"extends": recipe}}
    for name, value in parse_changes(settings).items():
        sections.setdefault(name.partition(".")[0], {})[name.partition(".")[2]] = value
    (parser := ConfigParser(interpolation=None)).read_dict(sections)
    with path.open("w") as file:
        parser.write(file)
    return path


def write_corpus(prefix, pairs):
    Path(prefix).parent.mkdir(parents=True, exist_ok=True)
    for language, lines in zip(["en", "de"], zip(*pairs, strict=True), strict=True):
        Path(f"{prefix}.{language}").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return prefix


@pytest.fixture(scope="session", autouse=True)
def no_default_data_dir():
    """Only tests that ask for `data_dir` see it. At import this would hide it from pytest's workers too."""
    os.environ.pop("MGMO_DATA_DIR", None)


@pytest.fixture(scope="session", autouse=True)
def without_reports():
    """Drawing its report would take a third of a tiny run's time, so a run leaves a blank page instead."""
    with patch.object(runner, "write_report", blank_report):
        yield


def with_reports():
    """A decorator for a test or a fixture whose runs draw their reports. `mgmo report` always draws one."""
    return patch.object(runner, "write_report", write_report)


@pytest.fixture(scope="session")
def data_dir():
    if not DATA_DIR or not (ROOT / DATA_DIR).is_dir():
        pytest.skip("needs the public corpora: set MGMO_DATA_DIR to a folder that holds them")
    return (ROOT / DATA_DIR).resolve()


@pytest.fixture(scope="session")
def pairs():
    return toy_corpus()["train"][:600]


@pytest.fixture(scope="session")
def own(tmp_path_factory, pairs):
    """The changes that point the tiny recipe at a user's files."""
    prefix = write_corpus(tmp_path_factory.mktemp("corpus") / "my 100% größe, too", pairs)
    return [f"data.train={prefix}"]


@pytest.fixture(scope="session")
@with_reports()
def finished(tmp_path_factory, own):
    """A whole run. Copy its folder before changing anything in it."""
    return mgmo_nb.run(TINY, tmp_path_factory.mktemp("run"), changes=own)


@pytest.fixture
def folder(finished, tmp_path):
    """A copy of that run."""
    return shutil.copytree(finished.folder, tmp_path / "run")


@pytest.fixture(scope="session")
def model(finished):
    return finished.folder / "models" / "mgmo"
