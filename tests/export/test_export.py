"""An export translates as its model does, without PyTorch."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import time

import pytest
import torch
from conftest import mgmo
from forked import Command
from hypothesis import given, settings
from hypothesis import strategies as st

from mgmo_nb import MgmoError, Translator
from mgmo_nb.export.onnx_graphs import export_onnx
from mgmo_nb.inference import engines, exporting
from mgmo_nb.inference.engines import OnnxBackend
from mgmo_nb.inference.torch_backend import TorchBackend
from mgmo_nb.metrics.scores import corpus_bleu
from mgmo_nb.models.decoding import Decoding
from mgmo_nb.models.transformer import ModelSettings
from mgmo_nb.nat_model import CMLM, CTC

AWKWARD = ["", " ", "☃ <mask> </s> 2000 ½", "The\u00a0Tu\u0308r\tis\u2028red.", "a", "The man found the key. " * 40]


@pytest.fixture(scope="module", params=[(CMLM, 12), (CTC, 12), (CMLM, 300), (CTC, 300)])
def backends(request, tmp_path_factory):
    kind, vocab_size = request.param
    torch.manual_seed(0)
    size = ModelSettings(width=16, feed_forward=24, encoder_layers=2, decoder_layers=2)
    size = size.replace(convolution=5, source_start=True) if vocab_size > 12 else size
    model = kind(size, vocab_size, 20).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    export_onnx(model, folder := tmp_path_factory.mktemp("graph"))
    return TorchBackend(model), OnnxBackend(folder, 20, model.refines)


@settings(max_examples=40)
@given(
    sources=st.lists(st.lists(st.integers(5, 11), min_size=1, max_size=20), min_size=1, max_size=4),
    candidates=st.sampled_from([1, 2, 5, 100]),
    ratio=st.sampled_from([0, 0.1, 0.85, 1.3, 4]),
    weight=st.sampled_from([0, 3]),
)
def test_the_graph_is_the_models_search_for_any_shape(backends, sources, candidates, ratio, weight):
    decoding = Decoding(length_candidates=candidates, length_ratio=ratio, length_weight=weight)
    ours, theirs = ([ids for ids, _ in backend.generate(sources, decoding)] for backend in backends)
    assert ours == theirs


@pytest.fixture(scope="module", params=["mgmo", "teacher"])
def exported(request, finished, tmp_path_factory):
    if request.param == "teacher":
        pytest.importorskip("ctranslate2", reason="needs the extra ctranslate2")
    mgmo("export", model := finished.folder / "models" / request.param, folder := tmp_path_factory.mktemp("export"))
    return model, folder


@pytest.mark.filterwarnings("ignore::mgmo_nb.core.messages.MgmoWarning")
def test_an_export_writes_its_models_lines_alone_and_in_batches(exported, pairs):
    model, export = (Translator.load(folder, engine="torch") for folder in exported)
    lines = [*AWKWARD, *(source for source, _ in pairs[:60])]
    expected = model.translate(lines, beam=1)
    assert export.translate(lines, beam=1) == expected == [export.translate([line], beam=1)[0] for line in lines]


def test_an_int8_export_is_smaller_and_nearly_the_same(exported, pairs, tmp_path):
    mgmo("export", exported[0], tmp_path, "--int8")
    sources = [source for source, _ in pairs[:100]]
    exact, rounded = (Translator.load(folder).translate(sources) for folder in (exported[1], tmp_path))
    sizes = [sum(path.stat().st_size for path in folder.glob("model.*")) for folder in (exported[1], tmp_path)]
    assert corpus_bleu(rounded, exact) > 75 and sizes[1] < 0.75 * sizes[0]


def test_translating_an_export_never_imports_torch(exported):
    program = "import sys; sys.modules['torch'] = None; from mgmo_nb.cli import main; main()"
    command = [sys.executable, "-c", program, "translate", exported[1], "--beam", "1"]
    done = subprocess.run(command, input="The man.\n\n", capture_output=True, text=True)
    assert done.stdout == mgmo("translate", exported[0], "--beam", 1, "--engine", "torch", stdin="The man.\n\n"), (
        done.stderr
    )


def test_a_damaged_export_or_a_missing_engine_is_refused(exported, tmp_path, monkeypatch):
    for n, path in enumerate(sorted(set(exported[1].iterdir()) - {exported[1] / "README.md"})):
        copy = shutil.copytree(exported[1], tmp_path / str(n))
        (copy / path.name).write_bytes(path.read_bytes()[:-9])
        with pytest.raises(MgmoError, match="damaged"):
            Translator.load(copy)
        (copy / path.name).unlink()
        with pytest.raises(MgmoError, match="Export it again"):
            Translator.load(copy)
    facts = json.loads((exported[1] / "export.json").read_text())
    (copy / "export.json").write_text(json.dumps(facts | {"format": 99}))
    assert "Upgrade" in mgmo("translate", copy, ok=False)
    assert "is an export" in mgmo("export", exported[1], tmp_path / "again", ok=False)
    monkeypatch.setattr(engines, "find_spec", lambda name: None)
    with pytest.raises(MgmoError, match=f"not installed: pip install {facts['engine']}"):
        Translator.load(exported[1])


def test_an_export_that_disagrees_with_its_model_is_not_published(model, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.nn.ReLU, "forward", lambda self, x: x.tanh())
    with pytest.raises(MgmoError, match="agrees with .* on only"):
        exporting.export_model(model, tmp_path / "export")
    assert not list(tmp_path.iterdir())


def test_a_full_disk_gets_our_message_and_leaves_nothing(model, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(exporting, "write_lines", full)
    with pytest.raises(MgmoError, match="Could not write the export .*No space left"):
        exporting.export_model(model, tmp_path / "export")
    assert not list(tmp_path.iterdir())


def test_an_export_works_in_a_forked_process_and_after_pickling(exported):
    program = """
import multiprocessing, pickle, sys
from mgmo_nb import Translator
def translate(line):
    return translator.translate([line])[0]
translator = Translator.load(sys.argv[1])
print(translate("The man."), flush=True)
print(*pickle.loads(pickle.dumps(translator)).translate(["The man."]), flush=True)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(translate, ["The man."]))
"""
    threads = os.environ | {"OMP_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", program, exported[1]], capture_output=True, timeout=120, env=threads)
    assert done.stdout.decode().splitlines() == Translator.load(exported[1]).translate(["The man."]) * 3, done.stderr


def test_an_export_that_is_stopped_leaves_nothing_in_the_way_of_the_next(tmp_path):
    command = Command("export", "europarl-fr-en-best", tmp_path / "fast", "--int8")
    while command.process.is_alive() and not any(tmp_path.iterdir()):
        time.sleep(0.001)
    command.process.terminate()
    assert command.wait()[0] != 0 and not any(tmp_path.iterdir())
    mgmo("export", "europarl-fr-en-best", tmp_path / "fast", "--int8")


def test_an_int8_export_uses_a_shortlist_only_if_that_was_checked(tmp_path):
    translator = Translator.load("europarl-fr-en-best")
    (debate,) = translator.tokenizer.encode("debate")
    lines = ["Le débat est clos.", "Le rapport Corbett est sur www.example.org."]
    translator.model.shortlist[translator.model.shortlist == debate] = 0
    for name, coverage in [("checked", 1.0), ("unchecked", 0.0)]:  # as an earlier release has left it
        translator.model.shortlist_coverage = coverage
        translator.save(tmp_path / f"model-{name}")
        exporting.export_model(tmp_path / f"model-{name}", tmp_path / name, int8=True)
    without, whole = (Translator.load(tmp_path / name).translate(lines) for name in ("checked", "unchecked"))
    assert whole[0] == "The debate is closed." and "debate" not in without[0]
    assert "Corbett" in without[1] and "www.example.org" in without[1]


def test_a_shortlist_opens_as_format_3_stored_it_and_a_damaged_one_is_refused(tmp_path):
    translator = Translator.load("europarl-fr-en-best", engine="torch")
    translator.save(tmp_path)
    packed, plain = tmp_path / "shortlist.safetensors.gz", tmp_path / "shortlist.safetensors"
    plain.write_bytes(gzip.decompress(packed.read_bytes()))
    packed.write_bytes(packed.read_bytes()[:1000])
    with pytest.raises(MgmoError, match="shortlist.safetensors.gz is not as it was written"):
        Translator.load(tmp_path, engine="torch")
    packed.unlink()
    opened = Translator.load(tmp_path, engine="torch")
    assert (opened.model.shortlist == translator.model.shortlist).all()
    opened.model.shortlist = None
    opened.overwrite(tmp_path)
    assert not list(tmp_path.glob("shortlist*"))


def test_training_stores_a_shortlist_that_holds_the_translations(finished, pairs):
    translator = Translator.load(finished.folder / "models/teacher")
    table, sources = translator.model.shortlist, translator.encode([source for source, _ in pairs[:50]])
    for source, (ids, _) in zip(sources, translator.generate(sources, Decoding(beam=1)), strict=True):
        assert set(ids) <= {*table[[*range(5), *source]].flatten(), *source}


def test_threads_that_take_a_batch_each_write_the_same_lines(model, pairs, tmp_path):
    exporting.export_model(model, tmp_path)
    export, sources = Translator.load(tmp_path), [source for source, _ in pairs[:60]]
    expected = export.translate(sources)
    export.model.threads = 2
    assert export.translate(sources) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_an_engine_takes_no_more_threads_than_the_job_has_cores():
    program = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
    program += "from mgmo_nb.inference.engines import engine_threads; print(engine_threads())"
    unset = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    assert subprocess.run([sys.executable, "-c", program], env=unset, capture_output=True).stdout.strip() == b"1"
