"""The exported teacher translates as ours does."""

from functools import partial

import pytest
import torch
from conftest import TINY, mgmo

import mgmo_nb
from mgmo_nb import MgmoError, Translator
from mgmo_nb.export import ctranslate
from mgmo_nb.inference import teacher_engine
from mgmo_nb.inference.engines import CTranslate2Backend
from mgmo_nb.models.decoding import Decoding
from mgmo_nb.models.teacher import Teacher
from mgmo_nb.models.transformer import ModelSettings

ctranslate2 = pytest.importorskip("ctranslate2", reason="needs the extra ctranslate2")
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def exported(finished, tmp_path_factory):
    mgmo("export", finished.folder / "models/teacher", folder := tmp_path_factory.mktemp("exported"))
    return folder


@pytest.mark.parametrize("beam, least", [(1, 100), (5, 95)])
def test_a_trained_teacher_writes_the_same(finished, exported, pairs, beam, least):
    ours = Translator.load(finished.folder / "models/teacher", engine="torch")
    sources = ours.encode([source for source, _ in pairs[:99]] + ["☃ <s> 2000"])
    theirs = Translator.load(exported).generate(sources, Decoding(beam=beam))
    found = ours.generate(sources, Decoding(beam=beam))
    assert sum(a.ids == b.ids for a, b in zip(theirs, found, strict=True)) >= least


def test_so_does_one_that_never_ends_a_sentence_and_would_write_controls():
    torch.manual_seed(0)
    model = Teacher(ModelSettings(width=16, encoder_layers=2, decoder_layers=1), 9, max_tokens=20).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    engine = teacher_engine.in_ctranslate2(model, CPU)
    sources = [torch.randint(5, 9, (length,)).tolist() for length in range(1, 21)]
    ours = [model.generate(torch.tensor([ids]), Decoding(beam=1)).ids[0] for ids in sources]
    assert [ids for ids, _ in engine.generate(sources, Decoding(beam=1))] == [ids[ids > 0].tolist() for ids in ours]
    engine.exactly = 7
    assert {len(ids) for ids, _ in engine.generate(sources, Decoding(beam=5))} == {7}


def test_threads_that_take_batches_of_their_own_write_the_same_and_leave_pytorch_its_own(
    finished, exported, pairs, request
):
    ours = Translator.load(finished.folder / "models/teacher", engine="torch")
    sources = ours.encode([source for source, _ in pairs[:100]])
    batches = [sources[n : n + 10] for n in range(0, 100, 10)]
    shared = CTranslate2Backend(exported, "cpu", ours.model.max_tokens)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    apart = teacher_engine.in_ctranslate2(ours.model, CPU)
    one, other = ([x.ids for batch in own.generate_all(batches, Decoding()) for x in batch] for own in (shared, apart))
    assert one == other and len(one) == 100
    assert apart.engine(in_bulk=True).num_translators == torch.get_num_threads() == 3


def test_the_folder_serves_without_our_code(finished, exported, pairs):
    import sentencepiece

    pieces = sentencepiece.SentencePieceProcessor(str(exported / "tokenizer.model"))
    (result,) = ctranslate2.Translator(str(exported)).translate_batch(
        [pieces.encode(f" {pairs[0][0]}", out_type=str)], beam_size=1
    )
    ours = Translator.load(finished.folder / "models/teacher", engine="torch").translate([pairs[0][0]], beam=1)
    assert [pieces.decode(result.hypotheses[0]).strip()] == ours


def test_refusals(finished, exported, tmp_path, monkeypatch):
    assert "is not empty" in mgmo("export", finished.folder / "models/teacher", exported, ok=False)
    monkeypatch.setattr(ctranslate, "has_ctranslate2", lambda: False)
    with pytest.raises(MgmoError, match="not installed"):
        mgmo_nb.run(TINY, tmp_path / "run", changes=["distill.engine=ctranslate2"])
    assert not (tmp_path / "run").exists()


def test_int8_weights_leave_room_for_a_sum_of_two_products(monkeypatch, tmp_path):
    """Without VNNI, two products of an input of up to 255 and a weight are added in 16 bits."""
    saved = {}
    monkeypatch.setattr(ctranslate2.specs.TransformerSpec, "save", lambda spec, folder: saved.update(spec.variables()))
    ctranslate.export_teacher(Teacher(ModelSettings(width=16), 9, 20), list("abcdefghi"), tmp_path, int8=True)
    matrices = [x.numpy() for name, x in saved.items() if name.endswith("/weight") and not isinstance(x, str)]
    assert matrices and all(x.dtype == "int8" and 2**14 < 2 * 255 * int(abs(x).max()) < 2**15 for x in matrices)
