"""The exported package: current, and whole away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from conftest import ROOT, TINY

from mgmo_nb.inference.pretrained import pretrained_models

SOURCES = {"fr": "Le débat est clos.", "de": "Ein Mann spielt Gitarre.", "en": "A man plays the guitar."}
TARGETS = {"fr": "The debate is closed.", "de": "A man is playing guitar.", "en": SOURCES["de"]}


def copy(names, folder):
    folder.mkdir()
    for name in names:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def modules(root):
    return {str(path.relative_to(root)): path.read_text() for path in root.glob("mgmo_nb/**/*.py")}


def test_the_export_is_current(tmp_path):
    fresh = copy(["nbs", "pyproject.toml"], tmp_path / "mgmo_nb")
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=fresh, check=True)
    exported, committed = modules(fresh), modules(ROOT)
    stale = [name for name in exported | committed if exported.get(name) != committed.get(name)]
    assert not stale, "Run `make export`, and delete any module whose notebook is gone."


def test_a_wheel_runs_without_the_checkout_or_the_notebook_tools(tmp_path):
    source, site = copy(["mgmo_nb", "pyproject.toml", "README.md", "LICENSE"], tmp_path / "source"), tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", site, source], check=True)
    shutil.rmtree(source)
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["nbdev", "fastcore", "ipywidgets", "IPython"]))  # importing one now fails
import mgmo_nb.cli
assert mgmo_nb.__file__.startswith({str(site)!r})
mgmo_nb.cli.main()
"""
    arguments = ["run", TINY, "--scale", "0.1", "--set", "distill.enabled=no", "--set", "run.systems=mgmo"]
    environment = {**os.environ, "PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-c", program, *arguments], cwd=tmp_path, env=environment, check=True)
    assert "accepted" in (tmp_path / "runs/tiny/scores.csv").read_text()
    assert (site / "bin/mgmo").is_file()

    program = f"""
import mgmo_nb
assert mgmo_nb.__file__.startswith({str(site)!r})
from mgmo_nb import Translator
from mgmo_nb.inference.pretrained import pretrained_models
for name in pretrained_models():
    translator = Translator.load(name, engine="torch")
    print(name, *translator.translate([{SOURCES!r}[translator.about.source]]))
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    expected = [f"{name} {TARGETS[name.split('-')[1]]}" for name in pretrained_models()]
    assert done.stdout.replace("playing a guitar", "playing guitar").splitlines() == expected, done.stderr
