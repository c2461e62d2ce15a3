"""The losses in closed form, against a sum over every output."""

from collections import Counter
from itertools import groupby, pairwise, product

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mgmo_nb.data import Batch, pad
from mgmo_nb.mgmo import BagOfNgramsLoss
from mgmo_nb.models.ctc import BLANK
from mgmo_nb.models.transformer import ModelSettings
from mgmo_nb.nat_model import CMLM, CTC, all_masks
from mgmo_nb.objectives.bigrams import BigramF1Loss

SIZE = ModelSettings(width=16, feed_forward=16, encoder_layers=2, decoder_layers=2)
TOKENS = st.integers(5, 6)


def pairs_of(longest_source, longest_target):
    sides = (st.lists(TOKENS, min_size=1, max_size=size) for size in (longest_source, longest_target))
    return st.lists(st.tuples(*sides), min_size=1, max_size=3)


def randomised(kind, size=SIZE):
    torch.manual_seed(0)
    model = kind(size, 7, 12).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model


def over_every_output(p, tokens, sentence_of, reference):
    """The clipped matches and the number of bigrams, as sums over each way to fill the slots."""
    counts = Counter()
    for columns in product(range(len(tokens)), repeat=len(p)):
        for bigram in pairwise(sentence_of([tokens[n] for n in columns])):
            counts[bigram] += p[range(len(p)), columns].prod()
    matches = sum(min(counts[bigram], count) for bigram, count in Counter(pairwise(reference)).items())
    return matches, sum(counts.values())


def assert_same_value_and_gradient(fast, literal, model):
    literal = literal + 0 * model.embedding.weight.sum()  # without any bigram it is a plain number
    torch.testing.assert_close(fast, literal)
    ours, theirs = (torch.autograd.grad(loss, model.embedding.weight)[0] for loss in (fast, literal))
    torch.testing.assert_close(ours, theirs)


@settings(max_examples=25)
@given(pairs_of(3, 5))
def test_the_bag_of_bigrams_is_a_sum_over_every_output(pairs):
    model, batch = randomised(CMLM), Batch.of(*zip(*pairs, strict=True))
    literal = 0
    for source, target in pairs:
        states = model(model.encode(pad([source])), all_masks(torch.tensor([len(target)])))
        literal += over_every_output(model.token_log_probs(states)[0, :, 5:].exp(), [5, 6], list, target)[0]
    assert_same_value_and_gradient(BagOfNgramsLoss(model)(batch)["matches"], literal / batch.tokens, model)


@settings(max_examples=15)
@given(pairs_of(2, 5))
def test_ctcs_bigram_f1_is_a_sum_over_every_alignment(pairs):
    def collapsed(alignment):
        return [token for token, _ in groupby(alignment) if token != BLANK]

    model, batch = randomised(CTC, SIZE.replace(convolution=3)), Batch.of(*zip(*pairs, strict=True))
    literal = 0
    for source, target in pairs:
        p = model(model.encode(pad([source])))[0].exp()
        matches, total = over_every_output(p, [BLANK, 5, 6], collapsed, target)
        literal += 2 * matches / max(total + len(target) - 1, 1)
    assert_same_value_and_gradient(BigramF1Loss(model)(batch)["f1"], literal / len(pairs), model)
