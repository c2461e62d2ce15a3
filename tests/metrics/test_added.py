"""A metric of the user's own."""

import pytest
from conftest import TINY, mgmo, trained

import mgmo_nb
from mgmo_nb import MgmoError
from mgmo_nb.metrics import scores as metrics
from mgmo_nb.report.results import Results

PLUGIN = """
import mgmo_nb
mgmo_nb.add_metric("growth", lambda sources, hypotheses, references: len("".join(hypotheses)) / len("".join(sources)))
"""


def test_an_added_metric_is_a_column_everywhere(folder, finished, own, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    source, ref, lines = folder / "test.en", folder / "test.de", folder / "hypotheses/test/mo.en-de.seed1.collapsed.txt"
    expected = len(lines.read_text().replace("\n", "")) / len(source.read_text().replace("\n", ""))
    for verb, subject, *more in [("score", lines), ("evaluate", folder / "models/mo", "--raw")]:
        assert f"{expected:.4g}" in mgmo(verb, subject, "--source", source, "--ref", ref, "--plugin", plugin, *more)
    assert "growth" in mgmo("run", TINY, "--run-dir", folder, "--set", *own, "--plugin", plugin)
    row = Results(folder).scores.query("system == 'mo' and split == 'test' and decoding == 'collapsed'")
    assert row.growth.item() == pytest.approx(expected, abs=1e-4) and trained(folder) == trained(finished.folder)
    assert "| growth " in mgmo("report", folder, "--table", "markdown")


def test_a_bad_metric_is_refused():
    for name, score in [("bleu", len), ("My Metric", len), ("mine", 3)]:
        with pytest.raises(MgmoError):
            mgmo_nb.add_metric(name, score)
    with pytest.raises(MgmoError, match="One finite number"):
        metrics.measure("mine", lambda *sides: [0.5], ["a"], ["b"], ["c"])
