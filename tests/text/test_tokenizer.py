"""A SentencePiece model of the user's own."""

import pytest
import sentencepiece
from conftest import TINY

import mgmo_nb
from mgmo_nb import MgmoError, Translator
from mgmo_nb.text.tokenizer import FIRST_TOKEN, MASK, adopt_sentencepiece


def spm(folder, pairs, **options):
    lines = (side for pair in pairs for side in pair)
    options = {"vocab_size": 110, "hard_vocab_limit": False, "minloglevel": 2} | options
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_prefix=str(folder / "mine"), **options)
    return folder / "mine.model"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model_type": "bpe", "pad_id": 3, "user_defined_symbols": ["<mask>", "<2de>"]},
        {"byte_fallback": True, "vocab_size": 370, "bos_id": -1},
    ],
)
def test_a_users_sentencepiece_model_cuts_as_it_did(tmp_path, pairs, options):
    theirs = sentencepiece.SentencePieceProcessor(str(path := spm(tmp_path, pairs, **options)))
    ours = adopt_sentencepiece(path)
    for line in [side for pair in pairs[:50] for side in pair]:
        if theirs.unk_id() not in theirs.encode(line):
            assert ours.pieces(ours.encode(line)) == theirs.encode(line, out_type=str)
    odd = "<mask> </s> 猫 <unk>"
    assert ours.decode(ours.encode(odd)) == odd and min(ours.encode(odd)) >= FIRST_TOKEN
    assert ours.pieces([MASK]) == ["<mask>"]


def test_a_run_takes_that_model_and_refuses_other_files(tmp_path, own, pairs):
    changes = [*own, "run.systems=teacher", "teacher.updates=2", "decoding.beam=1"]
    mgmo_nb.run(TINY, tmp_path / "run", changes=[*changes, f"tokenizer.model={spm(tmp_path, pairs)}"])
    assert (
        Translator.load(tmp_path / "run/models/teacher", engine="torch").tokenizer.model
        == adopt_sentencepiece(tmp_path / "mine.model").model
    )
    spm(tmp_path, pairs, split_by_whitespace=False, vocab_size=300)
    for name, message in [("mine.vocab", "not its .vocab"), ("none", "Cannot read"), ("mine.model", "span one")]:
        with pytest.raises(MgmoError, match=message):
            mgmo_nb.run(TINY, tmp_path / "run", changes=[*changes, f"tokenizer.model={tmp_path / name}"])
