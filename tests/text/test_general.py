"""The mixed corpus holds none of the text that it is scored on, and has one typography."""

import re

from mgmo_nb.text.general import general_corpus


def test_the_general_corpus_is_clean_and_keeps_its_held_out_sets_apart(data_dir):
    corpus = general_corpus("fr", data_dir)
    *public, everyday = corpus.parts
    assert [len(pairs) for pairs in corpus.held_out.values()] == [1500, 3003, 12681]
    scored = {english for pairs in corpus.held_out.values() for _, english in pairs}
    assert not scored & {english for part in public for _, english in part}
    assert not any(re.search(r" , |(^| )l' |[ ']uvre\b", side) for pair in public[1] for side in pair)
    assert sum("Tom" in english for _, english in public[0]) < len(public[0]) / 50
    assert ("Le jardinier taille la haie.", "The gardener is trimming the hedge.") in everyday
    assert ("bonjour", "hello") in everyday and len(corpus.monolingual["en"]) > 70_000
