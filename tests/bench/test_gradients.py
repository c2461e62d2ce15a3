"""The two measurements of gradients, against slow and literal forms."""

import itertools
import math

import torch

from mgmo_nb import gleu
from mgmo_nb.bench import estimator, masking
from mgmo_nb.crt_bt import RoundTripModels, Variant, forbidden, infer, reconstruct
from mgmo_nb.data import Batch, pad
from mgmo_nb.mgmo import MgmoSettings, compute_rewards, mgmo_loss, sample
from mgmo_nb.models.teacher import Teacher
from mgmo_nb.models.transformer import ModelSettings
from mgmo_nb.nat_model import CMLM
from mgmo_nb.text.tokenizer import EOS, FIRST_TOKEN

SIZE = ModelSettings(width=8, heads=1, feed_forward=8, encoder_layers=1, decoder_layers=1)
WORDS = range(FIRST_TOKEN, FIRST_TOKEN + 3)


def flat(loss, module):
    return torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(module.parameters()))])


def test_signal_and_noise_are_those_of_single_rounds(monkeypatch):
    monkeypatch.setattr(masking, "GAMMAS", (1, math.inf))
    monkeypatch.setattr(masking, "SAMPLE_COUNTS", (10,))
    torch.manual_seed(0)
    model, pair = CMLM(SIZE, WORDS.stop, 8).eval(), Batch.of([[*WORDS]], [[*WORDS, WORDS[0]]])
    settings = MgmoSettings(gamma=1, samples=10)

    def one_round():
        encoded = model.encode(pair.source)
        drawn = sample(model, encoded, model.length_log_probs(encoded), pair.target, settings)
        rewards, keep = compute_rewards(drawn.draws, pair.target, "N&P", gleu)
        return flat(1700 * mgmo_loss(drawn.token_log_probs, drawn.length_log_probs, keep, rewards, 0.005), model)

    rounds = torch.stack([one_round() for _ in range(500)])
    masked, unmasked = masking.masking_table(model, [pair] * 30, settings).itertuples()
    assert abs(masked.noise / rounds.var(0).sum().sqrt() - 1) < 0.2
    assert abs(masked.signal / (rounds[::2].mean(0) @ rounds[1::2].mean(0)).sqrt() - 1) < 0.2
    assert unmasked.cosine == unmasked.relative_noise == 1 and masked.cosine < 1


def test_the_true_gradient_is_that_of_the_sum_over_every_latent():
    torch.manual_seed(0)
    inferring, reconstructing = (Teacher(SIZE, WORDS.stop, 8).eval() for _ in range(2))
    y, settings = torch.tensor([[*WORDS]]), Variant(latent_tokens=2)
    expected = 0
    for words in [*itertools.product(WORDS), *itertools.product(WORDS, WORDS)]:
        latent = pad([words])
        logits = inferring.logits(inferring(inferring.encode(y), latent))[0]
        drawn = [*words, EOS][:2]  # at the limit, no end is drawn
        q = math.prod((logits[t] + forbidden(inferring, t)).softmax(-1)[token] for t, token in enumerate(drawn))
        expected += q * reconstruct(reconstructing, latent, None, y, 0).detach()
    exact = flat(expected, inferring.encoder)
    many = y.expand(20_000, -1)
    latents, _ = infer(inferring, inferring.encode(many), torch.ones(len(many), dtype=torch.bool), settings)
    found = estimator.true_gradient(RoundTripModels(inferring, reconstructing, None), many, latents, settings)
    assert (found - exact).norm() < 0.1 * exact.norm()
