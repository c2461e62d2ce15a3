"""CTC, GLAT and OaXE, each against a literal form or a library's."""

import math
from itertools import groupby, product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.gleu_score import sentence_gleu
from torch.nn import functional as F

from mgmo_nb.data import Batch, pad
from mgmo_nb.mgmo import MgmoSettings, draw
from mgmo_nb.models.ctc import BLANK, collapse
from mgmo_nb.models.decoding import Decoding
from mgmo_nb.models.transformer import ModelSettings
from mgmo_nb.nat_model import CMLM, CTC, CMLMLoss, fits, log_likelihood, slots_of
from mgmo_nb.objectives import ctc_mo, glat
from mgmo_nb.objectives.ctc import CTCLoss, best_alignment
from mgmo_nb.objectives.ctc_mo import CTCMO
from mgmo_nb.objectives.glat import GLATLoss
from mgmo_nb.objectives.oaxe import OaXELoss
from mgmo_nb.text.tokenizer import MASK, PAD

SIZE = ModelSettings(width=16, feed_forward=16, encoder_layers=1, decoder_layers=1)
BATCH = Batch.of([[5, 6, 7, 8], [6], [7, 7, 5], [8]], [[6, 6, 5], [8, 7, 6, 5, 5], [7], [5, 6]])  # one does not fit
CPU, tokens = torch.device("cpu"), st.integers(5, 8)
pair_lists = st.lists(
    st.tuples(st.lists(tokens, min_size=1, max_size=3), st.lists(tokens, min_size=1, max_size=5)),
    min_size=1,
    max_size=3,
)


def new(kind):
    torch.manual_seed(0)
    return kind(SIZE, 9, 12).eval()


def spelt(alignment):
    return [token for token, _ in groupby(alignment) if token not in (BLANK, PAD)]


def gradient(loss, model):
    parts = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


@given(st.lists(st.lists(st.sampled_from([BLANK, 5, 6]), min_size=1, max_size=9), min_size=1, max_size=4))
def test_collapsing_merges_neighbours_and_then_drops_blanks(alignments):
    assert [row[row != PAD].tolist() for row in collapse(pad(alignments))] == list(map(spelt, alignments))


@given(pair_lists)
def test_the_loss_on_few_columns_is_pytorchs_on_all(pairs):
    model, batch = new(CTC), Batch.of(*zip(*pairs, strict=True))
    log_probs = model(model.encode(batch.source)).transpose(0, 1)
    lengths = 2 * (batch.source != PAD).sum(1), (batch.target != PAD).sum(1)
    theirs = F.ctc_loss(log_probs, (batch.target - 4).clamp(min=0), *lengths, reduction="sum", zero_infinity=True)
    ours = CTCLoss(model)(batch)["loss"] * batch.tokens
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(gradient(ours, model), gradient(theirs, model), atol=1e-4, rtol=1e-4)


@given(pair_lists)
def test_the_best_alignment_is_the_likeliest_of_all(pairs):
    model, batch = new(CTC), Batch.of(*zip(*pairs, strict=True))
    encoded = model.encode(batch.source)
    log_probs, real = model(encoded).detach(), slots_of(encoded)
    found = best_alignment(model.choices(log_probs, batch.target), batch.target, real)
    for n, (source, target) in enumerate(pairs):
        table = [dict(zip(model.columns.tolist(), row, strict=True)) for row in log_probs[n].tolist()]
        paths = [path for path in product({BLANK, *target}, repeat=2 * len(source)) if spelt(path) == target]
        scores = {path: sum(table[t][token] for t, token in enumerate(path)) for path in paths}
        assert fits(batch.target, real)[n] == bool(paths)
        if paths:
            ours = tuple([BLANK, *target][column] for column in found[n, real[n]])
            assert scores[ours] == pytest.approx(max(scores.values()), abs=1e-4)


def test_a_glance_sums_over_the_alignments_that_agree_with_it(monkeypatch):
    model, batch, shown = new(CTC), Batch.of([[5, 6]], [[7, 8]]), torch.tensor([[False, True, False, False]])
    monkeypatch.setattr("mgmo_nb.objectives.ctc.choose_positions", lambda real, count: shown)
    encoded = model.encode(batch.source)
    answer = best_alignment(model.choices(model(encoded), batch.target), batch.target, slots_of(encoded))
    token = [BLANK, 7, 8][answer[0, 1]]
    p = model(encoded, torch.tensor([[MASK, token, MASK, MASK]]))[0].exp()
    column = {token: n for n, token in enumerate(model.columns.tolist())}
    paths = [path for path in product([BLANK, 7, 8], repeat=4) if spelt(path) == [7, 8] and path[1] == token]
    total = sum(math.prod(p[t, column[path[t]]] for t in (0, 2, 3)) for path in paths)
    torch.testing.assert_close(CTCLoss(model, (0.5, 0.5))(batch)["loss"], -total.log() / 2)


def test_a_target_that_does_not_fit_teaches_nothing():
    model, batch = new(CTC), Batch.of([[5]], [[6, 6]])
    loss = CTCLoss(model, (1, 1))(batch)["loss"]
    assert loss == 0 and not gradient(loss, model).any()
    model.writable[7] = False
    assert CTCLoss(model)(Batch.of([[5]], [[7]]))["loss"] == 0 < CTCLoss(model)(Batch.of([[5]], [[6]]))["loss"]
    assert log_likelihood(torch.zeros(1, 2, 3), batch.target, torch.ones(1, 2, dtype=torch.bool)) == 0


def test_ctc_writes_something_and_only_what_it_may():
    model = new(CTC)
    model.writable[[5, 7]] = False
    for towards_blank in (0, 100):
        model.decoder_norm.bias.data = towards_blank * model.embedding.weight.data[BLANK]
        together = model.generate(BATCH.source, Decoding()).ids
        assert set(together[:, 0].tolist()) <= {6, 8} and set(together.flatten().tolist()) <= {PAD, 6, 8}
        for source, ids in zip(BATCH.source, together, strict=True):
            assert model.generate(source[None, source != PAD], Decoding()).ids[0].tolist() == ids[ids != PAD].tolist()
    assert (together != PAD).sum(1).tolist() == [1] * 4
    assert model.score(BATCH.source[:1].expand(2, -1), torch.tensor([[6], [7]])).isnan().tolist() == [[False], [True]]


def test_mgmo_on_alignments_is_the_literal_sum(monkeypatch):
    model, K, drawn = new(CTC), 6, []
    monkeypatch.setattr(ctc_mo, "draw", lambda *arguments: drawn.append(draw(*arguments)) or drawn[0])
    ours = CTCMO(model, None, MgmoSettings(samples=K, alpha=0.5, weight=1))(BATCH)["loss"]

    log_probs, literal = model(model.encode(BATCH.source)), 0
    for b, (source, target) in enumerate(zip(BATCH.source, BATCH.target, strict=True)):
        paths, y = drawn[0].view(4, -1, K)[b, : 2 * (source != PAD).sum()].T, target[target != PAD].tolist()
        scores = torch.stack([log_probs[b, range(len(path)), path].sum() for path in paths])
        rewards = [sentence_gleu([y], spelt(model.columns[path].tolist()), max_len=6) for path in paths]
        literal -= (0.5 * scores).softmax(0) @ torch.tensor(rewards) / 4
    torch.testing.assert_close(ours, literal)
    torch.testing.assert_close(gradient(ours, model), gradient(literal, model))


def test_without_a_glance_glat_is_cross_entropy_and_its_ratio_falls(monkeypatch):
    model, ratios = new(CMLM), []
    torch.testing.assert_close(GLATLoss(model, (0, 0))(BATCH), CMLMLoss(model, hide_all=True)(BATCH))
    monkeypatch.setattr(glat, "glance_at", lambda guess, target, ratio: ratios.append(ratio) or target != PAD)
    for progress in (0, 0.5, 1):
        assert GLATLoss(model, (0.5, 0.3))(BATCH._replace(progress=progress))["cross_entropy"] == 0  # all was shown
    assert ratios == pytest.approx([0.5, 0.4, 0.3])


def test_oaxe_does_not_mind_the_order_and_leaves_out_unlikely_tokens():
    model, turned = new(CMLM), BATCH._replace(target=pad([y[y != PAD].tolist()[::-1] for y in BATCH.target]))
    every, some, none = (OaXELoss(model, floor)(BATCH)["cross_entropy"] for floor in (0, 0.25, 0.999))
    torch.testing.assert_close(OaXELoss(model, 0)(turned)["cross_entropy"], every)
    assert every > some > none == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: CTCLoss(new(CTC), (0.5, 0.3)),
        lambda: CTCMO(new(CTC), None, MgmoSettings(samples=4, gamma=1)),
        lambda: GLATLoss(new(CMLM)),
        lambda: OaXELoss(new(CMLM)),
    ],
    ids=["ctc", "best", "glat", "oaxe"],
)
def test_no_tensor_is_made_on_the_default_device(make):
    objective = make()
    with torch.device("meta"):
        loss = objective(BATCH)["loss"]
        loss.backward()
    assert loss.is_cpu and loss.isfinite()


@pytest.mark.parametrize("make", [lambda: CTCLoss(new(CTC)), lambda: OaXELoss(new(CMLM))], ids=["ctc", "oaxe"])
def test_the_parts_of_an_update_add_up(make):
    objective = make()
    torch.testing.assert_close(sum(objective(part)["loss"] for part in BATCH.split(2)), objective(BATCH)["loss"])
