"""New test sets, longer training, several corpora, a tokenizer of one's own: each redoes only what it reaches."""

import json
import re
import shlex
from collections import Counter
from pathlib import Path

import pytest
import sacrebleu
import sentencepiece
import torch
from conftest import ROOT, TINY, mgmo, trained, weights, write_corpus
from forked import Command

import mgmo_nb
from mgmo_nb import MgmoError, Translator
from mgmo_nb.core.files import write_lines
from mgmo_nb.nat_model import CMLMLoss
from mgmo_nb.runs.request import Request
from mgmo_nb.text.corpus import open_corpus
from mgmo_nb.text.data_settings import DataSettings
from mgmo_nb.text.grammar import toy_corpus
from mgmo_nb.text.own_tokenizer import adopt_sentencepiece
from mgmo_nb.text.tokenizer import FIRST_TOKEN, MASK
from mgmo_nb.training.trainer import Stepper

OTHERS = toy_corpus()["test"]


def names(stages):
    return sorted(stage.rpartition("-")[0] for stage in stages)


def test_evaluation_data_reaches_only_what_it_affects(tmp_path):
    alone = write_corpus(tmp_path / "alone", OTHERS[:30])

    def keys(test, *more):
        changes = [f"data.test={write_corpus(tmp_path / 'test', test)}", "data.train_pairs=50", *more]
        changes += [f"data.mono_source={alone}.en", f"data.mono_target={alone}.de"]
        changes += ["run.systems=teacher,mgmo,self_trained,bilingual,e2e_crt"]
        return {stage.key for stage in Request.of(TINY, changes=changes).plan().stages(["valid"])}

    before = keys(OTHERS[100:105])
    assert keys(OTHERS[200:209]) == before == keys(OTHERS[100:105], f"data.more_tests=a={tmp_path / 'test'}")
    reached = {name for name in names(keys(OTHERS[25:35]) - before) if not name.startswith("valid.")}
    assert reached == {"monolingual", "distill_mono", "join", "self_trained.seed1", "lm.en", "lm.de", "e2e_crt.seed1"}
    assert (
        keys(OTHERS[25:35])
        == keys(OTHERS[25:40])
        == keys(OTHERS[100:105], f"data.more_tests=a={write_corpus(tmp_path / 'a', OTHERS[25:30])}")
    )


def test_further_test_sets_are_scored_and_nothing_is_trained(folder, finished, own, tmp_path):
    law = write_corpus(tmp_path / "law", OTHERS[:9])
    results = mgmo_nb.run(
        TINY, folder, changes={"data.train": own[0].partition("=")[2], "data.more_tests": {"law": law}}
    )
    assert trained(folder) == trained(finished.folder) and results.test_sets == ["test", "law"]
    lines = Translator.load(folder / "models/mgmo").translate([source for source, _ in OTHERS[:9]], raw=True)
    expected = sacrebleu.corpus_bleu(lines, [[target for _, target in OTHERS[:9]]]).score
    bleu = results.scores.query("split == 'law' and decoding == 'collapsed'").set_index("system").bleu
    assert bleu["mgmo"] == pytest.approx(expected, abs=1e-3)
    assert results.on("law").gain("mgmo", "cmlm", "collapsed").mean == pytest.approx(expected - bleu["cmlm"], abs=1e-3)
    assert "Scores on the law set" in (folder / "report.html").read_text()


@pytest.mark.parametrize("value", ["corpus/law", "test=a", "a=x, A=y", "../a=x", "a="])
def test_a_further_test_set_needs_a_name_of_its_own(value):
    with pytest.raises(MgmoError, match="more_tests cannot be"):
        DataSettings(more_tests=value)


@pytest.fixture
def first_weights(monkeypatch):
    """The embeddings with which each training begins."""
    seen, start = [], Stepper.__init__

    def noted(self, objective, *arguments):
        seen.append(objective.model.embedding.weight.detach().clone())
        start(self, objective, *arguments)

    monkeypatch.setattr(Stepper, "__init__", noted)
    return seen


def test_a_finished_model_is_trained_on_from_its_weights(folder, finished, own, first_weights):
    changes = [*own, "run.systems=cmlm"]
    mgmo_nb.run(TINY, folder, changes=[*changes, "cmlm.more_updates=4"])
    once = Translator.load(folder / "models/cmlm").model.embedding.weight
    results = mgmo_nb.run(TINY, folder, changes=[*changes, "cmlm.more_updates=4, 3"])
    start = Translator.load(finished.folder / "models/cmlm").model.embedding.weight
    assert len(first_weights) == 2 and torch.equal(first_weights[0], start) and torch.equal(first_weights[1], once)
    assert results.costs().updates.tolist() == [300, 4, 3] and results.table("curves")["update"].max() == 307


def test_a_pretrained_teacher_learns_another_domain(tmp_path, first_weights):
    pairs = [(f"Le chat dort {n} fois.", f"The moggy naps {n} times.") for n in range(60)]
    changes = {"data.source": "fr", "data.target": "en", "data.train": pairs, "run.systems": "teacher"}
    changes |= {"run.teacher_model": "europarl-fr-en-teacher", "teacher.more_updates": 25, "teacher.tokens": 100}
    results = mgmo_nb.run("own", tmp_path, changes=changes | {"decoding.beam": 1})
    shipped = Translator.load("europarl-fr-en-teacher")
    assert torch.equal(*first_weights, shipped.model.embedding.weight)
    before, after = results.table("curves").query("figure == 'validation'").value
    assert after > before + 30


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus("c/a", OTHERS[:40]), write_corpus("c/b", OTHERS[40:60]), write_corpus("held", OTHERS[60:65])
    for name, rows in [("a", OTHERS[:40]), ("b", OTHERS[40:60])]:
        write_lines(Path(f"{name}.tsv"), map("\t".join, rows))
    return lambda **data: open_corpus(
        DataSettings(source="en", target="de", **{"valid": "held", "test": "held"} | data)
    )


@pytest.mark.parametrize(
    "train", ["c/a, c/b", "c/a,c/b,", "c/*", "a.tsv,b.tsv", "*.tsv", "c/a.en,c/a.de, b.tsv", "c/a*, c/b.en, c/b.de"]
)
def test_several_corpora_are_read_in_turn(opened, train):
    assert list(opened(train=train).train()) == OTHERS[:60]


def test_weights_repeat_or_thin_a_corpus_and_leak_nothing(opened):
    assert Counter(opened(train="c/*", weights="0.5, 3").train()) == Counter(OTHERS[:40:2] + 3 * OTHERS[40:60])
    corpus = opened(train="c/a, c/b", weights="2 3", valid="", test="")
    held_out = corpus.valid + corpus.test
    expected = Counter(pair for pair in 2 * OTHERS[:40] + 3 * OTHERS[40:60] if pair not in held_out)
    assert len(held_out) == 11 and Counter(corpus.train()) == expected


@pytest.mark.parametrize(
    "data, message",
    [
        ({"train": "c/a, c/b", "weights": "1"}, "1 weight.* c/a, c/b"),
        ({"train": "c/a", "weights": "0"}, "above 0"),
        ({"train": "c/a, c/missing"}, "Found neither c/missing.en"),
        ({"train": "h*"}, "Found neither half.de"),
        ({"corpus": "toy", "weights": "2"}, "data.train names"),
    ],
)
def test_bad_lists_of_corpora_are_refused(opened, data, message):
    Path("half.en").write_text("One.\n")
    with pytest.raises(MgmoError, match=message):
        opened(**data)


def spm(folder, pairs, **options):
    lines = (side for pair in pairs for side in pair)
    options = {"vocab_size": 110, "hard_vocab_limit": False, "minloglevel": 2} | options
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_prefix=str(folder / "mine"), **options)
    return folder / "mine.model"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model_type": "bpe", "pad_id": 3, "user_defined_symbols": ["<mask>", "<2de>"]},
        {"byte_fallback": True, "vocab_size": 370, "bos_id": -1},
    ],
)
def test_a_users_sentencepiece_model_cuts_as_it_did(tmp_path, pairs, options):
    theirs = sentencepiece.SentencePieceProcessor(str(path := spm(tmp_path, pairs, **options)))
    ours = adopt_sentencepiece(path)
    for line in [side for pair in pairs[:50] for side in pair]:
        if theirs.unk_id() not in theirs.encode(line):
            assert ours.pieces(ours.encode(line)) == theirs.encode(line, out_type=str)
    odd = "<mask> </s> 猫 <unk>"
    assert ours.decode(ours.encode(odd)) == odd and min(ours.encode(odd)) >= FIRST_TOKEN
    assert ours.pieces([MASK]) == ["<mask>"]


def test_a_run_takes_that_model_and_refuses_other_files(tmp_path, own, pairs):
    changes = [*own, "run.systems=teacher", "teacher.updates=2", "decoding.beam=1"]
    mgmo_nb.run(TINY, tmp_path / "run", changes=[*changes, f"tokenizer.model={spm(tmp_path, pairs)}"])
    assert (
        Translator.load(tmp_path / "run/models/teacher").tokenizer.model
        == adopt_sentencepiece(tmp_path / "mine.model").model
    )
    spm(tmp_path, pairs, split_by_whitespace=False, vocab_size=300)
    for name, message in [("mine.vocab", "not its .vocab"), ("none", "Cannot read"), ("mine.model", "span one")]:
        with pytest.raises(MgmoError, match=message):
            mgmo_nb.run(TINY, tmp_path / "run", changes=[*changes, f"tokenizer.model={tmp_path / name}"])


def test_a_users_system_stays_until_it_is_forgotten(folder, own, tmp_path):
    first = mgmo_nb.run(TINY, folder, changes=own, objectives={"mine": CMLMLoss}).scores
    before, stages = weights(folder)["mine"], trained(folder)
    arguments = ["run", TINY, "--run-dir", folder, "--set", *own]
    mgmo(*arguments)
    assert not (folder / "earlier/2").exists()  # the same results
    mgmo("run", folder / "recipe.ini", "--run-dir", folder, "--set", "decoding.length_candidates=5")

    law = f"data.more_tests=law={write_corpus(tmp_path / 'law', OTHERS[:9])}"
    scores = mgmo_nb.run(TINY, folder, changes=[*own, "run.systems=cmlm", law]).scores.query("system == 'mine'")
    assert scores.query("split != 'law'").bleu.tolist() == first.query("system == 'mine'").bleu.tolist()
    assert len(scores) == 6 and weights(folder)["mine"] == before and trained(folder) == stages

    assert "Did you mean mine?" in mgmo(*arguments, "--forget", "mien", ok=False)
    mgmo(*arguments, "--forget", "mine")
    assert "mine" not in weights(folder)


SMALL = ["model.width=16", "model.encoder_layers=1", "model.decoder_layers=1", "tokenizer.vocab_size=500"]
SMALL += ["teacher.epochs=2", "teacher.tokens=300", "cmlm.epochs=1", "finetune.updates=2", "xe_control.updates=2"]
SMALL += ["decoding.beam=1", "distill.beam=1", "run.ter=false", "mgmo.samples=4"]


def test_the_guide_goes_from_files_to_a_table_and_trains_nothing_twice(tmp_path, monkeypatch):
    pytest.importorskip("tensorboard", reason="needs the extra mgmo_nb[tensorboard]")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MGMO_RUNS_DIR", raising=False)
    for n, name in enumerate(["dev", "test", "law", "talks"]):
        write_corpus(f"corpus/{name}", OTHERS[6 * n : 6 * n + 6])
    write_corpus("corpus/news", OTHERS[100:200])
    cells = json.loads((ROOT / "nbs/guides/thesis.ipynb").read_text())["cells"]
    (_, recipe), *blocks = re.findall(r"```(\w+)\n(.*?)```", "".join("".join(x["source"]) for x in cells), re.DOTALL)
    Path("thesis.ini").write_text(recipe)
    text = "".join(block for _, block in blocks).replace("\\\n", "").replace("3h45m", "0.001").replace("=4000", "=3")
    lines = text.splitlines()
    lines[2:2] = [lines[2]] * 2  # it stops after the text is prepared, after it is augmented, and within the teacher

    updates, statuses = [], []
    for _, verb, *arguments in map(shlex.split, lines):
        small = [word for change in SMALL for word in ("--set", change)] * (verb == "run")
        status, out, err = (command := Command(verb, *arguments, *small)).wait()
        assert status in (0, 75), err
        statuses.append(status)
        updates.append(0 if "--dry-run" in arguments else command.updates)

    assert statuses.count(75) == 3 and updates[4] == 1 and updates[7:10] == [3 + 3 * 2, 0, 0]
    records = [json.loads(path.read_text()) for path in Path("runs").glob("*/stages/*/done.json")]
    assert sum(updates) == sum(record.get("updates", 0) for record in records)
    models = [path.read_bytes() for path in Path("runs").glob("*/stages/[!l]*/*/model.safetensors")]
    assert len(set(models)) == len(models) == 2 * 6 + 3
    assert out.startswith("\\begin{table}") and out.count(r" & xe\_control & 2 & ") == 2 and "law, de-en" in out
