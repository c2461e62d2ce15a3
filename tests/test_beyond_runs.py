"""Whole runs with the systems from beyond the papers, and with a user's own objective."""

import re
import shutil
import warnings
from functools import partial

import pandas as pd
import pytest
from conftest import ROOT, TINY, mgmo, trained, weights

import mgmo_nb
from mgmo_nb import MgmoError
from mgmo_nb.inference.ctranslate import has_ctranslate2
from mgmo_nb.nat_model import CMLMLoss
from mgmo_nb.notebook.examples import examples_of
from mgmo_nb.objectives.ctc_mo import CTCMO
from mgmo_nb.objectives.objective import Objective
from mgmo_nb.report.analyses import main_table
from mgmo_nb.report.page import write_report
from mgmo_nb.report.results import Results
from mgmo_nb.report.speed import plot_latency
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.text.corpus import open_corpus
from mgmo_nb.text.lines import normalize
from mgmo_nb.text.prepared import PreparedData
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
def beyond(changes, tmp_path_factory):
    return mgmo_nb.run(TINY, tmp_path_factory.mktemp("beyond"), changes=changes)


def test_each_system_is_scored_reported_and_translates_as_it_was_scored(beyond):
    assert list(beyond.decodings) == SYSTEMS and len(set(weights(beyond.folder).values())) == len(SYSTEMS)
    report, shown = (beyond.folder / "report.html").read_text(), examples_of(beyond).side_by_side("The dog.").markup
    assert all(f">{system}<" in report and f">{system}<" in shown for system in SYSTEMS) and "nan<" not in report
    written = (beyond.folder / "hypotheses/test/best.en-de.seed1.collapsed.txt").read_text()
    assert mgmo("translate", beyond.folder / "models/best", "--raw", "-i", beyond.folder / "test.en") == written
    assert beyond.scores.query("system == 'ctc'").chrf.min() > 15


def test_a_ctc_model_reads_no_option_of_the_cmlm_and_warns_of_none(beyond):
    translator, sources = mgmo_nb.Translator.load(beyond.folder / "models/best"), ["The dog.", "The man found it."]
    with warnings.catch_warnings(action="error"):
        assert translator.translate(sources, passes=4, length_candidates=1) == translator.translate(sources)


def test_the_report_names_each_rival_that_had_less_time(beyond, tmp_path):
    results = Results(shutil.copytree(beyond.folder, tmp_path / "run"))
    stages = results.table("stages")
    for seconds, expected in [(95, []), (40, [("ctc_control", "40%", "best", "xe_control")])]:
        stages["update_seconds"] = stages.system.map({"ctc_control": seconds}).fillna(100)
        stages.to_csv(results.folder / "stages.csv", index=False)
        write_report(results)
        page = re.sub("<.*?>", "", (results.folder / "report.html").read_text())
        assert re.findall(r"(\w+) had (\d+%) of the time that (\w+) had.\s.* raise (\w+).updates", page) == expected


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


def test_a_section_follows_another_until_it_says_otherwise():
    recipe = load_recipe(TINY, ["xe_control.updates=40", "xe_control.label_smoothing=0", "oaxe.updates=10"], scale=0.5)
    assert (recipe.glat.updates, recipe.oaxe.updates, recipe.glat.label_smoothing) == (20, 5, 0)


def test_the_captions_hold_no_sentence_of_the_pairs(data_dir):
    corpus = open_corpus(load_recipe("multi30k-best").data, data_dir)
    paired = {normalize(side) for pair in corpus.train() for side in pair}
    captions = {language: list(read()) for language, read in corpus.monolingual.items()}
    assert {language: len(set(lines) - paired) for language, lines in captions.items()} == {"de": 141450, "en": 115555}
    assert all(len(set(lines) - paired) == len(lines) for lines in captions.values())


def from_masks(model, smoothing=0.1):
    return CMLMLoss(model, smoothing, hide_all=True)


def test_an_own_objective_is_trained_like_a_built_in_one_and_again_only_when_it_changes(folder, own):
    changes = [*own, "run.systems=xe_control", "finetune.learning_rate=0.01", "finetune.validate_every=80"]
    run, before = partial(mgmo_nb.run, TINY, folder, changes=changes), trained(folder)
    assert list(run(objectives={"mine": from_masks}).decodings) == ["xe_control", "mine"]
    assert weights(folder)["mine"] == weights(folder)["xe_control"]
    run(objectives={"mine": from_masks})
    assert len(trained(folder) - before) == 1
    run(objectives={"mine": partial(from_masks, smoothing=0.3)})
    assert len(trained(folder) - before) == 2 and weights(folder)["mine"] != weights(folder)["xe_control"]


def test_an_own_objective_can_fine_tune_the_ctc_model(beyond, changes, own, tmp_path):
    mine = {"mine": partial(CTCMO, settings=load_recipe(TINY).mgmo)}
    folder = shutil.copytree(beyond.folder, tmp_path / "run")
    mgmo_nb.run(TINY, folder, changes=[*changes, "run.systems=best", "run.own_base=ctc"], objectives=mine)
    given = [*own, f"run.base_model={beyond.folder / 'models/ctc'}", "run.systems=best"]
    mgmo_nb.run(TINY, tmp_path / "given", changes=given, objectives=mine)
    assert all(weights(run)["mine"] == weights(run)["best"] for run in (folder, tmp_path / "given"))


@pytest.mark.parametrize(
    "objectives, jobs, expected",
    [
        ({"../mine": from_masks}, 1, "cannot name a system"),
        ({"mgmo": from_masks}, 1, "cannot name a system"),
        ([from_masks], 1, "the name of its system"),
        ({"mine": Objective()}, 1, "pass the objective's class"),
        ({"mine": from_masks}, 2, "Leave out jobs"),
        ({"mine": lambda model: Objective()}, 1, "keeps the model"),
    ],
)
def test_a_wrong_objective_is_refused(folder, own, objectives, jobs, expected):
    with pytest.raises(MgmoError, match=expected):
        mgmo_nb.run(TINY, folder, changes=own, objectives=objectives, jobs=jobs)
