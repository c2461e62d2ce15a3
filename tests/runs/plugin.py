"""A user's additions, one of each sort, written against the package's public names alone."""

from difflib import SequenceMatcher

import torch

import mgmo_nb
from mgmo_nb.nat_model import CMLM, CMLMLoss


def likeness(hypotheses, references):
    return [SequenceMatcher(None, h.split(), r.split()).ratio() for h, r in zip(hypotheses, references, strict=True)]


class Confident(mgmo_nb.Objective):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch):
        return {"loss": -self.model.score(batch.source, batch.target).sum() / batch.tokens}


class Gated(CMLM):
    kind = "gated"

    def __init__(self, size, vocab_size, max_tokens):
        super().__init__(size, vocab_size, max_tokens)
        self.gate = torch.nn.Parameter(torch.ones(size.width))

    def forward(self, encoded, slots):
        return self.gate * super().forward(encoded, slots)


mgmo_nb.add_reward("likeness", likeness)
mgmo_nb.add_model(Gated, CMLMLoss)
mgmo_nb.add_objective("confident", Confident, base="gated")
