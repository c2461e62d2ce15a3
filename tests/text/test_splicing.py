from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from mgmo_nb.text.augmentation import spliced
from mgmo_nb.text.store import TokenStore

SOURCES = st.lists(st.lists(st.integers(5, 9), min_size=1, max_size=6).map(tuple), min_size=1, max_size=6)


@given(SOURCES, st.integers(1, 30))
def test_each_new_source_joins_two_at_a_shared_token(tmp_path_factory, sources, count):
    TokenStore.write(folder := tmp_path_factory.mktemp("store"), [(source, [5]) for source in sources])
    new = [tuple(ids.tolist()) for ids in spliced(TokenStore(folder), count, max_tokens=7)]
    places = [(source, n) for source in sources for n in range(len(source))]
    every = {one[:i] + other[j:] for one, i in places for other, j in places if one[i] == other[j]}
    assert set(new) <= {ids for ids in every if len(ids) <= 7} - set(sources)
    assert len(set(new)) == len(new) <= count
    assert {x for ids in new for x in pairwise(ids)} <= {x for ids in sources for x in pairwise(ids)}
