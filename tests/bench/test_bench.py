"""Every benchmark runs and fills its table. No test here depends on a time."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TINY, TINY_BT, mgmo

from mgmo_nb.bench import translation
from mgmo_nb.bench.suite import benchmark, format_benchmark
from mgmo_nb.bench.timing import Bench, race, summarise
from mgmo_nb.inference import teacher_engine
from mgmo_nb.models.transformer import ModelSettings
from mgmo_nb.runs.request import Request

pytest.importorskip("ctranslate2", reason="needs the extra ctranslate2")


def test_the_command_records_each_form_beside_its_peer(folder, own, tmp_path):
    arguments = [
        "bench",
        "mgmo",
        TINY,
        "--run-dir",
        folder,
        "--set",
        *own,
        "--rounds",
        2,
        "--record",
        tmp_path / "b.csv",
    ]
    assert "literal, K = 8" in mgmo(*arguments)
    table = pd.read_csv(tmp_path / "b.csv")
    assert list(table.form) == ["fast, K = 8", "fast, K = 32", "literal, K = 8"]
    assert (table.ratio_low <= table.ratio).all() and (table.ratio <= table.ratio_high).all()
    assert "--overwrite" in mgmo(*arguments, ok=False)
    assert "Did you mean gleu" in mgmo("bench", "glue", ok=False)


@pytest.mark.parametrize("work, forms", [("gleu", 2), ("teacher", 2), ("translate", 14)])
def test_a_work(folder, own, work, forms):
    table = benchmark(work, Request(TINY, folder, changes=own), rounds=2)
    assert len(table) == forms and (table[["ms", "ratio", "process_mb"]] > 0).all(axis=None)
    assert all(form in format_benchmark(table) for form in table.form)


def test_the_works_on_finished_models(folder, own):
    request = Request(TINY, folder, changes=[*own, "run.systems=teacher,mgmo"])
    engines, start, text = (benchmark(work, request, rounds=2) for work in ("engines", "start", "text"))
    file = benchmark("file", request, rounds=1)
    assert len(file) == 4 and (file.process_mb < start.process_mb[1]).all()
    assert engines.groupby("work").size().tolist() == [4, 3] and engines.bleu.gt(0).all()
    assert start.process_mb[0] < start.process_mb[1]
    assert text.query("kind == '… with an address inside'").default.tolist() == [100, 100]


def test_the_share_of_the_gradient_grows_with_lambda(tmp_path):
    table = benchmark("gradient", Request(TINY_BT, tmp_path, scale=0.05), rounds=2)
    assert (table.latent / table.lam).tolist() == pytest.approx([table.latent[2]] * 3)
    assert 0 < table.share[0] < table.share[1] < table.share[2] < 1 and table.kl.nunique() == 1


@pytest.mark.slow
def test_both_sides_write_as_many_tokens_at_a_given_size(tmp_path):
    size = ModelSettings(width=8, feed_forward=8, encoder_layers=1, decoder_layers=1)
    table = translation.bench_base(Bench(Request(TINY, tmp_path), 2), size)  # each round asserts the lengths
    assert list(table.precision) == ["int8", *["fp32"] * 4, "int8"] * 2


def test_the_generated_corpus_is_prepared_whole():
    table = benchmark("corpus", Request(TINY), pairs=1000)
    assert list(table.pairs) == [100, 1000] and table.tokens.between(40 * table.pairs, 120 * table.pairs).all()


def holding(megabytes):
    return lambda _: np.ones(megabytes * 10**6, dtype=np.uint8)


def test_each_form_is_charged_its_own_memory():
    table = race({"much": partial(holding, 200), "little": partial(holding, 1)}, torch.device("cpu"), rounds=2)
    assert 190 < table.work_mb[0] < 230 and table.work_mb[1] < 30


def test_a_ratio_is_a_forms_total_time_over_the_first_forms():
    table = summarise(pd.DataFrame({"ours": [1.0, 2.0, 3.0], "theirs": [2.0, 8.0, 14.0]}))
    assert list(table.ratio) == [1, 4] and list(table.ms) == [2, 8]
    assert 2 <= table.ratio_low[1] < 4 < table.ratio_high[1] <= 4.7


def test_a_peer_that_fails_on_the_device_is_named(monkeypatch):
    def without_cublas(*arguments, **named):
        raise RuntimeError("Library libcublas.so.12 is not found")

    assert teacher_engine.ctranslate2_fault(torch.device("cpu")) == ""
    monkeypatch.setattr(teacher_engine.CTranslate2Backend, "generate", without_cublas)
    assert "libcublas" in teacher_engine.ctranslate2_fault(torch.device("cpu"))
