"""The models that come with the package: by name, within their size, and as good as their cards say."""

import pytest
from conftest import mgmo

import mgmo_nb
from mgmo_nb.inference.pretrained import pretrained_models, read_card
from mgmo_nb.metrics.scores import corpus_bleu
from mgmo_nb.runs.packing import CARD_SLICE, pack_model
from mgmo_nb.text.corpus import open_corpus
from mgmo_nb.text.data_settings import DataSettings
from mgmo_nb.text.downloads import europarl_pairs, news_pairs

MODELS = pretrained_models()


def test_they_are_listed_with_their_cards_and_fit_their_budget():
    assert {f"europarl-fr-en-{system}" for system in ("teacher", "cmlm", "mgmo", "best", "at_student")} <= set(MODELS)
    assert [line.split()[0] for line in mgmo("models").splitlines()[: len(MODELS)]] == list(MODELS)
    assert all(word in mgmo("models", name) for name in MODELS for word in ("Terms: ", "mgmo run", "Bad at: "))
    assert sum(path.stat().st_size for folder in MODELS.values() for path in folder.iterdir()) <= 32e6


@pytest.mark.parametrize("verb", ["translate", "models"])
def test_an_unknown_name_gets_the_nearest(verb):
    assert "Did you mean europarl-fr-en-mgmo?" in mgmo(verb, "europarl-fr-en-mgmoo", ok=False)


@pytest.mark.parametrize("name", MODELS)
def test_a_cards_bleu_holds_on_a_slice(name, data_dir):
    corpus, source, target, _ = name.split("-")
    if corpus == "general":  # its whole corpus takes long to read
        test = [pair[:: 1 if source == "fr" else -1] for pair in news_pairs("newstest2014", data_dir)]
    elif corpus == "europarl":
        test = list(europarl_pairs("test", source, target, data_dir)())
    else:
        test = open_corpus(DataSettings(corpus=corpus, source=source, target=target), data_dir).test
    sources, references = zip(*test[CARD_SLICE], strict=True)
    lines = mgmo_nb.Translator.load(name, engine="torch").translate(sources, raw=True)
    assert corpus_bleu(lines, references) == pytest.approx(read_card(name)["scores"]["slice_bleu"], abs=0.15)


def test_one_command_fine_tunes_the_pretrained_cmlm(data_dir, tmp_path):
    few = [word for split in ("train", "valid", "test") for word in ("--set", f"data.{split}_pairs=10")]
    said = mgmo("run", "europarl-finetune", "--data-dir", data_dir, "--run-dir", tmp_path, "--scale", 0.005, *few)
    assert "BLEU gain" in said and {path.name for path in tmp_path.glob("models/*")} >= {"cmlm", "mo", "mgmo"}


@pytest.mark.parametrize("int8, share", [(False, 0.55), (True, 0.35)])
def test_a_packed_model_is_smaller_and_has_the_scores_of_its_own_weights(model, pairs, tmp_path, int8, share):
    pack_model(model, tmp_path, pairs[:40], int8, summary="A test.")
    sizes = [(folder / "model.safetensors").stat().st_size for folder in (tmp_path, model)]
    lines = mgmo_nb.Translator.load(tmp_path, engine="torch").translate([source for source, _ in pairs[:40]], raw=True)
    expected = corpus_bleu(lines, [target for _, target in pairs[:40]])
    before, after = (mgmo_nb.Translator.load(x).model.embedding.weight for x in (model, tmp_path))
    assert (before - after).abs().max() < before.abs().max() / 200
    assert sizes[0] < share * sizes[1] and read_card(tmp_path)["scores"]["bleu"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "direction, line, expected",
    [
        ("fr-en", "Bonjour, comment allez-vous ?", "Hello, how are you?"),
        ("fr-en", "Le chat dort sur le canapé.", "The cat sleeps on the couch."),
        ("fr-en", "Salut, ça va ?", "Hi, how are you?"),
        ("fr-en", "Je m'appelle Zoltan.", "My name is Zoltan."),
        ("fr-en", "Bonsoir à tous.", "Good evening everyone."),
        ("en-fr", "Hello, how are you?", "Bonjour, comment allez-vous ?"),
        ("en-fr", "Good morning, how are you?", "Bonjour, comment allez-vous ?"),
        ("en-fr", "Please", "S'il vous plaît"),
        ("en-fr", "moon", "lune"),
        ("en-fr", "What time is it?", "Quelle heure est-il ?"),
        ("en-fr", "eight", "huit"),
        ("en-fr", "My name is Fatou.", "Je m'appelle Fatou."),
        ("en-fr", "Where is the nearest station?", "Où est la gare la plus proche ?"),
    ],
)
def test_the_general_models_greet_and_keep_names(direction, line, expected):
    assert mgmo_nb.Translator.load(f"general-{direction}-best", "cpu").translate([line]) == [expected]
