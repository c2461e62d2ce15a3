"""Reading many pairs at once, padding them and grouping them, each against its plainest form."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mgmo_nb.data import pad
from mgmo_nb.stages.training import target_tokens
from mgmo_nb.text.store import TokenStore, group_by_length

sentences = st.lists(st.integers(1, 70_000), max_size=6)


def as_lists(pairs):
    return [[side.tolist() for side in pair] for pair in pairs]


@given(st.lists(st.lists(sentences, min_size=2, max_size=2), min_size=1, max_size=12), st.integers(0, 6))
def test_a_store_gives_back_what_was_written(tmp_path_factory, pairs, most):
    TokenStore.write(folder := tmp_path_factory.mktemp("store"), pairs)
    store = TokenStore(folder)
    assert as_lists(store) == pairs and as_lists([store[-1]]) == pairs[-1:]
    assert target_tokens(store).tolist() == sorted({token for _, target in pairs for token in target})
    short = [pair for pair in pairs if max(map(len, pair)) <= most]
    assert as_lists(store.up_to(5).up_to(most)) == [pair for pair in short if max(map(len, pair)) <= 5]
    assert as_lists(store.up_to(most).take(np.arange(len(short))[::-1])) == short[::-1]


def test_a_store_is_read_across_its_blocks(tmp_path):
    TokenStore.write(tmp_path, pairs := [[[n], [n, n]] for n in range(9000)])
    assert as_lists(TokenStore(tmp_path)) == pairs and as_lists(TokenStore(tmp_path).sample(5000)) == pairs[::2]


@given(st.lists(sentences, max_size=5))
def test_padding_fills_each_row_on_the_right(rows):
    longest = max(map(len, rows), default=0)
    assert pad(rows).tolist() == [row + [0] * (longest - len(row)) for row in rows]


@given(st.lists(st.integers(1, 12), max_size=40), st.integers(1, 30))
def test_each_group_takes_rows_until_the_next_would_not_fit(lengths, tokens):
    expected = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not expected or (len(expected[-1]) + 1) * lengths[row] > tokens:
            expected.append([])
        expected[-1].append(row)
    groups = group_by_length(np.array(lengths, dtype=int), np.arange(len(lengths)), tokens)
    assert [group.tolist() for group in groups] == expected
