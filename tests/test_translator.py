"""Translating, from Python and from the command line."""

import gzip
import json
import os
import shutil
import subprocess

import pytest
from conftest import MGMO, mgmo
from hypothesis import given, settings
from hypothesis import strategies as st

from mgmo_nb import MgmoError, Translator
from mgmo_nb.core.messages import MgmoWarning
from mgmo_nb.text.lines import normalize
from mgmo_nb.text.tokenizer import FIRST_TOKEN, Tokenizer


@pytest.fixture(scope="module", params=["teacher", "mgmo"])
def translator(request, finished):
    return Translator.load(finished.folder / "models" / request.param, "cpu")


@pytest.fixture(scope="module")
def model(finished):
    return finished.folder / "models" / "mgmo"


def test_a_translation_ignores_its_batch_and_order(translator, pairs):
    sentences = ["The man.", *(source for source, _ in pairs[:8]), pairs[8][0] + " " + pairs[9][0]]
    alone = [translator.translate([sentence])[0] for sentence in sentences]
    assert translator.translate(sentences) == alone == translator.translate(sentences[::-1])[::-1]
    assert len(set(alone)) > 2


@pytest.mark.filterwarnings("ignore::mgmo_nb.core.messages.MgmoWarning")
@settings(max_examples=15)
@given(st.lists(st.text(max_size=20), max_size=4))
def test_one_line_out_for_each_line_in(translator, sentences):
    outputs = translator.translate(sentences)
    assert [len(output.splitlines()) for output in outputs] == [bool(sentence.strip()) for sentence in sentences]


@given(st.lists(st.text() | st.sampled_from(["<mask>", "<unk>", "</s>", "▁", "½ …™ș", "\n"])).map("".join))
def test_the_tokenizer_gives_any_text_back(model, text):
    tokenizer, text = Tokenizer.load(model), text.replace("\0", "")
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == normalize(text) and all(i >= FIRST_TOKEN for i in ids)


def test_spelling_of_accents_and_spaces_changes_nothing(translator):
    assert len(set(translator.translate(["The Tür was red.", " The\u00a0Tu\u0308r  was red.\t"]))) == 1


def test_a_long_sentence_keeps_its_line(translator, pairs):
    with pytest.warns(MgmoWarning, match="Line 2 has"):
        outputs = translator.translate([pairs[0][0], pairs[1][0] * 12, pairs[0][0]])
    assert len(outputs) == 3 and outputs[0] == outputs[2] and outputs[1]


def test_a_string_is_not_a_list(translator):
    with pytest.raises(MgmoError, match="list of sentences"):
        translator.translate("The man.")


def test_more_passes_warn_after_fine_tuning(model):
    with pytest.warns(MgmoWarning, match="more passes"):
        Translator.load(model).translate(["The man."], passes=4)


def test_command_python_and_run_agree(finished, model):
    sources = (finished.folder / "test.en").read_text()
    scored = (finished.folder / "hypotheses/test/mgmo.en-de.seed1.collapsed.txt").read_text()
    assert mgmo("translate", model, stdin=f"\ufeff\r\n{sources}") == f"\n{scored}"
    assert Translator.load(model).translate(sources.splitlines()) == scored.splitlines()


def test_output_goes_where_the_path_leads(finished, model, tmp_path):
    source = finished.folder / "test.en"
    expected = (finished.folder / "hypotheses/test/mgmo.en-de.seed1.collapsed.txt").read_bytes()
    (link := tmp_path / "link.gz").symlink_to(tmp_path / "real.gz")
    mgmo("translate", model, "-i", source, "-o", link)
    assert link.is_symlink() and gzip.decompress((tmp_path / "real.gz").read_bytes()) == expected

    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    mgmo("translate", model, "-i", source, "-o", pipe)
    assert os.read(reader, 1 << 16) == expected

    (log := tmp_path / "log").write_bytes(b"before\n")
    with log.open("ab") as file:
        subprocess.run([*MGMO, "translate", model, "-i", source, "-o", log], stdout=file, check=True)
    assert log.read_bytes() == b"before\n" + expected


def test_a_refused_translation_destroys_nothing(model, tmp_path):
    (latin := tmp_path / "in.txt").write_bytes("The man.\nGröße\n".encode("latin-1"))
    (output := tmp_path / "out.txt").write_text("earlier")
    assert "line 2" in mgmo("translate", model, "-i", latin, "-o", output, ok=False)
    assert "input too" in mgmo("translate", model, "-i", output, "-o", output, ok=False)
    assert output.read_text() == "earlier"


@pytest.mark.parametrize(
    "name, spoil, message",
    [
        ("tokenizer.model", lambda content: content + b" ", "not the one"),
        ("model.safetensors", lambda content: content[:999], "damaged"),
        ("config.json", lambda content: json.dumps({**json.loads(content), "format": 99}).encode(), "Upgrade"),
    ],
)
def test_a_spoilt_model_folder_is_refused(model, tmp_path, name, spoil, message):
    copy = shutil.copytree(model, tmp_path / "moved")
    Translator.load(copy)
    (copy / name).write_bytes(spoil((copy / name).read_bytes()))
    with pytest.raises(MgmoError, match=message):
        Translator.load(copy)
