"""What distillation keeps and replaces."""

from itertools import cycle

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
    outputs = cycle([Hypothesis([], []), Hypothesis(space, [0.0]), Hypothesis([300], [0.0]), Hypothesis([301], [0.0])])
    monkeypatch.setattr(Translator, "generate", lambda self, sources, decoding: [next(outputs) for _ in sources])
    job = Job("distill", tmp_path, torch.device("cpu"))
    assert "560 sources; for 280 it wrote nothing" in distill(job, data, teacher, beam=1, engine="torch")["note"]
    raw, written = (
        TokenStore(data),
        [target.tolist() for _, target in map(TokenStore(tmp_path).__getitem__, range(560))],
    )
    assert written == [raw[n][1].tolist() if n % 4 < 2 else [298 + n % 4] for n in range(560)]

    monkeypatch.setattr(Translator, "generate", None)  # a stage that is called again finds its checkpoints
    distill(job, data, teacher, beam=1, engine="torch")
    assert TokenStore(tmp_path)[559][1].tolist() == [301]


def test_a_rehearsal_distils_its_share_and_keeps_the_other_targets(finished, tmp_path):
    data, teacher, whole = (next(finished.folder.glob(f"stages/{name}-*")) for name in ("data", "teacher", "distill"))
    share = load_recipe(TINY, scale=0.1).distill.share
    assert "56 of 560" in distill(Job("distill", tmp_path, torch.device("cpu")), data, teacher, 2, share)["note"]
    written, distilled, human = (
        [store[n][1].tolist() for n in range(560)] for store in map(TokenStore, [tmp_path, whole, data])
    )
    assert written == distilled[:56] + human[56:] != human
    assert load_recipe(TINY, scale=3).distill.share == 1
