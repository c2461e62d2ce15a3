"""Model folders, run folders and recipes: moved, spoilt, from a newer version, and from a stranger."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from conftest import TINY, mgmo, trained, weights, write_corpus

import mgmo_nb
from mgmo_nb import MgmoError, Translator
from mgmo_nb.training.checkpoints import Checkpoints


def changed(**values):
    return lambda content: json.dumps({**json.loads(content), **values}).encode()


def test_a_moved_run_with_a_moved_corpus_trains_nothing_again(folder, finished, pairs, tmp_path):
    corpus = write_corpus(tmp_path / "elsewhere", pairs)
    results = mgmo_nb.run(folder / "recipe.ini", folder, changes={"data.train": corpus})
    assert results.scores.equals(finished.scores) and trained(folder) == trained(finished.folder)
    assert not [path for path in folder.glob("stages/**/*.json") if str(finished.folder) in path.read_text()]


@pytest.mark.parametrize(
    "name, corrupt, message",
    [
        ("tokenizer.model", lambda content: content + b" ", "not the one"),
        ("model.safetensors", lambda content: content[:999], "damaged"),
        ("model.safetensors", lambda content: content[:-999] + bytes(999), "not as it was written"),
        ("config.json", lambda content: content[:50], "damaged"),
        ("config.json", lambda content: b"[]", "not ours"),
        ("config.json", changed(format=99, size="new"), "format 99.*Upgrade"),
        ("config.json", changed(kind="os.system"), "damaged"),
        ("config.json", changed(size={"width": 4096}), "larger model"),
        ("config.json", changed(max_tokens=10**10), "max_tokens"),
    ],
)
def test_a_spoilt_model_folder_is_refused(model, tmp_path, name, corrupt, message):
    copy = shutil.copytree(model, tmp_path / "moved")
    assert Translator.load(copy).translate(["The man."]) == Translator.load(model).translate(["The man."])
    (copy / name).write_bytes(corrupt((copy / name).read_bytes()))
    with pytest.raises(MgmoError, match=message):
        Translator.load(copy)


@pytest.mark.parametrize(
    "name, corrupt, message",
    [
        ("stages/format.json", changed(format=99), "Upgrade"),
        ("run.json", changed(format=99, files=None), "Upgrade"),
        ("run.json", changed(key="other", files=["../mine.txt"]), "damaged"),
        ("recipe.ini", lambda content: content.replace(b"format = 1", b"format = 99\nnew = 1"), "Upgrade"),
    ],
)
def test_a_run_that_is_newer_or_spoilt_is_refused_and_left_alone(folder, finished, name, corrupt, message):
    (folder / name).write_bytes(corrupt((folder / name).read_bytes()))
    assert message in mgmo("run", folder / "recipe.ini", "--run-dir", folder, ok=False)
    assert name != "run.json" or message in mgmo("report", folder, ok=False)
    assert weights(folder) == weights(finished.folder)


class Trap:
    """Unpickling this makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_code(model, tmp_path):
    trap = Trap(tmp_path / "sprung")
    for name in ("config.json", "model.safetensors", "tokenizer.model"):
        copy = shutil.copytree(model, tmp_path / name)
        (copy / name).write_bytes(pickle.dumps(trap))
        with pytest.raises(MgmoError):
            Translator.load(copy)

    layer = torch.nn.Linear(1, 1)
    torch.save({"module": trap}, tmp_path / "state-5.pt")
    with pytest.warns(UserWarning, match="damaged"):
        assert Checkpoints(tmp_path, layer, torch.optim.SGD(layer.parameters()), keep=1).resume().update == 0
    assert not trap.path.exists()
    pickle.loads(pickle.dumps(trap))
    assert trap.path.exists()


def test_a_stage_that_lost_part_of_a_file_in_a_copy_is_made_again(folder, finished, own):
    (path,) = folder.glob("stages/mgmo.*/*/model.safetensors")
    path.write_bytes(path.read_bytes()[:999])
    mgmo_nb.run(TINY, folder, changes=[*own, "run.systems=mgmo"])
    assert weights(folder)["mgmo"] == weights(finished.folder)["mgmo"]
