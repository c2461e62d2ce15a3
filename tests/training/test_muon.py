"""Muon, against PyTorch's."""

import copy

import torch
from hypothesis import strategies as st

from mgmo_nb.data import Batch
from mgmo_nb.models.transformer import ModelSettings
from mgmo_nb.nat_model import CMLM, CMLMLoss
from mgmo_nb.training.trainer import Stepper, TrainingSettings

SIZE = ModelSettings(width=16, feed_forward=16, encoder_layers=1, decoder_layers=1)
BATCH = Batch.of([[5, 6, 7, 8], [6], [7, 7, 5], [8]], [[6, 6, 5], [8, 7, 6, 5, 5], [7], [5, 6]])  # one does not fit
CPU, tokens = torch.device("cpu"), st.integers(5, 8)


def new(kind):
    torch.manual_seed(0)
    return kind(SIZE, 9, 12).eval()


def stepper(objective):
    return Stepper(objective, TrainingSettings(optimizer="muon", weight_decay=0.1, clip=1e9), CPU, "fp32")


def test_muon_moves_matrices_as_pytorchs_does_and_leaves_the_rest_to_adamw():
    ours, plain = (CMLMLoss(new(CMLM), hide_all=True) for _ in range(2))
    step, matrices = stepper(ours), [layer.weight for layer in ours.modules() if isinstance(layer, torch.nn.Linear)]
    first, copies = [x.detach().clone() for x in matrices], copy.deepcopy(matrices)
    theirs = torch.optim.Muon(copies, lr=0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    Stepper(plain, TrainingSettings(weight_decay=0.1, clip=1e9), CPU, "fp32")([BATCH], 0.01)
    stepper(once := copy.deepcopy(ours))([BATCH], 0.01)
    assert once.model.embedding.weight.equal(plain.model.embedding.weight)
    step.optimizer.param_groups[-1]["lr"] = 0.01
    for _ in range(4):
        for x, y in zip(matrices, copies, strict=True):
            x.grad = y.grad = torch.randn_like(x)
        step.optimizer.step(), theirs.step()
    a, b = (torch.cat([(x - x0).flatten() for x, x0 in zip(xs, first, strict=True)]) for xs in (matrices, copies))
    assert (a - b).norm() < 0.04 * b.norm()  # theirs rounds to bfloat16


def test_muon_skips_a_bad_update_and_resumes():
    objectives = [CMLMLoss(new(CMLM), hide_all=True) for _ in range(2)]
    steady, broken = map(stepper, objectives)
    steady([BATCH], 0.01), broken([BATCH], 0.01)
    assert not broken([BATCH._replace(tokens=0)], 0.01)["loss"].isfinite()
    (resumed := stepper(objectives[1])).optimizer.load_state_dict(broken.optimizer.state_dict())
    steady([BATCH], 0.01), resumed([BATCH], 0.01)
    torch.testing.assert_close(*(objective.state_dict() for objective in objectives), atol=0, rtol=0)
