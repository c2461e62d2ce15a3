"""`mgmo evaluate`, against `translate` and `score`."""

import json

import pytest
import sacrebleu
from conftest import ROOT, mgmo
from sacrebleu.significance import PairedTest

from mgmo_nb import Translator
from mgmo_nb.core.files import write_lines


def test_evaluate_is_translate_and_score(finished, model, tmp_path):
    source, ref = finished.folder / "test.en", finished.folder / "test.de"
    rows = json.loads(mgmo("evaluate", model, finished.folder, "--source", source, "--ref", ref, "--json", "--raw"))
    systems = ["mgmo", *finished.decodings]
    assert [row["system"] for row in rows] == [str(finished.folder / "models" / name) for name in systems]
    files = [finished.folder / f"hypotheses/test/{x}.en-de.seed1.{finished.decodings[x]}.txt" for x in systems]
    scored = json.loads(mgmo("score", *files, "--ref", ref, "--json"))
    assert [row | {"system": ""} for row in rows] == [row | {"system": ""} for row in scored]

    lines = [(n, path.read_text().splitlines()) for n, path in enumerate(files[:3])]
    test = PairedTest(lines, {"": sacrebleu.CHRF()}, [ref.read_text().splitlines()], test_type="bs", n_samples=1000)
    first, _, cmlm = test()[1]["chrF2"]
    assert (rows[2]["chrf_gain"], rows[2]["chrf_p"]) == pytest.approx((cmlm.score - first.score, cmlm.p_value))
    run = finished.table("significance").query("system == 'mgmo' and baseline == 'cmlm' and decoding == 'collapsed'")
    assert run.chrf_p.item() == pytest.approx(cmlm.p_value, abs=1e-4)


def test_evaluate_scores_exactly_what_translate_writes(tmp_path):
    name = "europarl-fr-en-best"
    write_lines(source := tmp_path / "in.fr", ["L’Union compte 11 pays. Le débat est clos."])
    write_lines(ref := tmp_path / "ref.en", [mgmo("translate", name, "-i", source).strip()])
    default, raw = (
        json.loads(mgmo("evaluate", name, "--source", source, "--ref", ref, "--json", *flags))[0]["chrf"]
        for flags in ([], ["--raw"])
    )
    assert default == 100 > raw


def test_evaluate_reads_both_sides_from_one_table_and_refuses_what_does_not_fit(model, pairs, tmp_path):
    write_lines(table := tmp_path / "t.tsv", ["de\ten", *(f"{de}\t{en}" for en, de in pairs[:5])])
    lines = Translator.load(model).translate([en for en, _ in pairs[:5]])
    expected = sacrebleu.corpus_bleu(lines, [[de for _, de in pairs[:5]]]).score
    assert f"{expected:.2f} ±" in mgmo("evaluate", model, "--source", table, "--ref", table)
    write_lines(short := tmp_path / "short.en", ["One."])
    for arguments, message in [
        ([model, "--source", short], "has 1 lines but the reference has 5"),
        ([model, "europarl-fr-en-best", "--source", table], "Name models of one direction"),
        ([ROOT / "results/toy", "--source", table], "holds no model"),
        ([model, "--source", table, "--source", table], "given twice"),
    ]:
        assert message in mgmo("evaluate", *arguments, "--ref", table, ok=False)
