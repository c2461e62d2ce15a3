"""Several corpora, their weights, and further test sets."""

from collections import Counter
from pathlib import Path

import pytest
from conftest import write_corpus
from hypothesis import given, settings
from hypothesis import strategies as st

from mgmo_nb import MgmoError
from mgmo_nb.core.files import write_lines
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.text.corpus import open_corpus
from mgmo_nb.text.data_settings import DataSettings
from mgmo_nb.text.grammar import toy_corpus
from mgmo_nb.text.lines import normalize


def test_the_captions_hold_no_sentence_of_the_pairs(data_dir):
    corpus = open_corpus(load_recipe("multi30k-best").data, data_dir)
    paired = {normalize(side) for pair in corpus.train() for side in pair}
    captions = {language: list(read()) for language, read in corpus.monolingual.items()}
    assert {language: len(set(lines) - paired) for language, lines in captions.items()} == {"de": 141450, "en": 115555}
    assert all(len(set(lines) - paired) == len(lines) for lines in captions.values())


OTHERS = toy_corpus()["test"]


@pytest.mark.parametrize("value", ["corpus/law", "test=a", "a=x, A=y", "../a=x", "a="])
def test_a_further_test_set_needs_a_name_of_its_own(value):
    with pytest.raises(MgmoError, match="more_tests cannot be"):
        DataSettings(more_tests=value)


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus("c/a", OTHERS[:40]), write_corpus("c/b", OTHERS[40:60]), write_corpus("held", OTHERS[60:65])
    for name, rows in [("a", OTHERS[:40]), ("b", OTHERS[40:60])]:
        write_lines(Path(f"{name}.tsv"), map("\t".join, rows))
    return lambda **data: open_corpus(
        DataSettings(source="en", target="de", **{"valid": "held", "test": "held"} | data)
    )


@pytest.mark.parametrize(
    "train", ["c/a, c/b", "c/a,c/b,", "c/*", "a.tsv,b.tsv", "*.tsv", "c/a.en,c/a.de, b.tsv", "c/a*, c/b.en, c/b.de"]
)
def test_several_corpora_are_read_in_turn(opened, train):
    assert list(opened(train=train).train()) == OTHERS[:60]


def test_weights_repeat_or_thin_a_corpus_and_leak_nothing(opened):
    assert Counter(opened(train="c/*", weights="0.5, 3").train()) == Counter(OTHERS[:40:2] + 3 * OTHERS[40:60])
    corpus = opened(train="c/a, c/b", weights="2 3", valid="", test="")
    held_out = corpus.valid + corpus.test
    expected = Counter(pair for pair in 2 * OTHERS[:40] + 3 * OTHERS[40:60] if pair not in held_out)
    assert len(held_out) == 11 and Counter(corpus.train()) == expected


@pytest.mark.parametrize(
    "data, message",
    [
        ({"train": "c/a, c/b", "weights": "1"}, "1 weight.* c/a, c/b"),
        ({"train": "c/a", "weights": "0"}, "above 0"),
        ({"train": "c/a, c/missing"}, "Found neither c/missing.en"),
        ({"train": "h*"}, "Found neither half.de"),
        ({"corpus": "toy", "weights": "2"}, "data.train names"),
    ],
)
def test_bad_lists_of_corpora_are_refused(opened, data, message):
    Path("half.en").write_text("One.\n")
    with pytest.raises(MgmoError, match=message):
        opened(**data)


def split_up(folder, pairs, source="en", target="de"):
    corpus = open_corpus(DataSettings(source=source, target=target, train=str(write_corpus(folder / "c", pairs))))
    return list(corpus.train()), corpus.valid, corpus.test


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 300)), min_size=40, max_size=200, unique=True))
def test_no_held_out_source_is_trained_on_however_pairs_repeat(tmp_path_factory, numbers):
    pairs = [(f"No. {x}", f"Nr. {y}") for x, y in [*numbers, *((n, n) for n in range(400, 410))]] * 2
    train, valid, test = ({x for x, _ in own} for own in split_up(tmp_path_factory.mktemp("split"), pairs))
    assert test and valid and not (train & test or train & valid or valid & test)


def test_a_sentences_split_follows_from_its_text(tmp_path, pairs):
    train, _, test = split_up(tmp_path, pairs)
    for others in (pairs[1:], pairs[::-1], pairs[:-30]):
        assert not set(split_up(tmp_path, others)[2]) & set(train)
    assert [(y, x) for x, y in split_up(tmp_path, pairs, "de", "en")[2]] == test
