"""`mgmo score` on small files."""

import json
import os
import subprocess
import sys
import unicodedata

import pytest
import sacrebleu
from conftest import mgmo

from mgmo_nb import MgmoError
from mgmo_nb.metrics.files import ScoringOptions, score_files
from mgmo_nb.metrics.scores import Scorer, corpus_bleu


@pytest.fixture
def files(tmp_path):
    texts = {
        "ref": "Ştiinţa e în țară azi.\nDa, așa este acum.\n",
        "hyp": "stiinta e in tara azi.\nda, asa este acum.",
        "short": "Da.\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    return [tmp_path / name for name in texts]


def test_folding_and_a_system_against_itself(files):
    ref, hyp, _ = files
    first, second = json.loads(mgmo("score", hyp, hyp, "--ref", ref, "--lowercase", "--fold-romanian", "--json"))
    assert (round(first["bleu"]), first["chrf"], first["ter"]) == (100, 100, 0) and "case:lc" in first["signature"]
    assert (second["gain"], second["p"]) == (0, 1)
    assert json.loads(mgmo("score", hyp, "--ref", ref, "--json"))[0]["bleu"] < 50


def test_decomposed_accents_get_a_warning(files):
    ref, hyp, _ = files
    hyp.write_text(unicodedata.normalize("NFD", ref.read_text(encoding="utf-8")), encoding="utf-8")
    with pytest.warns(UserWarning, match="hyp spells some accents"):
        assert score_files([hyp], [ref], ScoringOptions())[0]["bleu"] < 100


def test_unequal_files_are_refused(files):
    ref, _, short = files
    assert "has 1 lines but" in mgmo("score", short, "--ref", ref, ok=False)


@pytest.mark.parametrize("references", [["a b", "c d", "e f"], [["a b", "c d"]], [["a b"], ["c d"]], "ab"])
def test_references_of_another_length_or_nesting_are_refused(references):
    with pytest.raises(MgmoError, match="references"):
        corpus_bleu(["a b", "c d"], references)


def test_a_text_without_line_breaks_is_refused_before_it_is_scored(files):
    ref, hyp, _ = files
    hyp.write_text("Da.\n" + "da " * 1001)
    assert "hyp, line 2: over 1,000 words" in mgmo("score", hyp, "--ref", ref, ok=False)


@pytest.mark.parametrize("poor", ["", "xyz"])
def test_a_few_lines_of_which_some_score_nothing_still_get_intervals(poor):
    references, hypotheses = ["a b c d e", "f g h i j"], ["a b c d e", poor]
    row = Scorer(references).score(hypotheses)
    assert row["chrf"] == sacrebleu.corpus_chrf(hypotheses, [references]).score and row["chrf_ci"] == 50


def test_hypotheses_may_come_from_a_pipe(files):
    ref, hyp, _ = files
    piped, named = (json.loads(mgmo("score", x, "--ref", ref, "--json", stdin=hyp.read_text()))[0] for x in ("-", hyp))
    assert piped == named | {"system": "-"}
    assert "one file only" in mgmo("score", "-", "--ref", "-", ok=False)


@pytest.mark.parametrize("twice", [["--language", "de", "-l", "zh"], ["--encoding=utf-8", "--encoding=latin-1"]])
def test_an_option_given_twice_is_refused(files, twice):
    assert "is given twice" in mgmo("score", files[1], "--ref", files[0], *twice, ok=False)


def test_ter_is_left_out_where_it_would_take_minutes(files):
    ref, hyp, _ = files
    for path, step in [(ref, 1), (hyp, 7)]:
        path.write_text(" ".join(str(n * step % 50) for n in range(1000)))
    with pytest.warns(UserWarning, match="TER is left out: line 1 has over 200 words"):
        (row,) = score_files([hyp], [ref], ScoringOptions())
    assert row["ter"] is None and row["chrf"] > 0 and "left out" in mgmo("score", hyp, "--ref", ref)


def test_shifted_hypotheses_get_a_warning_that_names_the_line(files, pairs):
    ref, hyp, _ = files
    lines = [de for _, de in pairs[:30]]
    ref.write_text("\n".join(lines))
    hyp.write_text("\n".join([*lines[:11], *lines[12:], "Ende."]))
    with pytest.warns(UserWarning, match="out of step from line 12, which is like line 13"):
        ScoringOptions().read([hyp], [ref])


def test_a_real_system_gets_that_warning_only_when_it_is_shifted(data_dir, tmp_path, recwarn):
    hyp, ref = sorted((data_dir / "wmt22-en-de-systems").glob("*.de"))
    (lines,), _ = ScoringOptions(fold_romanian=True).read([hyp], [ref])
    assert not recwarn.list
    (tmp_path / "shifted").write_text("\n".join([*lines[:999], "Neu.", *lines[999:-1]]))
    with pytest.warns(UserWarning, match="out of step from line 100[01]"):
        ScoringOptions(fold_romanian=True).read([tmp_path / "shifted"], [ref])


def test_tables_are_utf_8_in_any_locale(tmp_path):
    (text := tmp_path / "é.txt").write_text("Un café, s'il vous plaît.\n")
    command = [sys.executable, "-c", "from mgmo_nb.cli import main; main()", "score", text, "--ref", text]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert "100.00 ± 0.00" in done.stdout.decode()
