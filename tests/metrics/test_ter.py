"""Our faster TER counts exactly the edits that sacreBLEU's does."""

from hypothesis import example, given
from hypothesis import strategies as st
from sacrebleu.metrics import TER

from mgmo_nb.metrics.ter import FastTER

LINES = st.lists(st.sampled_from("abcdefghij"), max_size=20).map(" ".join)
WORDS = [f"w{n}" for n in range(90)]


@given(LINES, st.lists(LINES, min_size=1, max_size=2))
@example(" ".join(WORDS[:60]), [" ".join([*WORDS[60:], *WORDS[:30], "x", *WORDS[30:36]])])  # beyond sacreBLEU's beam
@example(" ".join(WORDS[:3]), [" ".join(WORDS[::-1])])
@example(" ".join([*WORDS[40:70], "a", "b", *WORDS[:35]]), [" ".join([*WORDS[:35], "b", "a", *WORDS[70:] * 2])])
def test_the_edits_are_sacrebleus(hypothesis, references):
    ours, theirs = (metric.sentence_score(hypothesis, references) for metric in (FastTER(), TER()))
    assert (ours.num_edits, ours.ref_length) == (theirs.num_edits, theirs.ref_length)
