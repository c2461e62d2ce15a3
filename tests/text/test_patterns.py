"""Sentences from patterns are whole, and their French agrees with what people wrote in Tatoeba."""

import re
from collections import Counter

import pytest

from mgmo_nb.text.downloads import tatoeba_pairs
from mgmo_nb.text.patterns import Vocabulary, pattern_pairs, read_entries

GAP = re.compile(r"<(\w+)")


@pytest.fixture(scope="module")
def pairs():
    return pattern_pairs("en")


def test_both_sides_of_an_entry_have_the_same_gaps_each_once():
    for name in ("patterns.txt", "vocabulary.txt"):
        for source in ("fr", "en"):
            for entries in read_entries(name, source).values():
                for french, english in entries:
                    assert sorted(set(GAP.findall(french))) == sorted(GAP.findall(english)), french


def test_no_mark_of_a_pattern_is_left_and_each_source_has_one_translation(pairs):
    assert not [side for pair in pairs for side in pair if re.search(r"[<>{}/*|]|  ", side)]
    assert len({english for _, english in pairs}) == len(pairs) > 30_000


def test_every_single_word_stands_in_a_sentence(pairs):
    text = " ".join(english for _, english in pairs).lower()
    stems = [english.lower().rstrip("ey") for _, english in Vocabulary("en").single_words()]
    assert not [stem for stem in stems if stem not in text]


def articles(sentences):
    return Counter(re.findall(r"\b(un|une|ce|cet|cette) ([\w-]+)", "\n".join(sentences).lower()))


def test_articles_are_those_that_people_use(pairs, data_dir):
    theirs = articles(french for french, _ in tatoeba_pairs("train", "fr", "en", data_dir)())
    others = {"un": ["une"], "une": ["un"], "ce": ["cet", "cette"], "cet": ["ce", "cette"], "cette": ["ce", "cet"]}
    ours = articles(french for french, _ in pairs)
    wrong = [
        f"{article} {noun}"
        for article, noun in ours
        if not theirs[article, noun] and any(theirs[other, noun] >= 2 for other in others[article])
    ]
    assert sum(map(theirs.__contains__, ours)) > 500
    assert wrong == ["cette poste"]  # a post office; Tatoeba has only "ce poste", which is a job
