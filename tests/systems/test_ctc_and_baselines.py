"""Whole runs with CTC, GLAT, OaXE and monolingual text."""

import shutil
import warnings

import pandas as pd
import pytest
from conftest import ROOT, TINY, mgmo, weights, with_reports

import mgmo_nb
from mgmo_nb import MgmoError
from mgmo_nb.export.ctranslate import has_ctranslate2
from mgmo_nb.notebook.examples import examples_of
from mgmo_nb.report.analyses import main_table
from mgmo_nb.report.page import write_report
from mgmo_nb.report.paper_table import PaperTable
from mgmo_nb.report.results import Results
from mgmo_nb.report.speed import plot_latency
from mgmo_nb.stages.preparation import PreparedData
from mgmo_nb.text.store import TokenStore

SYSTEMS = ["teacher", "self_trained", "glat", "oaxe", "ctc", "ctc_control", "best"]


@pytest.fixture(scope="module")
def changes(own, pairs, tmp_path_factory):
    texts = tmp_path_factory.mktemp("alone")
    for side, name in enumerate(["en", "de"]):
        (texts / name).write_text("".join(f"{pair[side][:-1]}!\n" for pair in pairs[: 30 + 20 * side]), "utf-8")
    return [
        *own,
        *f"data.mono_source={texts / 'en'} data.mono_target={texts / 'de'} run.systems={','.join(SYSTEMS)}".split(),
        *"reverse.enabled=true reverse.updates=100 reverse.tokens=300 distill.monolingual=true".split(),
        *"teacher.updates=150 cmlm.updates=20 ctc.from_teacher=true ctc.optimizer=muon".split(),
    ]


@pytest.fixture(scope="module")
@with_reports()
def beyond(changes, tmp_path_factory):
    return mgmo_nb.run(TINY, tmp_path_factory.mktemp("beyond"), changes=changes)


def test_each_system_is_scored_reported_and_translates_as_it_was_scored(beyond):
    assert list(beyond.decodings) == SYSTEMS and len(set(weights(beyond.folder).values())) == len(SYSTEMS)
    report, shown = (beyond.folder / "report.html").read_text(), examples_of(beyond).side_by_side("The dog.").markup
    assert all(f">{system}<" in report and f">{system}<" in shown for system in SYSTEMS) and "nan<" not in report
    written = (beyond.folder / "hypotheses/test/best.en-de.seed1.collapsed.txt").read_text()
    assert (
        mgmo("translate", beyond.folder / "models/best", "--raw", "--engine", "torch", "-i", beyond.folder / "test.en")
        == written
    )
    assert beyond.scores.query("system == 'ctc'").chrf.min() > 15


def test_a_ctc_model_reads_no_option_of_the_cmlm_and_warns_of_none(beyond):
    translator, sources = mgmo_nb.Translator.load(beyond.folder / "models/best"), ["The dog.", "The man found it."]
    with warnings.catch_warnings(action="error"):
        assert translator.translate(sources, passes=4, length_candidates=1) == translator.translate(sources)


@pytest.mark.parametrize(("seconds", "expected"), [(95, "ctc_control"), (11, "ctc_control, with 11% of the time")])
def test_each_table_says_if_a_control_had_less_time(beyond, tmp_path, seconds, expected):
    folder = shutil.copytree(beyond.folder, tmp_path / "run")
    stages = beyond.table("stages")
    stages["update_seconds"] = stages.system.map({"ctc_control": seconds}).fillna(100)
    stages.to_csv(folder / "stages.csv", index=False)
    write_report(results := Results(folder))
    table = PaperTable.of(results)
    assert table.cells.set_index("system").against["best"] == expected
    assert expected.replace("_", r"\_").replace("%", r"\%") in table.latex()
    assert f">{expected}<" in (folder / "report.html").read_text()


def test_the_papers_figures_stand_only_beside_its_systems(beyond):
    assert not main_table(Results(ROOT / "results/multi30k-best")).table.filter(like="paper").size
    assert (
        main_table(Results(ROOT / "results/multi30k")).table.set_index("system").loc["mgmo", "paper: En–De"] == "26.4"
    )
    assert "Granularity" not in (beyond.folder / "report.html").read_text()


def test_made_pairs_have_the_lone_text_on_its_own_side(beyond):
    stages = beyond.folder / "stages"
    data = PreparedData(next(stages.glob("data-*")))
    for stage, language, side in [("back_translate", "de", 1), ("distill_mono", "en", 0), ("distill_back", "de", 0)]:
        made, alone = TokenStore(next(stages.glob(f"{stage}-*"))), data.monolingual(language)
        if stage == "distill_back":
            alone = TokenStore(next(stages.glob("back_translate-*")))
        assert [pair[side].tolist() for pair in made] == [row[0].tolist() for row in alone]
    real, en, de = len(TokenStore(data.folder)), *(len(data.monolingual(name)) for name in ("en", "de"))
    assert sorted(len(TokenStore(folder)) - 2 * real for folder in stages.glob("join-*")) == [de, en + de, en + de]
    assert (next(stages.glob("reverse-*")) / "de-en").is_dir()


def test_a_student_may_see_the_translated_sources_several_times(finished, own, pairs, tmp_path):
    (tmp_path / "en").write_text(f"{pairs[0][0][:-1]}!\n", "utf-8")
    changes = [*own, f"data.mono_source={tmp_path / 'en'}", f"run.teacher_model={finished.folder / 'models/teacher'}"]
    changes += ["run.systems=ctc", "distill.monolingual=true", "distill.forward_copies=3"]
    mgmo_nb.run(TINY, tmp_path / "run", changes=changes, scale=0.1)
    ((alone, _),), joined = (TokenStore(*tmp_path.glob(f"run/stages/{name}-*")) for name in ("distill_mono", "join"))
    assert [source.tolist() for source, _ in joined].count(alone.tolist()) == 3


def test_a_ctc_folder_can_be_the_base_model(beyond, own, tmp_path):
    changes = [*own, f"run.base_model={beyond.folder / 'models/ctc'}"]
    with pytest.raises(MgmoError, match="is a ctc model.*run.systems=ctc,best"):
        mgmo_nb.run(TINY, tmp_path, changes=changes)
    mgmo_nb.run(TINY, tmp_path, changes=[*changes, "run.systems=ctc,best", "finetune.human_targets=true"])
    assert weights(tmp_path)["ctc"] == weights(beyond.folder)["ctc"] != weights(tmp_path)["best"]


def test_latency_is_measured_with_the_bleu_that_the_run_scored(beyond, changes, finished, tmp_path):
    asked = [word for change in [*changes, "run.systems=teacher,ctc,best"] for word in ("--set", change)]
    command = ["bench", "latency", TINY, "--run-dir", beyond.folder, *asked, "--rounds", 2]
    assert "direction and test set" in mgmo(*command, "--set", "data.held_out=9", "--beside", finished.folder, ok=False)
    mgmo(*command, "--record", tmp_path / "latency.csv")
    table = pd.read_csv(tmp_path / "latency.csv")
    scored = beyond.scores.query("split == 'test'").set_index(["system", "decoding"]).bleu
    scored = scored[[("best", "collapsed"), ("ctc", "collapsed"), ("teacher", "greedy"), ("teacher", "beam")]]
    measured = table.set_index(["system", "way"]).bleu
    ways = [("best", "one pass"), ("ctc", "one pass"), ("teacher", "greedy"), ("teacher", "beam 5")]
    assert list(measured.index[:4]) == ways and list(measured[:4]) == pytest.approx(list(scored), abs=0.01)
    if has_ctranslate2():
        assert measured["teacher", "CTranslate2, greedy"] == measured["teacher", "greedy"]
    assert len(plot_latency(table).axes[0].lines) == 3 + has_ctranslate2()


@pytest.mark.parametrize("change, side", [("reverse.enabled=true", "target"), ("distill.monolingual=true", "source")])
def test_missing_monolingual_text_is_named(change, side, tmp_path):
    with pytest.raises(MgmoError, match=f"{change.partition('=')[0]} needs .* data.mono_{side}"):
        mgmo_nb.run(TINY, tmp_path, changes=[change])
