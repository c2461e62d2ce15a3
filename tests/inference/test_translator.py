"""What `Translator` and its tokenizer promise."""

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mgmo_nb import MgmoError, Translator
from mgmo_nb.core.messages import MgmoWarning
from mgmo_nb.inference.translator import translate_blocks
from mgmo_nb.models.decoding import Decoding
from mgmo_nb.models.transformer import Output
from mgmo_nb.running_text.pieces import TextHandling
from mgmo_nb.text.lines import normalize
from mgmo_nb.text.tokenizer import FIRST_TOKEN, MASK, Tokenizer


@pytest.fixture(scope="module", params=["teacher", "mgmo"])
def translator(request, finished):
    return Translator.load(finished.folder / "models" / request.param, "cpu")


@pytest.fixture(scope="module")
def alone(translator, pairs):
    sentences = ["", "The man.", *(source for source, _ in pairs[:12]), pairs[8][0] + " " + pairs[9][0]]
    return {sentence: translator.translate([sentence])[0] for sentence in sentences}


@settings(max_examples=15)
@given(data=st.data())
def test_a_translation_ignores_its_batch_and_order(translator, alone, data):
    sentences = data.draw(st.lists(st.sampled_from(list(alone)), min_size=2, max_size=20))
    assert translator.translate(sentences) == [alone[sentence] for sentence in sentences]
    assert len(set(alone.values())) > 3


@pytest.mark.filterwarnings("ignore::mgmo_nb.core.messages.MgmoWarning")
@settings(max_examples=15)
@given(st.lists(st.text(max_size=20).filter(lambda text: "\0" not in text), max_size=4))
def test_one_line_out_for_each_line_in(translator, sentences):
    outputs = translator.translate(sentences, raw=True)
    assert [len(output.splitlines()) for output in outputs] == [bool(sentence.strip()) for sentence in sentences]


@given(st.lists(st.text() | st.sampled_from(["<mask>", "<unk>", "</s>", "▁", "½ …™ș", "\n"])).map("".join))
def test_the_tokenizer_gives_any_text_back(model, text):
    tokenizer, text = Tokenizer.load(model), text.replace("\0", "")
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == normalize(text) and all(i >= FIRST_TOKEN for i in ids)


def test_spelling_of_accents_and_spaces_changes_nothing(translator):
    assert len(set(translator.translate(["The Tür was red.", " The\u00a0Tu\u0308r  was red. "]))) == 1


def test_a_long_sentence_keeps_its_line(translator, pairs):
    with pytest.warns(MgmoWarning, match="Line 2 has"):
        outputs = translator.translate([pairs[0][0], pairs[1][0] * 12, pairs[0][0]], raw=True)
    assert len(outputs) == 3 and outputs[0] == outputs[2] and outputs[1]


def test_a_string_is_not_a_list(translator):
    with pytest.raises(MgmoError, match="list of sentences"):
        translator.translate("The man.")


def test_more_passes_warn_after_fine_tuning(model):
    with pytest.warns(MgmoWarning, match="more passes"):
        Translator.load(model).translate(["The man."], passes=4)


@pytest.mark.parametrize(
    "sentence, message",
    [(None, "NoneType, not text"), ("a\udcff", "U.DCFF is not text"), ("a" * 1_000_001, "over 1,000,000")],
    ids=["none", "surrogate", "huge"],
)
def test_what_is_no_sentence_is_refused(translator, sentence, message):
    with pytest.raises(MgmoError, match=f"Sentence 2.*{message}"):
        translator.translate(["The man.", sentence])


def test_a_small_text_gets_the_vocabulary_that_it_fills(capsys):
    tokenizer = Tokenizer.train(["Ein Satz.", "A sentence."], vocab_size=4000)
    assert len(tokenizer) < 4000 and f"vocabulary of {len(tokenizer)} tokens" in capsys.readouterr().err
    assert tokenizer.decode(tokenizer.encode("Größe ½ … ™ ș")) == "Größe ½ … ™ ș"


def test_a_model_that_writes_line_breaks_and_controls_keeps_its_lines(translator, monkeypatch):
    the, breaks = translator.tokenizer.encode("The"), [FIRST_TOKEN + byte for byte in "\n\r\x0c\u2028\x85\0".encode()]

    def writing(ids):
        rows = torch.tensor([ids, ids])
        monkeypatch.setattr(translator.model, "generate", lambda *arguments: Output(rows, torch.zeros(rows.shape)))
        return translator.translate(["A man.", "", "A child."], raw=True)

    assert writing([*the, *breaks, MASK, *the]) == ["The The", "", "The The"]
    with pytest.warns(MgmoWarning, match="no translation in 2 line"):
        assert writing([MASK, *breaks]) == ["A man.", "", "A child."]


@pytest.mark.parametrize("leaning", [-1, 1], ids=["to nothing", "past the limit"])
def test_a_predicted_length_is_clamped(model, leaning):
    translator = Translator.load(model, "cpu")
    offsets, limit = translator.model.length_predictor.offsets, translator.model.max_tokens
    offsets.bias.data = leaning * 100.0 * torch.arange(len(offsets.bias))
    found = translator.generate([[300], [300] * limit], Decoding(length_candidates=1))
    assert [len(ids) for ids, _ in found] == ([1, 1] if leaning < 0 else [12, limit])
    assert all(translator.translate(["A", "The man."], length_candidates=100))


@pytest.mark.parametrize("line", ["", " " * 100_000], ids=["short", "long"])
def test_streaming_holds_a_bounded_part_of_the_input(translator, line):
    lines = iter([line] * 10_000)
    assert next(translate_blocks(translator, [lines], Decoding(), True, TextHandling()))[0] == ""
    assert 10_000 - len(list(lines)) <= (6 if line else 2000)


@pytest.mark.parametrize("table", [dict, pd.DataFrame])
def test_a_table_is_not_translated_by_its_column_names(model, table):
    translator, table = Translator.load(model), table({"en": ["The man."]})
    with pytest.raises(MgmoError, match="Pass one column"):
        translator.translate(table)
    assert translator.translate(table["en"]) == translator.translate(["The man."])


def test_saving_finds_the_home_folder_and_spares_other_files(model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    translator = Translator.load(model)
    for _ in range(2):
        translator.save("~/m")
    assert (tmp_path / "m/model.safetensors").read_bytes() == (model / "model.safetensors").read_bytes()
    (tmp_path / "config.json").write_text('{"format": 1}')
    with pytest.raises(MgmoError, match="holds other files"):
        translator.save(tmp_path)
    assert (tmp_path / "config.json").read_text() == '{"format": 1}'
