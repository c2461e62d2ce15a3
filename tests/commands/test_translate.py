"""`mgmo translate` among files and pipes."""

import gzip
import os
import resource
import select
import shutil
import signal
import stat
import subprocess
from subprocess import PIPE

import pytest
from conftest import MGMO, mgmo
from forked import Command

from mgmo_nb import Translator
from mgmo_nb.commands import translating
from mgmo_nb.core import progress


def test_command_python_and_run_agree(finished, model):
    sources = (finished.folder / "test.en").read_text()
    scored = (finished.folder / "hypotheses/test/mgmo.en-de.seed1.collapsed.txt").read_text()
    assert mgmo("translate", model, "--raw", "--engine", "torch", stdin=f"\ufeff\r\n{sources}") == f"\n{scored}"
    assert Translator.load(model, engine="torch").translate(sources.splitlines(), raw=True) == scored.splitlines()
    assert (
        Translator.load(model).translate(sources.splitlines()) == mgmo("translate", model, stdin=sources).splitlines()
    )
    assert mgmo("translate", model, stdin="") == ""


def test_validation_during_training_scores_what_the_model_then_writes(finished):
    scores = finished.scores.query("split == 'valid' and decoding in ('greedy', 'plain')")
    kept = finished.costs().kept.str.extract(r"validation ([\d.]+)")[0]
    assert list(kept) == [f"{bleu:.2f}" for bleu in scores.bleu]


def test_it_answers_a_line_before_the_next_comes_and_ends_with_its_reader(model):
    with subprocess.Popen([*MGMO, "translate", model], stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as process:
        for sentence in ["The man.", "", "The child saw the key."]:
            process.stdin.write(f"{sentence}\n".encode())
            assert select.select([process.stdout], [], [], 120)[0]
            assert process.stdout.readline().decode() == Translator.load(model).translate([sentence])[0] + "\n"
        process.stdout.close()
        process.stdin.write(b"The man.\n")
        assert process.wait(120) == -signal.SIGPIPE and process.stderr.read() == b""


def test_a_warning_counts_lines_across_blocks_and_stays_out_of_the_output(model):
    status, out, err = Command("translate", model, "--raw", stdin=" \n" * 40_000 + "The man. " * 99).wait()
    assert status == 0 and err.startswith("Warning: Line 40001 has") and len(err.splitlines()) == 1
    assert out.count("\n") == 40_001 and out.startswith("\n" * 40_000) and out.strip()


def test_output_goes_where_the_path_leads(finished, model, tmp_path):
    source = finished.folder / "test.en"
    expected = (finished.folder / "hypotheses/test/mgmo.en-de.seed1.collapsed.txt").read_bytes()
    (private := tmp_path / "real.gz").touch(mode=0o600)
    (link := tmp_path / "link.gz").symlink_to(private)
    mgmo("translate", model, "--raw", "--engine", "torch", "-i", source, "-o", link)
    assert link.is_symlink() and gzip.decompress(private.read_bytes()) == expected
    assert stat.S_IMODE(private.stat().st_mode) == 0o600

    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    mgmo("translate", model, "--raw", "--engine", "torch", "-i", source, "-o", pipe)
    assert os.read(reader, 1 << 16) == expected
    assert (
        mgmo("translate", model, "--raw", "--engine", "torch", "-i", source, "-o", "/dev/stdout").encode() == expected
    )


def test_a_refused_translation_destroys_nothing(model, tmp_path):
    (latin := tmp_path / "in.txt").write_bytes("The man.\nGröße\n".encode("latin-1"))
    (output := tmp_path / "out.txt").write_text("earlier")
    assert "line 2" in mgmo("translate", model, "-i", latin, "-o", output, ok=False)
    assert "input too" in mgmo("translate", model, "-i", output, "-o", output, ok=False)
    assert "input too" in mgmo("translate", model, "-i", "/dev/stdout", ok=False)  # as in `-i text >> text`
    assert "over 1,000,000 characters" in mgmo("translate", model, "-o", output, stdin="a" * 2_000_000, ok=False)
    assert output.read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2
    assert mgmo("translate", model, "-i", latin, "--encoding", "latin-1") == mgmo(
        "translate", model, stdin="The man.\nGröße"
    )


def test_what_could_not_be_read_back_or_would_spoil_the_model_is_refused(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "model")
    for name in ("out.csv", "out.xlsx", "out.jsonl.gz", "out.docx"):
        assert "plain text" in mgmo("translate", copy, "-o", tmp_path / name, stdin="The man.", ok=False)
    (link := tmp_path / "link").symlink_to(copy / "model.safetensors")
    for path in (copy / "tokenizer.model", link):
        assert "model's folder" in mgmo("translate", copy, "-o", path, stdin="The man.", ok=False)
    assert "not a pipe" in mgmo("translate", copy, "--column", "en", stdin="en\tde\nThe man.\tDer Mann.", ok=False)
    assert Translator.load(copy) and sorted(path.name for path in tmp_path.iterdir()) == ["link", "model"]


def test_a_long_file_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_INTERVAL", 0)
    blocks = [["a"] * 150] * 2
    assert list(translating._with_progress(blocks)) == blocks
    assert capsys.readouterr().err.startswith("Translating: 300 lines in")


@pytest.mark.parametrize("verb", ["translate", "score", "run"])
def test_a_line_of_twenty_gigabytes_is_refused_within_a_cap_on_memory_and_time(model, tmp_path, verb):
    (path := tmp_path / "huge.jsonl.gz").write_bytes(gzip.compress(b"a" * 10**7) * 2000)
    arguments = {
        "translate": [model, "-i", path],
        "score": [path, "--ref", path],
        "run": ["--set", f"data.train={path}", "--run-dir", tmp_path],
    }
    limits = {resource.RLIMIT_DATA: 4 * 10**9, resource.RLIMIT_CPU: 30}
    status, _, err = Command(verb, *arguments[verb], limits=limits).wait()
    assert status == 1 and "line 1: over 1,000,000 characters" in err
