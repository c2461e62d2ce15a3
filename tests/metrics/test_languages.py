"""The language decides the scoring, and every reference counts: against sacreBLEU's own command line."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import sacrebleu
from conftest import TINY, mgmo

import mgmo_nb
from mgmo_nb.core.files import write_lines
from mgmo_nb.data import pad
from mgmo_nb.metrics.files import ScoringOptions
from mgmo_nb.metrics.rewards import make_reward
from mgmo_nb.metrics.scores import Scorer, word_counts
from mgmo_nb.report.outputs import sentences_of
from mgmo_nb.runs.request import Request, plan_of
from mgmo_nb.text.tokenizer import Tokenizer

TEXTS = {  # two sentences each of a hypothesis and of two references
    "de": [
        ["Er ging heute früh in die Bibliothek.", "Das Wetter ist heute schön."],
        ["Er ging heute Morgen in die Bibliothek.", "Heute ist das Wetter sehr schön."],
        ["Heute früh ging er zur Bibliothek.", "Das Wetter ist heute herrlich."],
    ],
    "zh": [
        ["他今天早上去了图书馆。", "今天天气很好。"],
        ["他今天上午去了图书馆。", "今天的天气非常好。"],
        ["今天早上他去图书馆了。", "今天天气真好。"],
    ],
    "ja": [
        ["彼は今朝図書館に行きました。", "今日は天気がいいです。"],
        ["彼は今日の午前に図書館へ行きました。", "今日はとても天気がいいです。"],
        ["今朝、彼は図書館に行った。", "今日はいい天気です。"],
    ],
    "ko": [
        ["그는 오늘 아침 도서관에 갔습니다.", "오늘은 날씨가 좋습니다."],
        ["그는 오늘 오전에 도서관에 갔습니다.", "오늘은 날씨가 아주 좋습니다."],
        ["오늘 아침 그는 도서관에 갔다.", "오늘 날씨가 좋네요."],
    ],
}


def saved(folder, language):
    if language in ("ja", "ko"):
        pytest.importorskip("MeCab" if language == "ja" else "mecab_ko", reason=f"needs the extra mgmo_nb[{language}]")
    paths = [folder / name for name in ("hyp", "a", "b")]
    for path, lines in zip(paths, TEXTS[language], strict=True):
        write_lines(path, lines)
    return paths


def sacrebleu_says(hypothesis, references, language, *options):
    command = [Path(sys.executable).with_name("sacrebleu"), *references, "-i", hypothesis, "-l", f"en-{language}"]
    return subprocess.run([*command, "-w", "4", *options], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("language", TEXTS)
def test_scores_and_signatures_are_sacrebleus(tmp_path, language, count):
    hypothesis, *references = saved(tmp_path, language)[: 1 + count]
    flags = [word for path in references for word in ("--ref", path)]
    (ours,) = json.loads(mgmo("score", hypothesis, *flags, "--language", language, "--json"))
    bleu, chrf = json.loads(sacrebleu_says(hypothesis, references, language, "-m", "bleu", "chrf", "--confidence"))
    assert (ours["bleu"], ours["chrf"]) == pytest.approx((bleu["score"], chrf["score"]), abs=1e-4)
    assert (ours["signature"], ours["chrf_signature"]) == (bleu["signature"], chrf["signature"])
    assert f"nrefs:{count}" in ours["ter_signature"] and ours["ter"] < 70
    assert f"{bleu['score']:.2f}" in mgmo("analyse", hypothesis, *flags, "--language", language)


def test_each_sentences_score_is_sacrebleus(tmp_path):
    hypothesis, a, b = saved(tmp_path, "zh")
    lines = mgmo("score", hypothesis, "--ref", a, "--ref", b, "-l", "zh-CN", "--sentences").splitlines()
    for column, metric in enumerate(["bleu", "chrf"], 1):
        theirs = sacrebleu_says(hypothesis, [a, b], "zh", "-m", metric, "--sentence-level", "-b").split()
        assert [line.split("\t")[column] for line in lines[1:]] == [f"{float(score):.2f}" for score in theirs]


@pytest.mark.parametrize("language", ["zh", "ja"])
@pytest.mark.parametrize("named", ["", "tgt"])
def test_text_without_spaces_is_scored_as_such_unnamed(language, named):
    hypotheses, references, *_ = TEXTS[language]
    expected = sacrebleu.BLEU(trg_lang=language).corpus_score(hypotheses, [references]).score
    assert Scorer(references, language=named).score(hypotheses, ter=False)["bleu"] == expected > 0


def test_any_of_sacrebleus_tokenizers_can_be_named(tmp_path):
    hypothesis, reference, _ = saved(tmp_path, "ja")
    (row,) = json.loads(mgmo("score", hypothesis, "--ref", reference, "--tokenize", "char", "--json"))
    assert row["bleu"] == sacrebleu.corpus_bleu(TEXTS["ja"][0], [TEXTS["ja"][1]], tokenize="char").score
    assert "tok:char" in row["signature"]
    assert "Did you mean char?" in mgmo("score", hypothesis, "--ref", reference, "--tokenize", "chars", ok=False)


@pytest.mark.parametrize("language", ["Chinese", "en-zh", "z"])
def test_a_language_that_is_no_code_is_refused(tmp_path, language):
    hypothesis, reference, _ = saved(tmp_path, "zh")
    assert "not a language's code" in mgmo("score", hypothesis, "--ref", reference, "--language", language, ok=False)


def test_a_missing_extra_is_named_before_any_training(monkeypatch, tmp_path):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    changes = {"data.target": "ja", "data.train": [(f"No. {n}", f"{n}番") for n in range(30)]}
    with pytest.raises(mgmo_nb.MgmoError, match=r"sacrebleu\[ja\]"):
        mgmo_nb.run(TINY, tmp_path, changes=changes)
    assert not (tmp_path / "stages").exists()


def test_words_are_the_languages_in_buckets_repeats_and_rewards(tmp_path):
    hypothesis, reference, _ = saved(tmp_path, "zh")
    assert list(sentences_of([hypothesis], [reference], ScoringOptions(language="zh")).ref_words) == [11, 9]
    assert word_counts(["去了了。"], "zh") == {"words": [4], "repeats": [1]}
    tokenizer = Tokenizer.train(TEXTS["zh"][0] * 5, 320)
    hyp, ref = (pad([tokenizer.encode(lines[0])]) for lines in TEXTS["zh"][:2])
    assert make_reward("ter", tokenizer, language="zh")(hyp, ref).item() == pytest.approx(1 - 2 / 11)
    changes = {
        "data.target": "zh",
        "data.train": [(f"No. {n}", f"{n}号") for n in range(30)],
        "mgmo.reward": "ter",
        "run.systems": "mo,best",
    }
    models = plan_of(Request(TINY, tmp_path / "run", changes=changes)).models
    assert [model.stage.inputs["objective"].keywords["language"] for model in models] == ["zh", "zh"]


@pytest.mark.parametrize(
    "language, words, tokenizer",
    [("zh", "红蓝绿猫狗鸟鱼马", "zh"), ("ja", "赤青緑猫犬鳥魚馬", "ja-mecab"), ("th", "กขคงจฉชซ", "char")],
)
def test_a_run_into_a_language_without_spaces_with_two_references(tmp_path, language, words, tokenizer):
    saved(tmp_path, "ja" if language == "ja" else "zh")
    english, numbers = "red blue green cat dog bird fish horse".split(), random.Random(0)
    sentences = [numbers.sample(range(8), 6) for _ in range(220)]
    pairs = [(" ".join(english[n] for n in row), "".join(words[n] for n in row)) for row in sentences]
    first = [target for _, target in pairs[200:]]
    write_lines(tmp_path / "second", second := [line[1:] + line[0] for line in first])
    changes = {"data.target": language, "data.train": pairs[:200], "data.valid": pairs[200:], "data.test": pairs[200:]}
    changes |= {f"data.{split}_references": tmp_path / "second" for split in ("valid", "test")}
    changes |= {"run.systems": "teacher", "teacher.updates": 250, "teacher.validate_every": 250}
    results = mgmo_nb.run(TINY, tmp_path / "run", changes=changes)

    lines = (results.folder / f"hypotheses/valid/teacher.en-{language}.seed1.greedy.txt").read_text().splitlines()
    expected = sacrebleu.BLEU(tokenize=tokenizer).corpus_score(lines, [first, second]).score
    row = results.scores.query("split == 'valid' and decoding == 'greedy'").iloc[0]
    assert row.bleu == pytest.approx(expected, abs=1e-3) and expected > 5 and "nrefs:2" in row.signature
    assert f"validation {expected:.2f}" in results.costs().kept.item() and " " not in "".join(lines)


def test_further_references_must_fit_their_set(own, tmp_path):
    write_lines(tmp_path / "second", ["Eins."])
    for changes, message in [([], "500 lines but .*second has 1"), (own, "needs data.test")]:
        with pytest.raises(mgmo_nb.MgmoError, match=message):
            plan_of(Request(TINY, changes=[*changes, "data.held_out=500", f"data.test_references={tmp_path}/second"]))


@pytest.mark.parametrize("ending", ["tsv", "csv", "jsonl", "xlsx"])
def test_a_table_is_scored_and_translated_by_its_sentences(tmp_path, model, ending):
    hypothesis, reference, _ = saved(tmp_path, "de")
    table = pd.DataFrame({"id": [1, 2], "en": ["The man.", "The child."], "de": TEXTS["de"][1]})
    save = {
        "tsv": lambda path: table.to_csv(path, sep="\t"),
        "csv": table.to_csv,
        "jsonl": lambda path: table.to_json(path, orient="records", lines=True),
        "xlsx": table.to_excel,
    }
    save[ending](path := tmp_path / f"r.{ending}")
    expected = mgmo("score", hypothesis, "--ref", reference)
    assert mgmo("score", hypothesis, "--ref", path, "--language", "de") == expected
    assert mgmo("score", hypothesis, "--ref", path, "--column", "de") == expected
    assert "--column" in mgmo("score", hypothesis, "--ref", path, ok=False)
    assert mgmo("translate", model, "-i", path) == mgmo("translate", model, stdin="The man.\nThe child.\n")
