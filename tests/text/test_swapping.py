"""A swapped sentence is new, differs from a real one in one word, and favours rare words."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from mgmo_nb.text.swapping import swapped


def triples(words):
    edged = ["", *words, ""]
    return set(zip(edged, words, edged[2:], strict=False))


@given(st.lists(st.lists(st.sampled_from(["a", "été", "c", "d-e"]), min_size=1, max_size=4), max_size=12))
def test_one_word_changes_and_it_has_stood_between_those_neighbours(sentences):
    lines = [" ".join(words) for words in sentences]
    new = list(swapped(lines, 2))
    assert len(new) == len(set(new) - set(lines)) <= 2 * len(set(lines)) and new == list(swapped(lines, 2))
    real = set().union(*map(triples, sentences))
    for words in map(str.split, new):
        edged = ["", *words, ""]
        assert any(
            (edged[at], words[at], edged[at + 2]) in real
            for host in sentences
            for at in range(len(words))
            if len(host) == len(words) and host[:at] + host[at + 1 :] == words[:at] + words[at + 1 :]
        )


def test_a_rare_word_gains_on_a_common_one():
    lines = [f"{n}. I saw the {'cat' if n < 400 else 'kettle' if n < 404 else 'dog'} today" for n in range(1300)]
    counts = Counter(line.split()[4] for line in swapped(lines, 1))
    assert counts["kettle"] > 5 * (4 / 400) * counts["cat"] > 0
