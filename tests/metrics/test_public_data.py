"""Real corpora and published scores. These skip without MGMO_DATA_DIR."""

import json

import pytest
from conftest import mgmo

from mgmo_nb.metrics.scores import Scorer, corpus_bleu
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.text.corpus import open_corpus
from mgmo_nb.text.lines import read_lines


def test_multi30k_is_whole(data_dir):
    corpus = open_corpus(load_recipe("multi30k").data, data_dir)
    assert (corpus.size, len(corpus.valid), len(corpus.test)) == (29_000, 1014, 1000)


def test_wmt22s_published_scores(data_dir):
    stem = data_dir / "wmt22-en-de-systems" / "generaltest2022.en-de"
    (row,) = json.loads(mgmo("score", f"{stem}.hyp.Online-A.de", "--ref", f"{stem}.ref.A.de", "--json"))
    assert (round(row["bleu"], 4), round(row["chrf"], 4)) == (36.5253, 63.8553)
    assert "tok:13a" in row["signature"] and 0 < row["ter"] < 100 and "Online-A" in row["system"]


def test_romanian_is_folded_as_in_the_literature(data_dir):
    folder = data_dir / "wmt16-en-ro-systems"
    at, mgmo_, reference = (list(read_lines(folder / f"{name}.ro")) for name in ("at", "mgmo", "reference"))
    assert round(corpus_bleu(mgmo_, reference), 2) == 15.55
    gain, p = Scorer(reference, lowercase=True, fold_romanian=True).compare(at, mgmo_)
    assert gain == pytest.approx(32.87 - 32.28, abs=0.01) and p < 0.05
