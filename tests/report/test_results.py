"""Verdicts, the paper's table, and plots."""

import re

import pandas as pd
import pytest
from conftest import ROOT
from matplotlib.font_manager import fontManager

from mgmo_nb.report.figure import Plot
from mgmo_nb.report.paper_table import PaperTable
from mgmo_nb.report.results import Results


def test_verdicts_and_marks_cover_every_seed():
    two_way = Results(ROOT / "results/multi30k-bt")
    bleu = two_way.scores.query("split == 'test' and decoding == 'beam'").groupby(["direction", "system"]).bleu.mean()
    for row in two_way.verdicts().query("decoding == 'beam'").to_dict("records"):
        difference = bleu[row["direction"], row["system"]] - bleu[row["direction"], row["baseline"]]
        assert float(row["BLEU gain (95 % interval)"].split()[0]) == pytest.approx(difference, abs=0.0051)

    record = Results(ROOT / "results/multi30k")
    theirs = record.table("significance").query("decoding == 'collapsed'").groupby(["system", "baseline"]).p.max()
    for row in record.verdicts().query("decoding == 'collapsed'").to_dict("records"):
        assert row["verdict"] != "not shown" or theirs[row["system"], row["baseline"]] >= 0.01
    cells = PaperTable.of(record, "mo").cells.set_index("system")
    seconds = record.table("stages").query("system == 'mo'").update_seconds.mean()
    assert cells.training["mo"] == f"{seconds / 60:.0f} min"
    marks = cells.BLEU[["teacher", "cmlm", "xe_control", "mo", "mgmo"]]
    assert [re.sub(r"[\d. ±]", "", cell) for cell in marks] == ["†", "‡", "‡", "", ""]


def test_training_time_shows_a_base_model_that_has_no_row():
    own = Results(ROOT / "results/own-multi30k")
    stages = own.table("stages")
    ctc, best = (stages[stages.stage.str.startswith(name)].update_seconds.item() / 60 for name in ("ctc-", "best."))
    assert own.training_time("best") == f"{best:.0f} min (base: {ctc:.0f} min)"
    assert "base" not in Results(ROOT / "results/europarl").training_time("best")  # there `ctc` has its row


def test_names_stay_text_in_both_forms():
    table = PaperTable(
        pd.DataFrame([["a_b", r"\input{x} & $y%", "1", "<b>|[x](y)"]], columns=["test set", *"abc"]), "#1"
    )
    assert r"a\_b & \textbackslash{}input\{x\} \& \$y\% & 1" in table.latex() and r"\caption{\#1}" in table.latex()
    assert r"| \<b\>\|[x\](y) |" in table.markdown()


def test_letters_that_no_font_has_get_one_plain_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(fontManager, "get_font_names", list)
    plot = Plot(2, 1)
    plot.subplots().set_title("系统")
    with pytest.warns(UserWarning) as caught:
        plot.savefig(tmp_path / "plot.png")
    assert len(caught) == 1 and "Noto Sans CJK" in str(caught[0].message)
