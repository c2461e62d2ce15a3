"""The losses and rewards, against values worked out in float64 from the equations, and against NLTK and sacreBLEU."""

import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.gleu_score import sentence_gleu
from sacrebleu.metrics import BLEU
from torch.nn.utils.rnn import pad_sequence

from mgmo_nb import crt, gleu, mgmo_loss
from mgmo_nb.data import pad
from mgmo_nb.metrics.rewards import bleu
from mgmo_nb.mgmo import Draws, compute_rewards, mask_count, sample_weights

CASES = json.loads(Path(__file__).with_name("equations.json").read_text())
sentences = st.lists(st.integers(4, 8), min_size=1, max_size=14)
batches = st.lists(st.tuples(sentences, sentences), min_size=1, max_size=6)


def rows(lists):
    return pad_sequence([torch.tensor(row, dtype=torch.float64) for row in lists], batch_first=True)[None]


def close(ours, expected):
    torch.testing.assert_close(ours.double(), torch.as_tensor(expected, dtype=torch.float64), atol=1e-8, rtol=1e-6)


@pytest.mark.parametrize("order", [1, 2, 4, 6])
def test_gleu(order):
    hyp, ref = (pad([case[side] for case in CASES["gleu"]]) for side in ("hypothesis", "reference"))
    close(gleu(hyp, ref, order), [case["by_max_order"][str(order)] for case in CASES["gleu"]])


@pytest.mark.parametrize("case", CASES["mask_count"])
def test_mask_count(case):
    assert mask_count(torch.tensor(case["length"]), torch.tensor(case["tau"])) == case["masked"]


@pytest.mark.parametrize("case", CASES["mgmo_loss"])
def test_loss_from_masking_to_gradient(case):
    samples = case["samples"]
    tokens = pad([sample["hypothesis"] for sample in samples])[None]
    chosen = torch.tensor([[[t in s["masked_positions"] for t in range(tokens.shape[-1])] for s in samples]])
    rewards, keep = compute_rewards(Draws(tokens, chosen), pad([case["reference"]]), "N&P", gleu)
    token_log_probs = rows(sample["token_log_probs"] for sample in samples).requires_grad_()
    length_log_probs = rows([[sample["length_log_prob"] for sample in samples]])[0].requires_grad_()
    loss = mgmo_loss(token_log_probs, length_log_probs, keep, rewards, case["alpha"])
    loss.backward()

    close(rewards[0], case["rewards"])
    close(sample_weights(token_log_probs, length_log_probs, keep, case["alpha"])[0], case["q"])
    close(loss, case["loss"])
    close(token_log_probs.grad, rows(case["grad_token_log_probs"]))
    close(length_log_probs.grad[0], case["grad_length_log_probs"])


def test_equal_rewards_and_impossible_padding_give_a_finite_loss_and_no_gradient():
    log_probs = torch.tensor([[[-1.0, -torch.inf], [-2.0, -3.0]]], requires_grad=True)
    loss = mgmo_loss(log_probs, torch.zeros(1, 2), log_probs.isfinite(), torch.full((1, 2), 0.25), 0.005)
    loss.backward()
    close(loss, -0.25)
    close(log_probs.grad, torch.zeros(1, 2, 2))


@pytest.mark.parametrize("case", CASES["crt"])
def test_crt(case):
    logits = torch.tensor(case["logits"], dtype=torch.float64, requires_grad=True)
    z = crt(logits.softmax(-1), torch.tensor(case["chosen"]), case["lambda"])
    z.backward(torch.tensor(case["upstream_grad"], dtype=torch.float64))
    assert z.tolist() == case["z"]
    close(logits.grad, case["grad_logits"])


@given(batches, st.integers(1, 8))
def test_gleu_of_a_batch_is_nltks_of_each_sentence(batch, order):
    hyp, ref = zip(*batch, strict=True)
    close(gleu(pad(hyp), pad(ref), order), [sentence_gleu([r], h, max_len=order) for h, r in batch])


@given(batches)
def test_bleu_of_a_batch_is_sacrebleus_of_each_sentence(batch):
    metric = BLEU(smooth_method="add-k", effective_order=True, tokenize="none")
    expected = [metric.sentence_score(" ".join(map(str, h)), [" ".join(map(str, r))]).score / 100 for h, r in batch]
    hyp, ref = zip(*batch, strict=True)
    assert bleu(pad(hyp), pad(ref)).tolist() == pytest.approx(expected, abs=1e-5)
