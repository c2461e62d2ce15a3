"""On a CPU a model translates in its engine by default, and that changes nothing but the speed."""

import pickle
import shutil
import subprocess
import sys

import pytest
import torch

from mgmo_nb import MgmoError, Translator
from mgmo_nb.core.messages import MgmoWarning
from mgmo_nb.export import onnx_layers
from mgmo_nb.inference import fast
from mgmo_nb.inference.engines import OnnxBackend
from mgmo_nb.inference.exporting import export_model
from mgmo_nb.inference.pretrained import find_model
from mgmo_nb.metrics.scores import corpus_bleu
from mgmo_nb.text.downloads import europarl_pairs

BEST, LINE, ENGLISH = "europarl-fr-en-best", "Le débat est clos.", "The debate is closed."


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MGMO_CACHE_DIR", str(tmp_path / "cache"))
    return fast.cache_folder()


def test_after_its_first_use_the_plain_command_needs_no_pytorch():
    assert Translator.load(BEST).translate([LINE]) == [ENGLISH]
    program = "import sys; sys.modules['torch'] = None; from mgmo_nb.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "translate", BEST], input=LINE.encode(), capture_output=True)
    assert done.stdout.decode() == f"{ENGLISH}\n", done.stderr


@pytest.mark.filterwarnings("ignore::mgmo_nb.core.messages.MgmoWarning")
@pytest.mark.parametrize("system, count", [("best", 400), ("mgmo", 60), ("at_student", 120)])
def test_a_line_is_the_same_alone_and_in_a_file_with_any_threads(data_dir, system, count):
    lines = [source for source, _ in europarl_pairs("test", "fr", "en", data_dir)() if len(source) < 130][:count]
    translator = Translator.load(f"europarl-fr-en-{system}")
    alone = [translator.translate([line])[0] for line in lines]
    assert translator.translate(lines) == alone
    for threads in (2, 3) if isinstance(translator.backend, fast.FastBackend) else ():
        translator.backend.export.threads, translator.backend.export._engines = threads, {}
        assert translator.translate(lines[::-1]) == alone[::-1]
        assert [translator.translate([line])[0] for line in lines[:30]] == alone[:30]
    assert corpus_bleu(alone, Translator.load(f"europarl-fr-en-{system}", engine="torch").translate(lines)) > 85


def test_what_needs_pytorch_works_without_asking(tmp_path):
    folder = shutil.copytree(find_model("europarl-fr-en-cmlm"), tmp_path / "model")
    translator, in_torch = Translator.load(folder), Translator.load(folder, engine="torch")
    shutil.rmtree(folder)  # as a run may replace it
    assert translator.translate([LINE], passes=4) == in_torch.translate([LINE], passes=4)
    assert translator.score([LINE], [ENGLISH]) == in_torch.score([LINE], [ENGLISH])
    assert translator.nbest([LINE], 2)[0][0].text == translator.translate([LINE])[0]
    translator.save(folder)
    assert isinstance(translator.backend.export, OnnxBackend)
    assert Translator.load(folder).translate([LINE]) == translator.translate([LINE])


def test_changed_weights_are_never_translated_by_an_old_export(tmp_path):
    translator = Translator.load(BEST)
    translator.save(tmp_path)
    assert Translator.load(tmp_path).translate([LINE]) == [ENGLISH]
    (debate,) = translator.tokenizer.encode("debate")
    translator.model.writable[debate] = False
    translator.save(tmp_path)
    assert "debate" not in translator.translate([LINE])[0] + Translator.load(tmp_path).translate([LINE])[0]


def test_an_engine_that_disagrees_is_never_used(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_layers, "_RANGE", 200.0)  # the steps of rounding are now far too large
    with pytest.raises(MgmoError, match="In 8 bits"):
        export_model(find_model(BEST), tmp_path / "export", int8=True)
    assert Translator.load(BEST).translate([LINE]) == [ENGLISH]
    assert '"int8": false' in next(cache.glob("*/export.json")).read_text()
    shutil.rmtree(cache)
    monkeypatch.setattr(torch.nn.ReLU, "forward", lambda self, x: x.tanh())  # an edit that the graph lacks
    assert not isinstance(Translator.load(BEST).backend, fast.FastBackend)


def test_a_cache_that_is_damaged_deleted_or_read_only_does_no_harm(cache, model, monkeypatch):
    translator = Translator.load(model)
    expected = translator.translate(["The man."])
    next(cache.glob("*/model.onnx")).write_bytes(b"damaged")
    assert Translator.load(model).translate(["The man."]) == expected
    pickled = pickle.dumps(translator)
    shutil.rmtree(cache)
    assert pickle.loads(pickled).translate(["The man."]) == expected
    shutil.rmtree(cache)
    cache.touch()  # nothing can be written below a file
    with pytest.warns(MgmoWarning, match="MGMO_CACHE_DIR"):
        assert Translator.load(model).translate(["The man."])
