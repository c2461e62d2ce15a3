"""`evaluate`, n-best lists, added metrics, pooled runs and the paper's table."""

import json
import math
import re
import shutil

import pandas as pd
import pytest
import sacrebleu
import torch
from conftest import ROOT, TINY, mgmo, trained
from sacrebleu.significance import PairedTest

import mgmo_nb
from mgmo_nb import MgmoError, Translator
from mgmo_nb.core.files import write_lines
from mgmo_nb.metrics import added
from mgmo_nb.report.paper_table import PaperTable
from mgmo_nb.report.results import Results
from mgmo_nb.text.tokenizer import BOS, EOS

FRENCH = ["Nous devons protéger l'environnement.", "", "Je vous remercie de votre attention, chers collègues."]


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
        ([model, "--source", short], "has 1 lines but the references have 5"),
        ([model, "europarl-fr-en-best", "--source", table], "Name one kind"),
        ([ROOT / "results/toy", "--source", table], "holds no model"),
        ([model, "--source", table, "--source", table], "given twice"),
    ]:
        assert message in mgmo("evaluate", *arguments, "--ref", table, ok=False)


@pytest.mark.parametrize("system", ["teacher", "mgmo", "best"])
def test_an_nbest_list_is_sorted_and_holds_the_translation(system):
    translator = Translator.load(f"europarl-fr-en-{system}")
    lists = translator.nbest(FRENCH, 5)
    assert lists[1] == []
    for source, own in zip(FRENCH[::2], lists[::2], strict=True):
        texts, scores = zip(*own, strict=True)
        assert 2 <= len(set(texts)) == len(texts) <= 5 and list(scores) == sorted(scores, reverse=True)
        assert translator.translate([source], raw=True)[0] in texts[: 5 if system == "best" else 1]
        assert [text for text, _ in translator.nbest([source], 5)[0]] == list(texts)


def test_a_teachers_score_is_the_mean_log_probability_with_the_end():
    teacher = Translator.load("europarl-fr-en-teacher")
    text, score = teacher.nbest(FRENCH[:1], 3)[0][0]
    source, target = map(teacher.tokenizer.encode, [FRENCH[0], text])
    with torch.no_grad():
        encoded, cache = teacher.model.encode(torch.tensor([source])), {}
        steps = enumerate(zip([BOS, *target], [*target, EOS], strict=True))
        literal = [teacher.model.step(torch.tensor([x]), t, encoded, cache)[0, y].item() for t, (x, y) in steps]
    assert [score, *teacher.score(FRENCH[:1], [text])] == pytest.approx([sum(literal) / len(literal)] * 2, abs=1e-4)
    for sides in ([FRENCH[:1], [text]], [[source], [target]]):
        assert teacher.log_likelihoods(*sides) == pytest.approx([sum(literal[:-1])], abs=1e-3)
    assert math.isnan(teacher.score([""], ["A."])[0]) and not len(teacher.score([], []))
    for call, message in [
        (lambda: teacher.log_likelihoods("Bonjour.", "Hello."), "not one string"),
        (lambda: teacher.score(FRENCH, ["A."]), "1 translations for 3 sources"),
        (lambda: teacher.score([None], ["A."]), "NoneType, not text"),
        (lambda: teacher.nbest(FRENCH, 0), "from 1 to 100"),
        (lambda: teacher.nbest(["a", "mot " * 300]), "Line 2 has over"),
    ]:
        with pytest.raises(MgmoError, match=message):
            call()


def test_the_command_gives_lists_and_scores_in_one_form(tmp_path):
    name, stdin = "europarl-fr-en-teacher", "\n".join(FRENCH)
    rows = [line.split(" ||| ") for line in mgmo("translate", name, "--nbest", 2, stdin=stdin).splitlines()]
    assert [number for number, _, _ in rows] == ["0", "0", "1", "2", "2"]
    write_lines(given := tmp_path / "given.en", [rows[n][1] for n in (0, 2, 3)])
    scored = [
        line.split(" ||| ") for line in mgmo("translate", name, "--score-reference", given, stdin=stdin).splitlines()
    ]
    assert [float(row[2]) for row in scored] == pytest.approx(
        [float(rows[n][2]) for n in (0, 2, 3)], abs=2e-4, nan_ok=True
    )
    assert "has 1 lines but" in mgmo("translate", name, "--score-reference", given, stdin="Un.", ok=False)
    assert "goes alone" in mgmo("translate", name, "--nbest", 2, "--protect", ok=False)
    assert "input too" in mgmo("translate", name, "--score-reference", given, "-o", given, ok=False)


PLUGIN = """
import mgmo_nb
mgmo_nb.add_metric("growth", lambda sources, hypotheses, references: len("".join(hypotheses)) / len("".join(sources)))
"""


def test_an_added_metric_is_a_column_everywhere(folder, finished, own, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    source, ref, lines = folder / "test.en", folder / "test.de", folder / "hypotheses/test/mo.en-de.seed1.collapsed.txt"
    expected = len(lines.read_text().replace("\n", "")) / len(source.read_text().replace("\n", ""))
    for verb, subject, *more in [("score", lines), ("evaluate", folder / "models/mo", "--raw")]:
        assert f"{expected:.4g}" in mgmo(verb, subject, "--source", source, "--ref", ref, "--plugin", plugin, *more)
    assert "growth" in mgmo("run", TINY, "--run-dir", folder, "--set", *own, "--plugin", plugin)
    row = Results(folder).scores.query("system == 'mo' and split == 'test' and decoding == 'collapsed'")
    assert row.growth.item() == pytest.approx(expected, abs=1e-4) and trained(folder) == trained(finished.folder)
    assert "| growth |" in mgmo("report", folder, "--table", "markdown")


def test_a_bad_metric_is_refused():
    for name, score in [("bleu", len), ("My Metric", len), ("mine", 3)]:
        with pytest.raises(MgmoError):
            mgmo_nb.add_metric(name, score)
    with pytest.raises(MgmoError, match="One finite number"):
        added.measure("mine", lambda *sides: [0.5], ["a"], ["b"], ["c"])


def test_pooled_runs_give_base_models_seeds(folder, finished, own, tmp_path):
    second = shutil.copytree(finished.folder, tmp_path / "second")
    shutil.rmtree(second / "models"), (second / "run.json").unlink()
    other = mgmo_nb.run(TINY, second, changes=[*own, "run.systems=cmlm,mgmo", "run.seeds=2"])
    mgmo("report", folder, second)
    pooled = Results(tmp_path / "pooled")
    assert pooled.scores.groupby("system").seed.nunique().to_dict() == dict.fromkeys(finished.decodings, 1) | {
        "mgmo": 2
    }
    gains = [results.gain("mgmo", "cmlm", "plain").mean for results in (finished, other, pooled)]
    assert gains[2] == pytest.approx((gains[0] + gains[1]) / 2)
    assert (tmp_path / "pooled/tables/results.tex").is_file()

    assert "in the way" in mgmo("report", folder, second, "--out", folder, ok=False)
    assert "Did you mean cmlm?" in mgmo("report", folder, "--baseline", "cmml", ok=False)
    assert "can be pooled" in mgmo(
        "report", ROOT / "results/multi30k", ROOT / "results/multi30k-en-de", "--out", tmp_path / "x", ok=False
    )


def test_verdicts_and_marks_cover_every_seed():
    two_way = Results(ROOT / "results/multi30k-bt")
    bleu = two_way.scores.query("split == 'test' and decoding == 'beam'").groupby(["direction", "system"]).bleu.mean()
    for row in two_way.verdicts().query("decoding == 'beam'").to_dict("records"):
        difference = bleu[row["direction"], row["system"]] - bleu[row["direction"], row["baseline"]]
        assert float(row["BLEU gain"]) == pytest.approx(difference, abs=0.051)

    record = Results(ROOT / "results/multi30k")  # whose p-values sacreBLEU itself gave
    theirs = record.table("significance").query("decoding == 'collapsed'").groupby(["system", "baseline"]).p.max()
    for row in record.verdicts().query("decoding == 'collapsed'").to_dict("records"):
        assert float(row["largest p"]) == pytest.approx(theirs[row["system"], row["baseline"]], abs=0.0016)
    cells = PaperTable.of(record, "mo").cells.set_index("system")
    assert [re.sub(r"[\d. ±]", "", cell) for cell in cells.BLEU] == ["†", "‡", "‡", "", ""]


def test_names_stay_text_in_both_forms():
    table = PaperTable(
        pd.DataFrame([["a_b", r"\input{x} & $y%", "1", "<b>|[x](y)"]], columns=["test set", *"abc"]), "#1"
    )
    assert r"a\_b & \textbackslash{}input\{x\} \& \$y\% & 1" in table.latex() and r"\caption{\#1}" in table.latex()
    assert r"| \<b\>\|[x\](y) |" in table.markdown()
