"""`mgmo score` on small files."""

import json
import unicodedata

import pytest
from conftest import mgmo

from mgmo_nb.metrics.files import score_files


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
        assert score_files([hyp], ref, False, False, "utf-8")[0]["bleu"] < 100


def test_unequal_files_are_refused(files):
    ref, _, short = files
    assert "has 1 lines but" in mgmo("score", short, "--ref", ref, ok=False)
