"""The estimators, the round trip, and whole runs with monolingual text."""

import copy
import shutil
from collections import Counter
from itertools import islice

import pandas as pd
import pytest
import torch
from conftest import TINY_BT, mgmo, with_reports, write_corpus
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import mgmo_nb
from mgmo_nb import MgmoError, Translator, crt_bt
from mgmo_nb.crt_bt import (
    BT_SYSTEMS,
    BackTranslation,
    BackTranslationSettings,
    RoundTripModels,
    Variant,
    _dense_round_trip,
    crt,
    forcing_noise,
    gumbel_softmax,
    infer,
    kl_divergence,
    round_trip,
    straight_through,
    variant,
)
from mgmo_nb.data import pad
from mgmo_nb.models.decoding import Decoding
from mgmo_nb.models.teacher import LanguageModel, Teacher
from mgmo_nb.models.transformer import ModelSettings
from mgmo_nb.objectives.objective import Monolingual
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.stages.back_translation import bt_updates
from mgmo_nb.stages.preparation import PreparedData
from mgmo_nb.text.corpus import open_corpus
from mgmo_nb.text.store import TokenStore
from mgmo_nb.text.tokenizer import EOS, FIRST_TOKEN, PAD
from mgmo_nb.training.trainer import TrainingSettings

SIZE = ModelSettings(width=16, feed_forward=16, encoder_layers=1, decoder_layers=2)
SENTENCES = [[5, 6, 7, 8], [6], [7, 7, 5, 6, 8, 8], [8, 5], [9, 9, 5], [5]]
Y, GREEDY = pad(SENTENCES), torch.zeros(6, dtype=torch.bool)
NONE_REUSED, SOME_REUSED = pad([[PAD]] * 6), pad([[], [9, 9, 8], [], [5], [], []])


@pytest.fixture
def models():
    """Untrained, and made to end some latents early and run others to the limit."""
    torch.manual_seed(3)
    trio = RoundTripModels(
        Teacher(SIZE, 10, 14), Teacher(SIZE, 10, 14), LanguageModel(SIZE, 10, 14).requires_grad_(False)
    )
    with torch.no_grad():
        for parameter in trio.inferring.decoder.parameters():
            parameter.mul_(3 if parameter.dim() > 1 else 1)
    return trio


def gradients(loss, models):
    named = [
        (f"{role}.{name}", p)
        for role in RoundTripModels._fields[:2]
        for name, p in getattr(models, role).named_parameters()
    ]
    found = torch.autograd.grad(loss, [p for _, p in named], retain_graph=True, materialize_grads=True)
    return {name: gradient for (name, _), gradient in zip(named, found, strict=True)}


def reached(loss, models):
    """Such as {"inferring.encoder", "reconstructing.embedding"}."""
    names = [name.split(".") for name, gradient in gradients(loss, models).items() if gradient.any()]
    return {f"{role}.{part.removesuffix('_norm')}" for role, part, *_ in names}


def whole(role):
    return {f"{role}.{part}" for part in ("embedding", "encoder", "decoder")}


numbers = st.lists(st.floats(-5, 5), min_size=4, max_size=4).map(lambda x: torch.tensor(x, dtype=torch.float64))


@given(numbers, numbers, numbers, st.integers(0, 3), st.sampled_from([0, 0.0005, 1]))
def test_estimators_have_a_one_hots_value_and_a_softmaxs_gradient(logits, noise, upstream, word, lam):
    logits, word = logits.requires_grad_(), torch.tensor(word)
    lift = F.one_hot(word, 4) * (logits.max() - logits.min() + 1e-3).detach()
    for z, chosen, noisy in [
        (crt(logits.softmax(-1), word, lam), word, logits),
        (gumbel_softmax(logits, noise, lam), (logits + noise).argmax(), logits + noise),
        (gumbel_softmax(logits, forcing_noise(logits, word), lam), word, logits + lift),
    ]:
        p = noisy.softmax(-1).detach()
        assert z.tolist() == F.one_hot(chosen, 4).tolist()
        torch.testing.assert_close(torch.autograd.grad(z, logits, upstream)[0], lam * p * (upstream - p @ upstream))


@pytest.mark.parametrize("coin", [0, 1])
def test_the_binary_estimator_is_crt_with_two_classes(coin):
    p = torch.tensor(0.3, requires_grad=True)
    binary, categorical = straight_through(p, torch.tensor(coin)), crt(torch.stack([1 - p, p]), torch.tensor(coin), 1)
    assert binary == categorical[1] == coin
    assert torch.autograd.grad(7 * binary, p)[0] == torch.autograd.grad(7 * categorical[1], p)[0] == 7


@given(numbers, numbers)
def test_kl_is_pytorchs(q, prior):
    expected = torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=x) for x in (q, prior)))
    assert kl_divergence(q, prior).item() == pytest.approx(expected.item(), abs=1e-5)


def assert_same(fast, dense, models):
    assert fast.latents.equal(dense.latents) and len(set((fast.latents != PAD).sum(1).tolist())) > 1
    for term in ("reconstruction", "kl"):
        torch.testing.assert_close(getattr(fast, term), getattr(dense, term))
        ours, theirs = (gradients(getattr(form, term), models) for form in (fast, dense))
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("reused", [NONE_REUSED, SOME_REUSED, Y], ids=["fresh", "mixed", "reused"])
@pytest.mark.parametrize("encoder_only", [False, True])
@pytest.mark.parametrize("estimator", ["crt", "forced_gumbel"])
def test_fast_path_is_the_dense_form(models, estimator, encoder_only, reused):
    settings = Variant(estimator=estimator, encoder_only=encoder_only, lam=0.5)
    assert_same(*(form(models, Y, reused, GREEDY, settings, 0.1) for form in (round_trip, _dense_round_trip)), models)


@pytest.mark.parametrize("reused", [NONE_REUSED, SOME_REUSED], ids=["fresh", "mixed"])
@pytest.mark.parametrize("estimator", ["crt", "forced_gumbel"])
def test_the_authors_settings_are_the_dense_form_too(models, estimator, reused):
    models = copy.deepcopy(models)
    settings = Variant(estimator=estimator, encoder_only=False, lam=0.5, latent_tokens=150)
    for model in models[:2]:
        model.size = model.size.replace(source_end=True)
    assert_same(*(form(models, Y, reused, GREEDY, settings) for form in (round_trip, _dense_round_trip)), models)


@pytest.mark.parametrize("source_end", [False, True])
def test_the_end_token_passes_the_gradient_only_if_it_is_read(models, source_end):
    models = copy.deepcopy(models)
    models.reconstructing.size = models.reconstructing.size.replace(source_end=source_end)
    states = []
    models.inferring.register_forward_hook(lambda *call: states.append(call[-1]))
    terms = round_trip(models, Y[:1], NONE_REUSED[:1], GREEDY[:1], Variant(lam=1))
    (gradient,) = torch.autograd.grad(terms.reconstruction, states)
    assert gradient[0, 0].any() and gradient[0, -1].any() == source_end


def test_sampling_by_word_draws_just_the_chosen_words(models):
    model, y = models.inferring, Y[:1].expand(200, -1)
    second_only = (torch.arange(model.max_tokens + 1) == 1).expand(200, -1)
    latents, _ = infer(model, model.encode(y), second_only, Variant())
    scores = model.logits(model(model.encode(y), latents))[:, :-1] + crt_bt.forbidden(model, 0)
    is_greedy = (scores.argmax(-1) == latents) | (latents == PAD)
    assert (~is_greedy).any(0).nonzero().tolist() == [[1]]


def test_latent_tokens_lifts_the_cut(models):
    endless = copy.deepcopy(models.inferring)
    step = endless.step
    endless.step = lambda *arguments: step(*arguments).index_fill(1, torch.tensor(EOS), -torch.inf)
    encoded, length = endless.encode(Y[:1]), int((Y[0] != PAD).sum())
    found = [infer(endless, encoded, GREEDY[:1], Variant(stretch=1, latent_tokens=n))[0].shape[1] for n in (0, 3, 150)]
    assert found == [length + 2, 3, endless.max_tokens]


def test_gumbels_gradient_pass_uses_the_noise_that_chose_the_words(models, monkeypatch):
    settings = variant("e2e_gst", BackTranslationSettings(encoder_only=False))
    torch.manual_seed(0)
    _, noise = infer(models.inferring, models.inferring.encode(Y), ~GREEDY, settings)
    torch.manual_seed(0)
    fast = round_trip(models, Y, NONE_REUSED, ~GREEDY, settings)
    steps = iter(F.pad(noise, (0, 0, 0, 1)).unbind(1))
    monkeypatch.setattr(crt_bt, "gumbel_noise", lambda like: next(steps))
    assert_same(fast, _dense_round_trip(models, Y, NONE_REUSED, ~GREEDY, settings), models)


def test_greedy_latents_are_the_translators_greedy_search(models):
    latents, _ = infer(models.inferring, models.inferring.encode(Y), GREEDY, Variant())
    expected = models.inferring.generate(Y, Decoding(beam=1)).ids
    for latent, translation, sentence in zip(latents, expected, SENTENCES, strict=True):
        assert latent[latent != PAD].equal(translation[translation != PAD][: 2 * len(sentence) + 2])


@pytest.mark.parametrize("estimator", ["crt", "gumbel"])
def test_sampled_latents_follow_the_model(models, estimator):
    model, many = models.inferring, Y[:1].expand(4000, -1)
    latents, _ = infer(model, model.encode(many), torch.ones(4000, dtype=torch.bool), Variant(estimator=estimator))
    first, second = model.logits(model(model.encode(Y[:1]), latents[:1, :1]))[0]
    torch.testing.assert_close(
        latents[:, 0].bincount(minlength=10)[FIRST_TOKEN:] / 4000, first[FIRST_TOKEN:].softmax(-1), atol=0.03, rtol=0
    )
    ends = (latents[latents[:, 0] == latents[0, 0], 1] == PAD).float().mean()
    assert abs(ends - second[[EOS, *range(FIRST_TOKEN, 10)]].softmax(-1)[0]) < 0.05


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("encoder_only", [False, True])
@pytest.mark.parametrize("lam", [0, 0.0005])
def test_which_parameters_each_term_reaches(models, lam, encoder_only, bf16):
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        terms = round_trip(models, Y, SOME_REUSED, GREEDY, Variant(lam=lam, encoder_only=encoder_only))
    inferring = {"inferring.encoder"} if encoder_only else whole("inferring")
    assert reached(terms.kl, models) == inferring
    assert reached(terms.reconstruction, models) == whole("reconstructing") | (inferring if lam else set())
    if not encoder_only:  # a weight that generation had cast first would be left out
        assert all(g.any() for name, g in gradients(terms.kl, models).items() if name.startswith("inferring"))


def test_lambda_scales_only_what_reconstruction_sends_to_the_inferring_model(models):
    one, half = (round_trip(models, Y, NONE_REUSED, GREEDY, Variant(lam=lam)) for lam in (1, 0.5))
    torch.testing.assert_close(gradients(half.kl, models), gradients(one.kl, models))
    expected = {
        n: g / (2 if n.startswith("inferring") else 1) for n, g in gradients(one.reconstruction, models).items()
    }
    torch.testing.assert_close(gradients(half.reconstruction, models), expected)


def test_the_inferring_model_has_no_dropout_and_gets_it_back(models):
    expected = round_trip(models, Y, NONE_REUSED, GREEDY, Variant())
    models.inferring.set_dropout(0.5)
    assert round_trip(models, Y, NONE_REUSED, GREEDY, Variant()).kl == expected.kl
    assert models.inferring.training and all(p.requires_grad for p in models.inferring.parameters())


@pytest.fixture
def text(tmp_path):
    TokenStore.write(tmp_path, zip(SENTENCES))
    return TokenStore(tmp_path, sides=1)


def latents_after(objective, progress):
    objective(Monolingual(0, Y, torch.arange(6), 23, progress))
    return objective.memories[0].read(torch.arange(6))


def test_memory_and_annealing(models, text):
    def objective(**settings):
        return BackTranslation(models[:2], [], [text, text], Variant(alpha=0, **settings))

    fresh, reusing, never_sampling = objective(reuse=0, sampled=1), objective(reuse=1), objective(reuse=0, sampled=0)
    greedy = latents_after(fresh, progress=0)
    assert latents_after(never_sampling, 1).equal(greedy) and not latents_after(fresh, 1).equal(greedy)
    assert latents_after(reusing, 0).equal(greedy)  # an empty memory has nothing to reuse
    reusing.load_state_dict(fresh.state_dict())
    assert latents_after(reusing, 0).equal(fresh.memories[0].read(torch.arange(6)))


@pytest.mark.parametrize("system", BT_SYSTEMS)
def test_an_update_stays_on_its_device_and_its_parts_add_up(models, text, tmp_path, system):
    TokenStore.write(tmp_path / "pairs", zip(SENTENCES, SENTENCES[::-1], strict=True))
    pairs, settings = TokenStore(tmp_path / "pairs"), variant(system, BackTranslationSettings(reuse=0))
    objective, totals = BackTranslation(models[:2], [models.prior] * 2, [text] * 2, settings), []
    for accumulate in (1, 3):
        parts = next(bt_updates(pairs, [text] * 2, settings, TrainingSettings(accumulate=accumulate), seed=0))
        with torch.device("meta"):
            figures = pd.DataFrame({name: x.item() for name, x in objective(part).items()} for part in parts)
        assert len(figures) == 4 * accumulate and figures.loss.notna().all()
        totals.append(figures.sum())
    for name in ["bilingual"] + ["reconstruction"] * (settings.estimator != "gumbel"):
        assert totals[0][name] == pytest.approx(totals[1][name], rel=1e-5)


def test_multi30k_bt_gives_no_monolingual_sentence_a_translation(data_dir):
    full, corpus = (open_corpus(load_recipe(name).data, data_dir) for name in ("multi30k", "multi30k-bt"))
    pairs, german, english = (
        list(read()) for read in (corpus.train, corpus.monolingual["de"], corpus.monolingual["en"])
    )
    assert (len(pairs), len(german), len(english)) == (5000, 12_000, 12_000)
    known_de, known_en = {*german, *(de for de, _ in pairs)}, {*english, *(en for _, en in pairs)}
    de_times, en_times = map(Counter, zip(*full.train(), strict=True))
    once = [(de, en) for de, en in full.train() if de_times[de] == en_times[en] == 1]  # a few captions are repeated
    assert len(once) > 28_800
    assert {(de, en) for de, en in once if de in known_de and en in known_en} == set(pairs) & set(once)
    assert all(de in known_de or en in known_en for de, en in once)


@pytest.fixture(scope="module")
@with_reports()
def rehearsal(tmp_path_factory):
    return mgmo_nb.run(TINY_BT, tmp_path_factory.mktemp("bt"), scale=0.05)


@pytest.fixture
def folder(rehearsal, tmp_path):
    return shutil.copytree(rehearsal.folder, tmp_path / "run")


def test_a_rehearsal_trains_every_system_both_ways(rehearsal):
    systems = ["bilingual", *BT_SYSTEMS]
    assert rehearsal.scores.groupby(["system", "direction"], sort=False).size().to_dict() == {
        (system, direction): 4 for system in systems for direction in ("en-de", "de-en")
    }
    assert rehearsal.table("stages").dropna(subset="system").updates.nunique() == 1
    assert "perplexity" in (rehearsal.folder / "report.html").read_text()
    models = [rehearsal.folder / "models" / f"{system}{way}" for system in systems for way in ("", ".de-en.seed1")]
    assert len({(model / "model.safetensors").read_bytes() for model in models}) == 16

    sources = (rehearsal.folder / "test.de").read_text().splitlines()
    scored = (rehearsal.folder / "hypotheses/test/e2e_crt.de-en.seed1.beam.txt").read_text().splitlines()
    assert (
        Translator.load(rehearsal.folder / "models/e2e_crt.de-en.seed1", engine="torch").translate(sources, raw=True)
        == scored
    )


def test_lambda_zero_is_the_control_and_is_not_trained_again(folder):
    before = set(folder.glob("stages/*"))
    mgmo("sweep", TINY_BT, "--run-dir", folder, "--scale", 0.05, "--set", "run.systems=e2e_crt", "--vary", "bt.lam=0")
    assert set(pd.read_csv(folder / "sweep.csv").stage.str[:8]) == {"bt_as_kl"}
    assert set(folder.glob("stages/*")) == before


def test_a_model_trained_from_scratch_is_its_own_base_in_a_sweep(folder):
    options = ["--run-dir", folder, "--set", "run.systems=base,bilingual", "--scale", 0.05]
    printed = mgmo("sweep", TINY_BT, *options, "--vary", "decoding.beam=2")
    rows = pd.read_csv(folder / "sweep.csv").query("setting == 'decoding.beam'")
    assert "en-de" in printed and "de-en" in printed
    assert set(rows.base) == set(rows.stage[rows.system == "base"]) and rows.stage.nunique() == 2


def test_the_benchmark_times_every_form(folder, tmp_path):
    mgmo("bench", "crt", TINY_BT, "--run-dir", folder, "--scale", 0.05, "--rounds", 2, "--record", tmp_path / "b.csv")
    table = pd.read_csv(tmp_path / "b.csv").set_index("form")
    assert {"e2e_crt", "dense", "e2e_gst", "e2e_gst_lambda", "e2e_gst_lambda_fo"} <= set(table.index)
    assert table.ratio["e2e_crt"] == 1 and (table.ms > 0).all()


def test_own_monolingual_text_is_cleaned_and_filtered(tmp_path, pairs):
    train, test = write_corpus(tmp_path / "train", pairs[:100]), write_corpus(tmp_path / "test", pairs[100:110])
    alone = write_corpus(tmp_path / "alone", [*pairs[108:120], ("", "..."), (f" {pairs[100][0]}", "Neu.")])
    changes = {"data.train": train, "data.test": test, "data.valid": "", "run.systems": "basic_bt"}
    changes |= {"data.mono_source": f"{alone}.en", "data.mono_target": f"{alone}.de"}
    notes = mgmo_nb.run(TINY_BT, tmp_path / "run", changes=changes, scale=0.01).manifest.notes
    assert "Kept 90 of 90" in notes[0] and "Kept 10 of 14" in notes[1] and "3 for standing in a held-out" in notes[1]
    data = PreparedData(next(tmp_path.glob("run/stages/monolingual-*")))
    kept = [data.tokenizer.decode(ids.tolist()) for (ids,) in islice(data.monolingual("de"), 11)]
    assert kept == [*(german for _, german in pairs[110:120]), "Neu."]


@pytest.mark.parametrize("content, message", [(None, "Cannot read"), ("", "has no text"), ("\n \n", "has no text")])
def test_missing_or_empty_monolingual_text_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "mono").write_text(content)
    with pytest.raises(MgmoError, match=message):
        mgmo_nb.run("toy-bt", tmp_path / "run", changes={"data.mono_target": tmp_path / "mono"})
    assert not (tmp_path / "run").exists()


def test_back_translation_without_monolingual_text_is_refused(tmp_path, own):
    with pytest.raises(MgmoError, match="data.mono_target=FILE"):
        mgmo_nb.run("toy-bt", tmp_path / "run", changes=own)
