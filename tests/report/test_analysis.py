"""The analyses, against sacreBLEU, literal forms, and full-size systems that nobody here trained."""

import shlex
import shutil
from itertools import groupby

import numpy as np
import pandas as pd
import pytest
import sacrebleu
import torch
from conftest import ROOT, mgmo
from hypothesis import given
from hypothesis import strategies as st

from mgmo_nb import MgmoError
from mgmo_nb.analysis import bleu_by_length, segment_lengths
from mgmo_nb.metrics.files import ScoringOptions
from mgmo_nb.notebook.menus import Menus, systems_of
from mgmo_nb.notebook.widgets import Explorer
from mgmo_nb.report import analyses
from mgmo_nb.report.claims import claims
from mgmo_nb.report.outputs import overview, sentences_of
from mgmo_nb.report.page import write_report
from mgmo_nb.report.results import Results
from mgmo_nb.report.sweeps import Sweep

WMT = ["at", "nat", "cmlm", "mgmo", "ctc", "dat"]


@given(st.lists(st.lists(st.booleans(), min_size=7, max_size=7), min_size=1, max_size=5))
def test_segments_are_the_runs_of_each_row(rows):
    literal = [len(list(run)) for row in rows for visible, run in groupby(row) if visible]
    assert segment_lengths(torch.tensor(rows)).tolist() == literal


def test_full_size_systems_give_the_published_figures_and_our_record(data_dir):
    folder, record = data_dir / "wmt16-en-ro-systems", ROOT / "results/wmt16-en-ro-systems"
    sentences = sentences_of(
        [folder / f"{name}.ro" for name in WMT], [folder / "reference.ro"], ScoringOptions(True, True)
    )
    totals, buckets = overview(sentences), bleu_by_length(sentences)
    assert totals.bleu.round(2).tolist() == [32.87, 30.08, 30.53, 32.28, 32.18, 32.18]
    assert totals.repeats.round(2).tolist() == [0.03, 1.94, 1.32, 0, 0.05, 0]
    mgmo_, nat = (buckets[buckets.system == name] for name in ("mgmo", "nat"))
    assert mgmo_.sentences.tolist() == [308, 684, 534, 304, 123, 31, 13]
    assert mgmo_.bleu.round(1).tolist() == [28.9, 32.3, 31.7, 33.1, 32.8, 31.7, 26.8]
    assert nat.bleu.round(1).tolist() == [27.6, 30.6, 30.4, 30.5, 29.7, 26.1, 21.5]
    assert ((buckets.low < buckets.bleu) & (buckets.bleu < buckets.high)).all()
    for name, table in [("overview", totals), ("by_length", buckets)]:
        pd.testing.assert_frame_equal(pd.read_csv(record / f"{name}.csv"), table, atol=1e-3, check_dtype=False)


@pytest.mark.parametrize("width", [1, 7, 10])
def test_a_buckets_bleu_is_sacrebleus_of_its_lines(tmp_path, width):
    rng = np.random.default_rng(0)
    references = [
        " ".join(rng.choice(list("abcdef"), length)) for length in rng.choice([0, 6, 7, 10, 59, 60, 63, 90], 40)
    ]
    outputs = [line.replace("a b", "x") for line in references]
    for name, lines in [("ref", references), ("hyp", outputs)]:
        (tmp_path / name).write_text("\n".join(lines) + "\n")
    table = bleu_by_length(sentences_of([tmp_path / "hyp"], [tmp_path / "ref"], ScoringOptions()), width)
    assert table.sentences.sum() == 40
    for row in table.itertuples():
        first, _, last = row.bucket.lstrip("<≥").partition("–")
        low, high = {"<": (0, int(first) - 1), "≥": (int(first), 99)}.get(
            row.bucket[0], (int(first), int(last or first))
        )
        pairs = [(h, r) for h, r in zip(outputs, references, strict=True) if low <= len(r.split()) <= high]
        assert row.sentences == len(pairs) and np.isnan(row.low) == (len(pairs) < 5)
        assert row.bleu == pytest.approx(sacrebleu.corpus_bleu([h for h, _ in pairs], [[r for _, r in pairs]]).score)


def test_analyse_takes_files_as_they_are_saved_and_keeps_names_as_text(tmp_path):
    text = "the the cat sat on the mat\n\nein größerer Hund lief im Park\n"
    (tmp_path / "ref").write_text(text)
    (tmp_path / "=$x^$.txt").write_text(text)
    (tmp_path / "_b.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    arguments = ["analyse", tmp_path / "=$x^$.txt", tmp_path / "_b.txt", "--ref", tmp_path / "ref", "--out", tmp_path]
    assert "=$x^$" in mgmo(*arguments)
    table = pd.read_csv(tmp_path / "overview.csv")
    assert table.to_numpy().tolist() == [[name, 100, 1, round(100 / 13, 4)] for name in ("./=$x^$", "_b")]
    assert (tmp_path / "by_length.pdf").read_bytes().startswith(b"%PDF")
    assert "--overwrite" in mgmo(*arguments, ok=False)
    assert sentences_of([tmp_path / "ref"] * 2, [tmp_path / "ref"], ScoringOptions()).system.nunique() == 2


def test_the_confidence_table_is_the_literal_one():
    record = Results(ROOT / "results/multi30k")
    rows = pd.read_csv(record.folder / "sentences/cmlm.de-en.seed1.csv.xz").query("decoding == 'plain'")
    shown = analyses.confidence(record).table.set_index("system").loc["cmlm"]
    assert shown["NCM of its output"] == f"{-rows.log_prob.sum() / rows.tokens.sum():.2f}"
    assert shown["NCM of the references"] == f"{-rows.ref_log_prob.sum() / rows.ref_tokens.sum():.2f}"
    assert shown["repeats"] == f"{100 * rows.repeats.sum() / rows.words.sum():.2f} %"


def test_verdicts_follow_the_record(tmp_path):
    def verdicts():
        return claims(Results(folder)).table.set_index("claim").verdict

    folder = shutil.copytree(ROOT / "results/multi30k", tmp_path / "record")
    following = ["MgMO beats the CMLM", "MgMO is more confident", "MgMO repeats itself less"]
    before = verdicts()
    assert set(before[following]) == {"holds"}
    without_glancing = claims(Results(ROOT / "results/toy")).table.set_index("claim").verdict
    assert before["MgMO beats glancing"] != without_glancing["MgMO beats glancing"] == "not run"
    ours, theirs = sorted(folder.glob("sentences/mgmo.*")), folder / "sentences/cmlm.de-en.seed1.csv.xz"
    swapped = {**dict.fromkeys(ours, theirs.read_bytes()), theirs: ours[0].read_bytes()}
    for path, content in swapped.items():
        path.write_bytes(content)
    (folder / "sweep.csv").unlink()
    after = verdicts()
    assert set(after[following]) == {"contradicted"} and after["More samples help"] == "not run"


def test_the_report_says_which_command_makes_a_sweep_and_then_draws_it(finished, tmp_path):
    folder = shutil.copytree(finished.folder, tmp_path / "moved & renamed")
    assert ".publishing" not in (folder / "report.html").read_text()
    (line,) = [line for line in mgmo("report", folder).splitlines() if "mgmo.samples" in line]
    names = ["by_length", "confidence", "granularity", "scores", "training"]
    assert sorted(path.name for path in (folder / "figures").iterdir()) == [
        f"{n}.{e}" for n in names for e in ("pdf", "png")
    ]

    mgmo(*shlex.split(line.partition("This does it: mgmo ")[2].replace("5,10,20,40,60", "8,4")), "--jobs", 1)
    assert len(list(folder.glob("stages/cmlm-*"))) == 1  # the run's own base
    assert len(write_report(Results(folder))["sweep.mgmo.samples"].plot.axes) == 2  # BLEU and its cost
    assert "Each mgmo had 12 updates. 2 seeds, 1 base model" in (folder / "report.html").read_text()
    assert "holds no finished run" in mgmo("report", tmp_path, ok=False)


def test_a_users_run_takes_over_the_menus_that_suit_it(finished, monkeypatch):
    monkeypatch.setenv("MGMO_RUNS_DIR", str(finished.folder.parent))
    menus = Menus(ROOT / "results")
    runs, two_way, models = menus.runs(only=["europarl"]), menus.runs(two_way=True), menus.models()
    lengths = Explorer(analyses.by_length, results=runs, systems=systems_of(runs))
    assert "europarl" in lengths.view.value
    first = two_way.widget.label
    for name in [finished.folder.name, f' "{finished.folder}" ']:
        menus.open(name)
        assert runs.widget.value.folder == models.widget.value.folder == finished.folder
        assert f"{finished.folder.name}, en-de" in lengths.view.value and two_way.widget.label == first
    assert menus.runs(swept="mgmo.gamma").widget.value.folder == finished.folder  # a menu that is made later
    offered = menus.runs(swept="mgmo.samples").prepared.values()
    assert offered and not any(analyses.sweep_result(run, "mgmo.samples").command for run in offered)
    with pytest.raises(MgmoError, match="holds no finished run"):
        menus.open("nowhere")


def test_all_systems_are_those_of_each_run():
    runs = Menus(ROOT / "results").runs(only=["europarl", "multi30k-best"])
    figure = analyses.by_length(runs.prepared["multi30k-best"], systems=systems_of(runs).prepared["all"])
    assert [line.get_label() for line in figure.plot.axes[0].lines] == list(runs.prepared["multi30k-best"].decodings)


def test_one_comparison_has_one_interval():
    sweep = Sweep.of(Results(ROOT / "results/multi30k"), "mgmo.gamma")
    there, back = sweep.gain("8", "1", "mgmo"), sweep.gain("1", "8", "mgmo")
    assert there == (-back.mean, -back.high, -back.low)
