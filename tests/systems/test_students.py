"""Students in whole runs, the baseline of a sample's own mask, and the pairs that teach placeholders."""

import json
from itertools import product

import pytest
import torch
from conftest import TINY, mgmo

import mgmo_nb
from mgmo_nb import Translator
from mgmo_nb.data import Batch
from mgmo_nb.metrics.rewards import gleu, make_reward
from mgmo_nb.mgmo import Draws, MgMO, MgmoSettings, compute_rewards, own_mask_baselines
from mgmo_nb.models.transformer import ModelSettings
from mgmo_nb.nat_model import CMLM
from mgmo_nb.text.store import TokenStore
from mgmo_nb.text.tokenizer import MASK, PLACEHOLDERS, Tokenizer

SIZE = ModelSettings(width=16, feed_forward=16, encoder_layers=2, decoder_layers=2)


def randomised(kind, size=SIZE):
    torch.manual_seed(0)
    model = kind(size, 7, 12).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model


def test_a_samples_baseline_is_what_others_earn_under_its_mask():
    torch.manual_seed(0)
    tokens, reference = torch.randint(5, 8, (2, 7, 5)), torch.randint(5, 8, (2, 5))
    chosen = (torch.rand(2, 7, 5) < 0.5) & (torch.arange(7) < 3)[:, None]
    chosen[1, :6, 0] = True  # which leaves one unmasked sample, and no other to measure it by
    draws, reward = Draws(tokens, chosen), make_reward("gleu", None, 6)
    rewards, _ = compute_rewards(draws, reference, "N&P", reward)
    fast = own_mask_baselines(draws, reference, rewards, reward, MgmoSettings())
    for b, k in product(range(2), range(7)):
        unmasked = [j for j in range(7) if j != k and not chosen[b, j].any()]
        others = unmasked if unmasked and not chosen[b, k].any() else [(k + step) % 7 for step in range(1, 5)]
        masked = [x.masked_fill(chosen[b, k], MASK) for x in (tokens[b, others], reference[b].expand(len(others), -1))]
        torch.testing.assert_close(fast[b, k], gleu(*masked).mean())


def test_the_own_mask_baseline_changes_the_gradient_and_not_the_reported_reward():
    model, found = randomised(CMLM), []
    for own in (False, True):
        torch.manual_seed(1)
        figures = MgMO(model, None, MgmoSettings(gamma=1, own_mask_baseline=own))(Batch.of([[5, 6]], [[6, 5, 5, 6]]))
        found.append((figures["reward"], torch.autograd.grad(figures["loss"], model.embedding.weight)[0]))
    assert found[0][0] == found[1][0] and not torch.allclose(found[0][1], found[1][1], rtol=0.05)


@pytest.fixture(scope="module")
def students(tmp_path_factory, pairs):
    numbered = [(f"{x} {n % 97} {n}", f"{y} {n % 97} {n}") for n, (x, y) in enumerate(pairs)]
    changes = {"data.train": numbered, "run.systems": "at_student, ctc, best, cmlm, bon", "augmentation.share": 1}
    changes |= {"ctc.encoder_layers": 4, "ctc.convolution": 3, "ctc.from_teacher": True, "bigrams.enabled": True}
    changes |= {"at_student.from_teacher": True, "distill.enabled": False, "run.ter": False}
    return mgmo_nb.run(TINY, tmp_path_factory.mktemp("students"), changes=changes, scale=0.1)


def test_each_student_has_its_own_shape_and_its_own_loss(students):
    sizes = {
        path.parent.name: json.loads(path.read_text())["size"] for path in students.folder.glob("models/*/config*")
    }
    shapes = {name: (x["encoder_layers"], x["decoder_layers"], x["convolution"]) for name, x in sizes.items()}
    assert shapes == {"at_student": (5, 1, 0), "ctc": (4, 1, 3), "best": (4, 1, 3), "cmlm": (1, 1, 0), "bon": (1, 1, 0)}
    figures = students.table("curves").groupby("system").figure.agg(set)
    assert "f1" in figures["best"] and "matches" in figures["bon"]
    assert set(students.scores.query("system == 'at_student'").decoding) == {"greedy", "beam"}


def test_a_student_may_be_narrower_than_its_teacher_and_learns_from_swapped_words(own, tmp_path):
    changes = [*own, "run.systems=ctc", "ctc.width=8", "ctc.source_start=true", "distill.swapped=1", "run.ter=false"]
    with pytest.raises(mgmo_nb.MgmoError, match=r"ctc\.width differs.*ctc\.from_teacher=false"):
        mgmo_nb.run(TINY, tmp_path / "refused", changes=[*changes, "ctc.from_teacher=true"])
    mgmo_nb.run(TINY, tmp_path, changes=changes, scale=0.1)
    size = Translator.load(tmp_path / "models/ctc", engine="torch").model.size
    assert size.width == 8 and size.source_start
    real, learnt = (
        {source.tobytes() for source, _ in TokenStore(*tmp_path.glob(f"stages/{name}-*"))} for name in ("data", "join")
    )
    assert real < learnt


def test_a_model_that_trains_on_may_gain_the_start_token(students, own, tmp_path):
    base = students.folder / "models/ctc"
    changes = [*own, f"run.base_model={base}", "run.systems=ctc", "ctc.more_updates=2", "ctc.source_start=true"]
    mgmo_nb.run(TINY, tmp_path, changes=[*changes, "run.ter=false"])
    before, after = (Translator.load(folder, engine="torch").model for folder in (base, tmp_path / "models/ctc"))
    assert after.size == before.size.replace(source_start=True) != before.size
    assert not after.embedding.weight.equal(before.embedding.weight)


@pytest.mark.parametrize("deepen", [False, True])
def test_new_layers_are_added_only_on_request_and_change_nothing_at_first(students, own, tmp_path, deepen):
    base = students.folder / "models/ctc"
    changes = [*own, f"run.base_model={base}", "run.systems=ctc", "ctc.more_updates=1", "ctc.more_rate=1e-9"]
    changes += ["ctc.encoder_layers=2", "ctc.decoder_layers=3", f"ctc.deepen={deepen}", "run.ter=false"]
    mgmo_nb.run(TINY, tmp_path, changes=changes)
    before, after = (Translator.load(folder, engine="torch").model for folder in (base, tmp_path / "models/ctc"))
    assert (len(after.encoder), len(after.decoder)) == (4, 3 if deepen else 1)
    source = torch.tensor([[300, 301, 302]])
    torch.testing.assert_close(*(model.slot_states(model.encode(source)) for model in (before, after)))


def test_augmentation_keeps_every_pair_and_gives_both_sides_the_same_placeholders(students):
    (data,), (augmented,) = (list(students.folder.glob(f"stages/{name}-*")) for name in ("data", "augment"))
    decode = Tokenizer.load(data).decode_with_placeholders
    before, after = (
        [[decode(side.tolist()) for side in x[n]] for n in range(len(x))] for x in map(TokenStore, (data, augmented))
    )
    assert after[: len(before)] == before and any(" " not in source for source, _ in after)
    placeholders = [[sorted(filter(PLACEHOLDERS.__contains__, side)) for side in pair] for pair in after]
    assert (
        all(ours == theirs for ours, theirs in placeholders) and sum(bool(x) for x, _ in placeholders) > len(before) / 2
    )


def test_a_model_remembers_what_it_was_taught_to_read(students, model):
    about = Translator.load(students.folder / "models/best", engine="torch").about
    assert {"number", "mark"} <= set(about.placeholders) and not Translator.load(
        model, engine="torch"
    ).about.placeholders
    assert set("The 7.") <= set(about.alphabet) and "ü" not in about.alphabet and "der" in about.target_words


def test_a_student_of_another_width_than_its_given_teacher_is_refused(tmp_path, finished, own):
    changes = [*own, f"run.teacher_model={finished.folder}/models/teacher", "cmlm.from_teacher=true", "model.width=16"]
    words = [word for change in changes for word in ("--set", change)]
    assert "Set model.width=32" in mgmo("run", TINY, "--run-dir", tmp_path, *words, ok=False)
