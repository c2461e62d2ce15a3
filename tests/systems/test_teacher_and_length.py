"""A run in parts: a teacher from a model folder, a student that starts from it, and lengths tuned afterwards."""

import json

import pytest
import torch
from conftest import TINY, mgmo, trained, weights

import mgmo_nb
from mgmo_nb.metrics.scores import corpus_bleu
from mgmo_nb.report.controls import gains
from mgmo_nb.runs.request import Request, plan_of
from mgmo_nb.stages import training
from mgmo_nb.text.store import TokenStore


def test_a_given_teacher_leads_to_the_students_of_the_whole_run(finished, own, tmp_path):
    changes = [*own, f"run.teacher_model={finished.folder / 'models/teacher'}", "run.systems=teacher,cmlm"]
    results = mgmo_nb.run(TINY, tmp_path, changes=changes)
    assert results.costs().updates.tolist() == [0, 300]
    assert weights(tmp_path).items() <= weights(finished.folder).items()


@pytest.mark.parametrize(
    "teacher, more, message",
    [("cmlm", [], "not a teacher"), ("teacher", ["cmlm.from_teacher=true", "model.width=64"], "model.width=32")],
)
def test_a_teacher_that_does_not_fit_is_refused(finished, own, teacher, more, message):
    with pytest.raises(mgmo_nb.MgmoError, match=message):
        plan_of(Request(TINY, changes=[*own, f"run.teacher_model={finished.folder / 'models' / teacher}", *more]))


def own_teacher(finished):
    model = finished.folder / "models/cmlm"
    return [f"run.base_model={model}", f"run.teacher_model={model}", "run.systems=cmlm", "cmlm.more_updates=2"]


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_a_one_pass_model_can_learn_from_its_own_translations(finished, own, tmp_path, engine):
    mgmo_nb.run(TINY, tmp_path, changes=[*own, *own_teacher(finished), f"distill.engine={engine}"])
    (distilled,) = tmp_path.glob("*/distill-*")
    model = mgmo_nb.Translator.load(finished.folder / "models/cmlm", "cpu", engine=engine)
    pairs = [[model.tokenizer.decode(ids.tolist()) for ids in pair] for pair in TokenStore(distilled)]
    sources, targets = zip(*pairs[:50], strict=True)
    assert model.translate(sources, raw=True) == list(targets)


def test_a_one_pass_teacher_is_not_trained(finished, own):
    with pytest.raises(mgmo_nb.MgmoError, match="can only translate"):
        plan_of(Request(TINY, changes=[*own, *own_teacher(finished), "teacher.more_updates=2"]))


def test_a_cmlm_can_start_from_the_teacher(folder, own):
    start = ["cmlm.from_teacher=true", "cmlm.updates=1", "cmlm.learning_rate=1e-9", "run.systems=teacher,cmlm"]
    mgmo_nb.run(TINY, folder, changes=[*own, *start])
    teacher, cmlm = (
        mgmo_nb.Translator.load(folder / "models" / x, engine="torch").model.state_dict() for x in ("teacher", "cmlm")
    )
    torch.testing.assert_close({name: cmlm[name] for name in teacher}, dict(teacher))


def test_a_tuned_length_is_remembered_and_trains_nothing(folder, finished, own):
    results = mgmo_nb.run(TINY, folder, changes=[*own, "run.tune_length=true", "run.ter=false"])
    assert weights(folder) == weights(finished.folder)
    assert all(name.startswith("length.") for name in trained(folder) - trained(finished.folder))
    untuned = results.scores.query("decoding != 'tuned'")
    assert untuned.bleu.tolist() == finished.scores.bleu.tolist() and "ter" not in untuned
    valid = results.scores.query("split == 'valid'").pivot(index="system", columns="decoding", values="bleu")
    assert (valid.tuned > valid.collapsed).any() and not (valid.tuned < valid.collapsed).any()
    assert results.tuned == {"cmlm", "xe_control", "mo", "mgmo"} and "tuned" in set(gains(results).decoding)

    system = (valid.tuned - valid.collapsed).idxmax()
    model = folder / "models" / system
    assert json.loads((model / "config.json").read_text())["about"]["length_ratio"] != 1
    references = (folder / "valid.de").read_text().splitlines()
    for decoding, flags in [("tuned", []), ("collapsed", ["--length-ratio", 1])]:
        lines = mgmo("translate", model, "-i", folder / "valid.en", "--raw", "--engine", "torch", *flags).splitlines()
        assert corpus_bleu(lines, references) == pytest.approx(valid.loc[system, decoding], abs=1e-3)


def test_very_long_pairs_are_left_out_of_fine_tuning(pairs, tmp_path, monkeypatch, capsys):
    def longest_batches(store, *given):
        longest.append(store.lengths.max())
        return batches(store, *given)

    longest, batches = [], training.batches
    monkeypatch.setattr(training, "batches", longest_batches)
    changes = {"data.train": [*pairs[:50], tuple(side * 60 for side in pairs[0])], "cleaning.max_tokens": 4096}
    changes |= {"data.valid": pairs[50:53], "data.test": pairs[53:56], "run.systems": "mgmo", "distill.enabled": False}
    mgmo_nb.run(TINY, tmp_path, changes=changes | {"cmlm.updates": 1, "finetune.updates": 1})
    assert longest[0] > 512 > longest[1] and "1 pairs of over 512 tokens" in capsys.readouterr().err
