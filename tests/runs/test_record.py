"""Records and pooled runs."""

import lzma
import shutil

import pytest
from conftest import ROOT, TINY, mgmo, with_reports, write_corpus
from forked import Command

import mgmo_nb
from mgmo_nb.report.results import Results
from mgmo_nb.runs.recipe import load_recipe


def text_of(path):
    return (lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()).decode()


def test_a_record_has_numbers_only(folder, finished, own, tmp_path):
    arguments = ["run", TINY, "--run-dir", folder, "--set", *own, "--record", tmp_path / "record"]
    mgmo(*arguments)
    assert Results(tmp_path / "record").scores.equals(finished.scores)
    files = [path for path in (tmp_path / "record").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".csv", ".xz", ".ini", ".json"}
    assert not any("The " + word in text_of(path) for path in files for word in ("man", "woman", "child", "girl"))
    assert "--overwrite" in mgmo(*arguments, ok=False)
    assert "mgmo.gamma = 8.0, not mgmo.gamma = 2.0" in mgmo(*arguments, "--add", "--set", "mgmo.gamma=2", ok=False)

    mgmo(*arguments, "--add", "--set", "run.systems=cmlm,mgmo", "--set", "run.seeds=2")
    record = Results(tmp_path / "record")
    assert (
        record.scores[:20].equals(finished.scores) and set(record.scores[20:].seed) == {2} and len(record.scores) == 24
    )
    means = record.scores.query("split == 'test' & decoding == 'plain'").groupby("system").bleu.mean()
    assert record.gain("mgmo", "cmlm", "plain").mean == pytest.approx(means["mgmo"] - means["cmlm"], abs=1e-3)
    assert load_recipe(record.folder / "recipe.ini").run.seeds == (1, 2)


def test_runs_on_different_text_are_neither_added_nor_pooled(tmp_path, pairs):
    def run(name, *more):
        changes = ["--set", f"data.train={tmp_path}/text", "--set", f"data.test={tmp_path}/test"]
        changes += ["--set", "run.systems=teacher", "--scale", 0.01]
        return ["run", TINY, "--run-dir", tmp_path / name, *changes, "--record", tmp_path / "record", *more]

    write_corpus(tmp_path / "test", pairs[:5])
    write_corpus(tmp_path / "text", pairs[5:200])
    mgmo(*run("a"))
    recorded = (tmp_path / "record/scores.csv").read_bytes()
    write_corpus(tmp_path / "text", pairs[200:400])
    status, _, err = Command(*run("b", "--add")).wait()
    assert status == 1 and "different text" in err and (tmp_path / "record/scores.csv").read_bytes() == recorded
    assert "different text" in mgmo("report", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "both", ok=False)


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
    assert "can be joined" in mgmo(
        "report", ROOT / "results/multi30k", ROOT / "results/multi30k-best", "--out", tmp_path / "x", ok=False
    )


def test_records_of_format_1_on_different_text_are_not_pooled(tmp_path):
    other = shutil.copytree(ROOT / "results/toy", tmp_path / "other")
    (other / "run.json").write_text((other / "run.json").read_text().replace("Kept ", "Kept 1"))
    assert "different text" in mgmo("report", ROOT / "results/toy", other, "--out", tmp_path / "both", ok=False)


def test_an_overwritten_record_holds_nothing_of_the_old_one(folder, own, tmp_path):
    arguments = ["run", TINY, "--run-dir", folder, "--set", *own, "--record", record := tmp_path / "record"]
    mgmo(*arguments)
    mgmo("report", record)
    (record / "figures/mine.png").write_text("mine")
    mgmo(*arguments, "--overwrite", "--set", "run.systems=teacher")
    files = {path.relative_to(record).as_posix() for path in record.rglob("*") if path.is_file()}
    assert files == {*Results(record).manifest.files, "run.json", "figures/mine.png"}
    assert not [name for name in files if "mgmo" in name]


@with_reports()
def test_a_record_and_a_report_name_files_but_no_folders(finished, pairs, tmp_path):
    client = tmp_path / "client"
    teacher = shutil.copytree(finished.folder / "models/teacher", client / "big")
    changes = [f"data.train={write_corpus(client / 'news', pairs)}", f"run.teacher_model={teacher}"]
    changes += [f"data.more_tests=law={write_corpus(client / 'law', pairs[:3])}", "run.systems=mgmo"]
    arguments = [TINY, "--run-dir", client / "run", "--scale", 0.01, *(x for y in changes for x in ("--set", y))]
    mgmo("run", *arguments, "--record", record := tmp_path / "record")
    mgmo("sweep", *arguments, "--vary", "mgmo.gamma=8", "--jobs", 1, "--record", record)
    mgmo("run", *arguments, "--record", record, "--add", "--set", "run.seeds=2")
    shared = [client / "run/report.html", *(path for path in record.rglob("*") if path.is_file())]
    assert not [path.name for path in shared if "client" in text_of(path)]
    assert "train = news\n" in (record / "recipe.ini").read_text()
