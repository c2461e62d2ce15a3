"""What builds the site and the handout."""

from conftest import ROOT

from tools.handout import write_handout


def test_the_handout_has_the_exercises_without_their_solutions(tmp_path):
    texts = [path.read_text() for path in write_handout(ROOT / "nbs", tmp_path / "handout")]
    assert len(texts) == 5 and all("check(1, ...)" in text and "check.verify(" not in text for text in texts)
