"""The public losses take tensors as other libraries have them."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.gleu_score import sentence_gleu

import mgmo_nb

IDS = st.lists(st.integers(0, 4), min_size=1, max_size=8)


@given(IDS, IDS, st.integers(0, 3), st.integers(0, 3))
def test_gleu_takes_negative_ids_as_padding_on_either_side(hypothesis, reference, before, after):
    hyp, ref = (torch.tensor([[-100] * before + ids + [-1] * after]) for ids in (hypothesis, reference))
    expected = sentence_gleu([reference], hypothesis, max_len=6)
    assert mgmo_nb.gleu(hyp, ref, pad_id=9).item() == pytest.approx(expected)
    assert mgmo_nb.gleu(hyp + (hyp >= 0), ref + (ref >= 0)).item() == pytest.approx(expected)


def test_the_loss_takes_an_integer_mask_no_lengths_and_the_papers_alpha():
    torch.manual_seed(0)
    log_probs, mask, rewards = -50 * torch.rand(2, 3, 4), torch.randint(2, (2, 3, 4)), torch.rand(2, 3)
    expected = -((0.005 * (log_probs * mask).sum(-1)).softmax(-1) * rewards).sum(-1).mean()
    torch.testing.assert_close(mgmo_nb.mgmo_loss(log_probs, None, mask, rewards), expected)


def test_the_masking_step_masks_the_same_positions_on_both_sides():
    torch.manual_seed(0)
    samples, references = torch.tensor([5, 6, 7, 8, -100]).expand(1, 4000, 5), torch.tensor([[5, 6, 9, 0, 0, 0]])
    masked, theirs, keep = mgmo_nb.mask_samples(samples, references, gamma=1)
    is_mask = masked != samples
    assert masked[is_mask].min() > 9 and keep.equal(~is_mask & (samples > 0))
    assert theirs[..., :3].equal(torch.where(is_mask[..., :3], masked[..., :3], references[:, None, :3]))
    assert not theirs[..., 3:].any()
    shares = is_mask.sum(-1).flatten().bincount() / 4000
    assert shares.tolist() == pytest.approx([0.25] * 4, abs=0.03)  # ⌊4 − 4τ⌋, for a uniform τ


@pytest.mark.parametrize("pairs", [[], [([5], [])], [("Hallo", "Hello")]])
def test_batches_say_what_is_wrong_with_their_pairs(pairs):
    with pytest.raises(mgmo_nb.MgmoError, match="Expected"):
        next(mgmo_nb.batches(pairs, 100))
