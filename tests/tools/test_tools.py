"""What builds the site and the handout."""

import regex
from conftest import ROOT

from tools.handout import write_handout
from tools.patterns import for_javascript


def test_the_handout_has_the_exercises_without_their_solutions(tmp_path):
    texts = [path.read_text() for path in write_handout(ROOT / "nbs", tmp_path / "handout")]
    assert len(texts) == 5 and all("@exercise" in text and ".solution(" not in text for text in texts)


def test_a_possessive_repeat_becomes_a_lookahead_and_a_group_gets_a_name():
    source, _ = for_javascript(regex.compile(r"(?P<price>\d++)([€$])\1", regex.VERSION1))
    assert source == r"(?<price>(?:(?=(?<a14>[\p{Nd}]+))\k<a14>))(?<g1>[[\u{20ac}\u{24}]])\k<g1>"
