"""Runs on what users bring: text from Python, distilled targets, a model; and the manual's page about it."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT, TINY, extending, mgmo, trained, weights, write_corpus

import mgmo_nb
from mgmo_nb import MgmoError
from mgmo_nb.core.files import write_lines
from mgmo_nb.runs.request import Request, cache_of, plan_of
from mgmo_nb.text.store import TokenStore
from mgmo_nb.text.tokenizer import Tokenizer


def kinds(stages):
    return sorted(re.split(r"[.-]", stage)[0] for stage in stages)


@pytest.mark.parametrize(
    "given",
    [
        iter,
        lambda pairs: ([f"{en}", f"{de}"] for en, de in pairs),
        lambda pairs: [{"translation": {"de": de, "en": en}} for en, de in pairs],
        lambda pairs: pd.DataFrame(pairs, columns=["en", "de"])[["de", "en"]],
        lambda pairs: pd.DataFrame(pairs).to_numpy(),
    ],
    ids=["iterator", "lists", "mappings", "frame", "array"],
)
def test_any_iterable_is_the_same_corpus_as_the_files(pairs, own, tmp_path, given):
    request = Request(TINY, tmp_path, changes={"data.train": given(pairs), "data.encoding": "latin-1"})
    assert plan_of(request).corpus.fingerprint == plan_of(Request(TINY, changes=own)).corpus.fingerprint


def test_a_run_on_an_iterable_can_be_moved_and_run_again(folder, finished, pairs, tmp_path):
    assert mgmo_nb.run(TINY, folder, changes={"data.train": iter(pairs)}).scores.equals(finished.scores)
    moved = shutil.move(folder, tmp_path / "moved")
    assert mgmo_nb.run(moved / "recipe.ini", moved).scores.equals(finished.scores)


def test_monolingual_text_may_be_an_iterable(own, tmp_path):
    changes = {"data.mono_source": iter(["One\nline.", None, "Two."]), "data.mono_target": [{"text": "Eins."}]}
    alone = plan_of(Request(TINY, tmp_path, changes=changes)).corpus.monolingual
    assert (list(alone["en"]()), list(alone["de"]())) == (["One line.", "", "Two."], ["Eins."])


@pytest.mark.parametrize(
    "given, message",
    [
        (["ab", "cd"], "entry 1: expected en and de"),
        ([("a", "b"), ("a", "b", "c")], "entry 2: expected en and de"),
        ([(b"a", b"b")], "found bytes"),
        ({"en": ["a"], "de": ["b"]}, "a mapping"),
        (iter([]), "used up"),
    ],
)
def test_an_iterable_of_other_things_is_refused(tmp_path, given, message):
    with pytest.raises(MgmoError, match=message):
        mgmo_nb.run(TINY, tmp_path, changes={"data.train": given})
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_given_targets_reach_training_only_and_need_no_teacher(finished, own, pairs, tmp_path):
    write_lines(tmp_path / "distilled.de", (f"Ja, {de}" for _, de in pairs))
    changes = [*own, f"data.distilled={tmp_path / 'distilled.de'}", "run.systems=cmlm"]
    folder = mgmo_nb.run(TINY, tmp_path / "run", changes=changes, scale=0.02).folder
    assert kinds(trained(folder)) == ["cmlm"]
    assert (folder / "test.de").read_text() == (finished.folder / "test.de").read_text()
    tokenizer, store = Tokenizer.load(folder / "models/cmlm"), TokenStore(next(folder.glob("stages/distill-*")))
    taught = {tuple(tokenizer.decode(side.tolist()) for side in store[n]) for n in range(len(store))}
    assert len(store) == 560 and taught <= {(en, f"Ja, {de}") for en, de in pairs}

    write_lines(tmp_path / "distilled.de", (de for _, de in pairs[1:]))
    with pytest.raises(MgmoError, match="data.train has 600 lines but .*distilled.de has 599"):
        mgmo_nb.run(TINY, folder, changes=changes)


def test_a_given_model_is_fine_tuned_and_nothing_else_is_trained(finished, pairs, tmp_path):
    base, before = finished.folder / "models/cmlm", weights(finished.folder)
    changes = {"data.train": pairs[:200], "run.base_model": base, "run.systems": "teacher,cmlm,mgmo"}
    results = mgmo_nb.run(TINY, tmp_path, changes=changes | {"cleaning.max_tokens": 4096})
    assert list(results.costs().updates) == [0, 12] and kinds(trained(tmp_path)) == ["cmlm", "mgmo"]
    assert weights(tmp_path)["cmlm"] == before["cmlm"] != weights(tmp_path)["mgmo"]
    assert Tokenizer.load(tmp_path / "models/mgmo").model == Tokenizer.load(base).model
    assert weights(finished.folder) == before

    other = plan_of(Request(TINY, tmp_path, changes=changes | {"run.base_model": base.with_name("mo")}))
    assert not cache_of(Request(TINY, tmp_path), [other]).finished(other.cmlm)


@pytest.mark.parametrize(
    "system, changes, message",
    [
        ("teacher", [], "word by word"),
        ("cmlm", ["data.source=de", "data.target=en"], "translates en-de, not de-en"),
        ("cmlm", ["run.systems=bilingual"], "leave run.base_model unset"),
        ("cmlm", ["run.systems=teacher"], "no teacher is trained"),
        ("missing", [], "not a model folder"),
    ],
)
def test_a_given_model_that_does_not_fit_is_refused(finished, own, tmp_path, system, changes, message):
    with pytest.raises(MgmoError, match=message):
        mgmo_nb.run(TINY, tmp_path, changes=[*own, *changes, f"run.base_model={finished.folder / 'models' / system}"])
    assert not list(tmp_path.iterdir())


SMALL = {"model.width": 16, "model.encoder_layers": 1, "model.decoder_layers": 1, "tokenizer.vocab_size": 500}
SMALL |= {f"{stage}.updates": 2 for stage in ("teacher", "cmlm", "bigrams", "finetune", "language_model")}
SMALL |= {f"{stage}.tokens": 300 for stage in ("teacher", "cmlm", "bigrams")} | {"run.tune_length": False}


def test_the_manual_takes_a_user_from_files_to_a_translator(pairs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MGMO_RUNS_DIR", raising=False)
    news = pairs[:30]
    write_lines(Path("corpus/news.tsv"), (f"{n}\t{en}\t{de}" for n, (en, de) in enumerate(news)))
    write_lines(Path("corpus/distilled.en"), (en for en, _ in news))
    for prefix, text in [("corpus/news", news), ("corpus/more", pairs[30:60]), ("input", news), ("reference", news)]:
        write_corpus(prefix, text)
    cells = json.loads((ROOT / "nbs/guides/own_data.ipynb").read_text())["cells"]
    blocks = re.findall(r"```(\w+)\n(.*?)```", "".join("".join(cell["source"]) for cell in cells), re.DOTALL)

    def small(recipe):
        """A file of the recipe's name, so that the run folder keeps its own."""
        return extending(recipe, tmp_path / f"{recipe}.ini", SMALL)

    run = mgmo_nb.run
    monkeypatch.setattr(mgmo_nb, "run", lambda recipe, *rest, **named: run(small(recipe), *rest, **named))
    for language, block in blocks:
        if language == "python":
            exec(block, {})
            continue
        for program, *arguments in map(shlex.split, block.replace("\\\n", "").splitlines()):
            assert program == "mgmo"
            if arguments[0] == "run":
                arguments[1] = small(arguments[1])
            mgmo(*arguments)

    assert len(Path("output.en").read_text().splitlines()) == 30 and capsys.readouterr().out.startswith("[")
    assert len(list(Path("runs").glob("*/report.html"))) == 7
    assert weights(Path("runs/table")) == weights(Path("runs/own"))
    assert weights(Path("runs/tuned"))["ctc"] == weights(Path("runs/own"))["best"]
