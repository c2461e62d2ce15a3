"""What distillation keeps and replaces."""

import torch
from conftest import TINY

from mgmo_nb import Translator
from mgmo_nb.inference.backend import Hypothesis
from mgmo_nb.pipeline.stage import Job
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.stages.distillation import distill
from mgmo_nb.text.store import TokenStore
from mgmo_nb.text.tokenizer import Tokenizer


def test_distillation_keeps_every_pair_in_order(finished):
    raw, distilled = (TokenStore(next(finished.folder.glob(f"stages/{name}-*"))) for name in ("data", "distill"))
    assert len(raw) == len(distilled) == 560
    assert all(raw[n][0].tolist() == distilled[n][0].tolist() for n in range(560))
    teacher = Translator.load(finished.folder / "models/teacher", engine="torch")
    source, target = (teacher.tokenizer.decode(side.tolist()) for side in distilled[559])
    assert teacher.translate([source], beam=2, raw=True) == [target]


def test_where_the_teacher_writes_nothing_the_human_target_stays(finished, tmp_path, monkeypatch):
    data, teacher = (next(finished.folder.glob(f"stages/{name}-*")) for name in ("data", "teacher"))
    space = Tokenizer.load(data).encode("☃")[:1]
    outputs = [Hypothesis([], []), Hypothesis(space, [0.0]), Hypothesis([300], [0.0]), Hypothesis([301], [0.0])]
    monkeypatch.setattr(Translator, "generate", lambda self, rows, decoding: [outputs[len(row) % 4] for row in rows])
    raw = list(TokenStore(data))
    expected = [human.tolist() if len(source) % 4 < 2 else [298 + len(source) % 4] for source, human in raw]
    blank = sum(len(source) % 4 < 2 for source, _ in raw)
    job = Job("distill", tmp_path, torch.device("cpu"))
    note = distill(job, data, teacher, beam=1, engine="torch")["note"]
    assert f"560 sources; for {blank} it wrote nothing" in note and 0 < blank < 560
    assert [target.tolist() for _, target in TokenStore(tmp_path)] == expected

    monkeypatch.setattr(Translator, "generate", None)  # a stage that is called again finds its checkpoints
    distill(job, data, teacher, beam=1, engine="torch")
    assert [target.tolist() for _, target in TokenStore(tmp_path)] == expected


def test_a_trusted_pair_keeps_its_target_and_a_repeated_source_is_translated_once(finished, tmp_path, monkeypatch):
    data, teacher = (next(finished.folder.glob(f"stages/{name}-*")) for name in ("data", "teacher"))
    light, heavy, rival = ([300], [310]), ([301], [311]), ([301], [312])
    TokenStore.write(tmp_path / "pairs", [rival, light, light, *[heavy] * 3, light, *[rival] * 3])
    asked = []

    def generate(self, rows, decoding):
        asked.extend(row.tolist() for row in rows)
        return [Hypothesis([399], [0.0]) for _ in rows]

    monkeypatch.setattr(Translator, "generate", generate)
    job = Job("distill", tmp_path, torch.device("cpu"))
    distill(job, data, teacher, beam=1, engine="torch", pairs=tmp_path / "pairs", trusted_weight=3)
    assert [int(target[0]) for _, target in TokenStore(tmp_path)] == [311, 399, 399, 311, 311, 311, 399, 311, 311, 311]
    assert asked == [[300]]  # the trusted source needs no teacher


def test_a_short_source_keeps_the_human_target_that_is_nearest_to_the_teachers(finished, tmp_path, monkeypatch):
    data, teacher = (next(finished.folder.glob(f"stages/{name}-*")) for name in ("data", "teacher"))
    far, near, alone, long = [310, 311], [398, 312], [313], [314]
    pairs = [([300, 301], far), ([302], alone), ([300, 301], near), ([300, 301, 302], long)]
    TokenStore.write(tmp_path / "pairs", pairs)
    monkeypatch.setattr(Translator, "generate", lambda self, rows, _: [Hypothesis([398, 399], [0.0] * 2)] * len(rows))
    job = Job("distill", tmp_path, torch.device("cpu"))
    facts = distill(job, data, teacher, beam=1, engine="torch", pairs=tmp_path / "pairs", human_tokens=2)
    assert [target.tolist() for _, target in TokenStore(tmp_path)] == [near, alone, near, [398, 399]]
    assert "2 distinct short sources" in facts["note"] and "translated 3 of 4" in facts["note"]


def test_a_rehearsal_distils_its_share_and_keeps_the_other_targets(finished, tmp_path):
    data, teacher, whole = (next(finished.folder.glob(f"stages/{name}-*")) for name in ("data", "teacher", "distill"))
    share = load_recipe(TINY, scale=0.1).distill.share
    assert "56 of 560" in distill(Job("distill", tmp_path, torch.device("cpu")), data, teacher, 2, share)["note"]
    written, distilled, human = (
        [store[n][1].tolist() for n in range(560)] for store in map(TokenStore, [tmp_path, whole, data])
    )
    assert written == distilled[:56] + human[56:] != human
    assert load_recipe(TINY, scale=3).distill.share == 1
