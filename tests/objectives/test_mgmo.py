"""What must hold of the losses on any model: the fast path, the draws, the device, and accumulation."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mgmo_nb.bench.peers import k_copy_loss
from mgmo_nb.data import Batch, pad
from mgmo_nb.metrics.rewards import make_reward
from mgmo_nb.mgmo import MgMO, MgmoSettings, draw, sample
from mgmo_nb.models.decoding import Decoding
from mgmo_nb.models.teacher import Teacher
from mgmo_nb.models.transformer import ModelSettings
from mgmo_nb.nat_model import CMLM, CTC, CMLMLoss
from mgmo_nb.objectives.cross_entropy import CrossEntropyLoss
from mgmo_nb.objectives.ctc import CTCLoss
from mgmo_nb.text.tokenizer import FIRST_TOKEN, MASK, PAD, Tokenizer

SIZE = ModelSettings(width=16, feed_forward=16, encoder_layers=1, decoder_layers=2)
REWARDS = ["gleu", "bleu", "chrf", "ter", "rouge2"]
STRATEGIES = ["N&P", "N&C", "P&P", "P&C"]
BATCH = Batch.of([[5, 6, 7, 8], [6], [7, 7, 5, 6, 8, 8]], [[6, 6, 5], [8, 7, 6, 5, 5], [7]])


@pytest.fixture(scope="module")
def tokenizer(pairs):
    return Tokenizer.train((side for pair in pairs for side in pair), 400)


def new(kind, vocabulary=9):
    """So few tokens that an untrained model's samples earn unequal rewards."""
    torch.manual_seed(0)
    return kind(SIZE, vocabulary, 12).eval()


def gradient(loss, model):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])


def samples_of(model, settings):
    encoded = model.encode(BATCH.source)
    return sample(model, encoded, model.length_log_probs(encoded), BATCH.target, settings)


@pytest.mark.parametrize("gamma", [1, 8, math.inf])
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("authors", [{}, {"boundaries": True}, {"length_window": 1}])
def test_fast_path_is_the_literal_form(tokenizer, strategy, gamma, authors):
    model, settings = new(CMLM), MgmoSettings(strategy=strategy, gamma=gamma, alpha=0.3, **authors)
    torch.manual_seed(1)
    draws = samples_of(model, settings).draws
    torch.manual_seed(1)
    fast = -MgMO(model, tokenizer, settings)(BATCH)["reward"]
    literal = k_copy_loss(model, BATCH, settings, draws)
    ours, theirs = gradient(fast, model), gradient(literal, model)
    torch.testing.assert_close(fast, literal)
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_fast_path_and_literal_form_draw_alike(tokenizer, strategy):
    model, settings = new(CMLM), MgmoSettings(strategy=strategy, gamma=2, samples=1000)
    with torch.no_grad():
        fast, literal = -MgMO(model, tokenizer, settings)(BATCH)["reward"], k_copy_loss(model, BATCH, settings)
    assert abs(fast - literal) < 0.02


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_batch_with_nothing_to_mask_has_a_finite_loss_and_gradient(tokenizer, strategy):
    model, batch = new(CMLM), Batch.of([[5], [6]], [[7], [8]])
    for objective in (CMLMLoss(model), MgMO(model, tokenizer, MgmoSettings(strategy=strategy, gamma=math.inf))):
        loss = objective(batch)["loss"]
        assert loss.isfinite() and gradient(loss, model).isfinite().all()


def test_samples_hold_real_tokens_and_keep_one():
    tokens, chosen = samples_of(new(CMLM), MgmoSettings(gamma=0.1, samples=500)).draws
    assert ((tokens == PAD) | (tokens >= FIRST_TOKEN)).all()
    assert not (chosen & (tokens == PAD)).any() and ((tokens != PAD) & ~chosen).any(-1).all()


def test_the_whole_vocabulary_is_drawn_under_autocast():
    model = new(CMLM, 4000)
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        log_probs = model.token_log_probs(states := torch.randn(1, SIZE.width))
        counts = draw(model.token_probs(states), 2_000_000)[0].bincount(minlength=4000)
    expected = 2_000_000 * log_probs[0, FIRST_TOKEN:].exp()
    assert counts[:FIRST_TOKEN].sum() == 0 and counts[FIRST_TOKEN:].min() > 0
    assert 0.9 < ((counts[FIRST_TOKEN:] - expected) ** 2 / expected).mean() < 1.1  # χ² for each degree of freedom


ids = st.lists(st.sampled_from([MASK, 300, 310, 320, 390]), min_size=1, max_size=9)


@pytest.mark.parametrize("name", REWARDS)
@given(batch=st.lists(st.tuples(ids, ids), min_size=1, max_size=4))
def test_rewards_lie_in_0_to_1_and_ignore_the_batch(tokenizer, name, batch):
    reward, (hyp, ref) = make_reward(name, tokenizer), zip(*batch, strict=True)
    together = reward(pad(hyp), pad(ref))
    assert ((together >= 0) & (together <= 1)).all()
    torch.testing.assert_close(together, torch.cat([reward(pad([h]), pad([r])) for h, r in batch]))
    assert (reward(pad(ref), pad(ref)) == 1).all()


@pytest.mark.parametrize("name", ["teacher", "cmlm", *STRATEGIES, *REWARDS])
def test_no_tensor_is_made_on_the_default_device(tokenizer, name):
    """With `meta` as the default, a tensor made without `device=` fails here as it would on a GPU."""
    model = new(Teacher if name == "teacher" else CMLM, len(tokenizer)).train()
    model.set_dropout(0.1)
    if name in ("teacher", "cmlm"):
        objective = (CrossEntropyLoss if name == "teacher" else CMLMLoss)(model)
    else:
        objective = MgMO(model, tokenizer, MgmoSettings(samples=4, **{"strategy" if "&" in name else "reward": name}))
    with torch.device("meta"):
        loss = objective(BATCH)["loss"]
        loss.backward()
        output = model.generate(BATCH.source, Decoding(passes=2))
    assert loss.isfinite() and output.log_probs.isfinite().all()


@pytest.mark.parametrize("kind", [Teacher, CMLM])
def test_parts_of_an_update_add_up_to_it(kind):
    model = new(kind)
    objective = CrossEntropyLoss(model) if kind is Teacher else CMLMLoss(model, hide_all=True)
    parts = sum(gradient(objective(part)["loss"], model) for part in BATCH.split(3))
    torch.testing.assert_close(parts, gradient(objective(BATCH)["loss"], model))


def test_parts_of_an_mgmo_update_weigh_as_much_as_the_whole(tokenizer):
    objective = MgMO(new(CMLM), tokenizer, MgmoSettings(samples=1000))
    with torch.no_grad():
        whole, parts = objective(BATCH), [objective(part) for part in BATCH.split(2)]
    torch.testing.assert_close(sum(part["length_loss"] for part in parts), whole["length_loss"])
    assert 0.9 < sum(part["reward"] for part in parts) / whole["reward"] < 1.1


@pytest.mark.parametrize("kind, loss", [(Teacher, CrossEntropyLoss), (CMLM, CMLMLoss), (CTC, CTCLoss)])
def test_a_sampled_softmax_that_takes_every_token_is_the_exact_one(kind, loss):
    model, found = new(kind, 30), []
    for samples in (0, 30, 5):
        torch.manual_seed(0)
        found.append(gradient(loss(model, softmax_samples=samples)(BATCH)["loss"], model))
    torch.testing.assert_close(found[1], found[0])
    assert not found[2].allclose(found[0])


@pytest.mark.parametrize("ratio", [0.01, 0.7, 1.5, 4])
def test_a_cmlm_scales_its_length_within_the_limits(ratio):
    model = new(CMLM)
    usual, scaled = (
        (model.generate(BATCH.source, Decoding(length_candidates=1, length_ratio=x)).ids != PAD).sum(1).tolist()
        for x in (1, ratio)
    )
    assert scaled == [min(max(round(ratio * length), 1), 12) for length in usual]


def test_adjacent_lengths_are_the_likeliest_and_its_neighbours():
    model, source = new(CMLM), BATCH.source[:1]
    model.length_predictor.offsets.bias.data[12 + torch.tensor([0, 4, 5, 6, 7])] += torch.tensor([9.0, 8, 8, 8, 8])
    tried = []
    model.register_forward_pre_hook(lambda _, given: tried.append(sorted((given[1] != PAD).sum(1).tolist())))
    for adjacent in (False, True):
        model.generate(source, Decoding(adjacent_lengths=adjacent))
    assert tried == [[4, 8, 9, 10, 11], [2, 3, 4, 5, 6]]
