"""Updates that are made of several groups of sentences, each with its own length."""

from itertools import islice

import numpy as np
import pytest
import torch

from mgmo_nb.data import Batch
from mgmo_nb.models.transformer import ModelSettings
from mgmo_nb.nat_model import CTC
from mgmo_nb.objectives.ctc import CTCLoss
from mgmo_nb.stages.training import _updates
from mgmo_nb.text.store import TokenStore
from mgmo_nb.text.tokenizer import PAD
from mgmo_nb.training.trainer import TrainingSettings


@pytest.fixture
def updates(tmp_path):
    rng = np.random.default_rng(0)
    TokenStore.write(tmp_path, (rng.integers(5, 30, (2, length)) for length in [1, 3, 6, 12] * 100))

    def first(count, groups, done=0):
        stream = _updates(TokenStore(tmp_path), TrainingSettings(tokens=96), 1, done, groups, is_reversed=False)
        return list(islice(stream, count))

    return first


def test_an_update_mixes_lengths_within_its_budget(updates):
    mixed = updates(20, groups=4)
    assert sum(len({part.source.shape[1] for part in parts}) > 1 for parts in mixed) >= 15
    assert all(72 < sum(part.source.numel() for part in parts) <= 96 for parts in mixed)


def test_the_parts_have_the_loss_of_one_batch_that_holds_them_all(updates):
    torch.manual_seed(0)
    loss = CTCLoss(CTC(ModelSettings(width=16, feed_forward=16, encoder_layers=1, decoder_layers=1), 30, 12)).eval()
    for parts in updates(3, groups=4):
        sources = [row[row != PAD].tolist() for part in parts for row in part.source]
        targets = [row[row != PAD].tolist() for part in parts for row in part.target]
        torch.testing.assert_close(sum(loss(part)["loss"] for part in parts), loss(Batch.of(sources, targets))["loss"])


def test_a_resumed_run_goes_on_with_the_same_updates(updates):
    whole, resumed = updates(30, groups=4)[25:], updates(5, groups=4, done=25)
    assert [[x.source.tolist() for x in parts] for parts in whole] == [
        [x.source.tolist() for x in parts] for parts in resumed
    ]
