"""A CTC model's n-grams: the table against its equations, and the search against a listing of all alignments."""

import gzip
import math
import pickle
from collections import Counter
from itertools import groupby, product

import numpy as np
import pytest
import torch

from mgmo_nb import MgmoError, Translator
from mgmo_nb.core.files import write_json, write_lines
from mgmo_nb.inference import ngrams
from mgmo_nb.inference.exporting import export_model
from mgmo_nb.inference.ngrams import FIT_STEP, TOKEN_COST, WEIGHT, Ngrams, ngram_table
from mgmo_nb.inference.slots import Slots
from mgmo_nb.models.decoding import Decoding
from mgmo_nb.pipeline.stage import Job
from mgmo_nb.stages.evaluation import tune_length
from mgmo_nb.text.store import TokenStore
from mgmo_nb.text.tokenizer import EOS, PAD, PLACEHOLDERS

SOURCES = [
    "Si nous étions dimanche, j'irais pêcher.",
    "Il n'est plus le garçon timide qu'il était.",
    "La police demanda que le criminel leur remette le pistolet.",
    "Je pense qu'il est grand temps que nous commencions.",
    "Les chercheurs ont découvert que les enfants qui dorment peu ont de moins bonnes notes à l'école.",
]


@pytest.fixture(scope="module")
def searched():
    return Translator.load("general-fr-en-best", "cpu", engine="torch")


@pytest.fixture(scope="module")
def tokenizer(searched):
    return searched.tokenizer


@pytest.fixture(scope="module")
def words(tokenizer):
    return tokenizer.encode("the cat will go home now")


@pytest.fixture(scope="module")
def text(words):
    "Distinct sentences, in which each word has its own likely successors."
    random = np.random.default_rng(0)
    follows = random.dirichlet([0.4] * len(words), len(words))
    sentences = set()
    for length in random.integers(1, 8, 400):
        places = [random.integers(len(words))]
        while len(places) < length:
            places.append(random.choice(len(words), p=follows[places[-1]]))
        sentences.add(tuple(words[place] for place in places))
    return sorted(sentences)


def literal_probability(counts, history, token):
    "Absolute discounting, in which an n-gram that stands once is not listed."
    after = {gram[-1]: count for gram, count in counts.items() if gram[:-1] == history}
    total = sum(after.values())
    if not history:
        return after[token] / total
    own = {last: (count - 0.75) / total for last, count in after.items() if count > 1}
    return own.get(token, 0) + (1 - sum(own.values())) * literal_probability(counts, history[1:], token)


def test_the_fit_is_that_of_the_equations(tokenizer, words, text):
    counts = Counter((token,) for sentence in text for token in (*sentence, EOS))
    for marked in ((EOS, *sentence, EOS) for sentence in text):
        counts.update(marked[at : at + n] for n in (2, 3) for at in range(len(marked) - n + 1))
    table = Ngrams(tokenizer, ngram_table([*text, *text[:50]], len(tokenizer)))
    errors = [
        table.fit(a, b, c) - math.log(literal_probability(counts, (a, b), c) / literal_probability(counts, (), c))
        for a, b, c in product([EOS, *words], repeat=3)
    ]
    assert max(map(abs, errors)) <= 1.5 * FIT_STEP and np.mean(np.abs(errors)) < FIT_STEP / 2  # for the rounding


def test_a_small_table_keeps_the_common_ngrams(tokenizer, words, text, monkeypatch):
    whole = ngram_table(text, len(tokenizer))
    monkeypatch.setattr(ngrams, "_MOST", {2: 5, 3: 5})
    small = ngram_table(text, len(tokenizer))
    assert len(small) <= 9 * 20 < len(whole)
    (b, c), _ = Counter(pair for sentence in text for pair in zip(sentence, sentence[1:], strict=False)).most_common(1)[
        0
    ]
    assert Ngrams(tokenizer, small).fit(EOS, b, c) > 0


def test_the_search_finds_what_a_listing_of_all_alignments_finds(tokenizer, words, text, monkeypatch):
    monkeypatch.setattr(ngrams, "BEAM", 100)
    table, random = Ngrams(tokenizer, ngram_table(text, len(tokenizer))), np.random.default_rng(1)
    changed = 0
    for _ in range(60):
        choices = np.array([random.choice(words, 2, replace=False) for _ in range(5)])
        leads = -np.sort(-random.normal(0, 1.5, choices.shape))
        slots = Slots(np.where(leads[:, 0] > 0, choices[:, 0], PAD).tolist(), choices, leads)

        def score(alignment, slots=slots):
            sentence = [token for token, _ in groupby(alignment) if token != PAD]
            marked = [EOS, EOS, *sentence, EOS]
            fits = sum(map(table.fit, marked, marked[1:], marked[2:]))
            own = sum(slots.leads_at(slot)[token] for slot, token in enumerate(alignment))
            return own + WEIGHT * fits - TOKEN_COST * len(sentence) if sentence else -math.inf

        found = table.realigned([], slots).alignment
        assert score(found) == pytest.approx(max(map(score, product(*map(slots.leads_at, range(5))))))
        changed += found != slots.alignment
    assert 10 < changed < 60


@pytest.mark.parametrize("odd", ["Tom", "7", PLACEHOLDERS[0]])
def test_a_name_a_number_or_a_placeholder_stays_if_it_is_copied(tokenizer, odd):
    table = Ngrams(tokenizer, ngram_table(map(tokenizer.encode, ["we will go", "they will go"]), len(tokenizer)))
    (will, go), token = tokenizer.encode("will go"), tokenizer.encode(odd)[-1]
    slots = Slots([will, token, go], np.array([[will], [token], [go]]), np.array([[9], [0.1], [9]]))
    assert table.realigned([], slots).read().ids == [will, go]
    assert table.realigned(tokenizer.encode(f"voici {odd}"), slots).read().ids == [will, token, go]


def test_no_digit_is_added_however_well_it_fits(tokenizer):
    def written(last):
        text = [f"{first} page {last}" for first in "see read on the a my".split()]
        table = Ngrams(tokenizer, ngram_table(map(tokenizer.encode, text), len(tokenizer)))
        ids = tokenizer.encode(f"page {last}")
        leads = np.array([[9.0]] * (len(ids) - 1) + [[-0.1]])
        return tokenizer.decode(table.realigned([], Slots([*ids[:-1], PAD], np.array(ids)[:, None], leads)).read().ids)

    assert [written("two"), written("2")] == ["page two", "page"]


def test_the_length_ratio_still_sets_the_length(searched):
    short, usual, long = (len("".join(searched.translate(SOURCES, length_ratio=x))) for x in (0.5, 1, 1.3))
    assert short < 0.7 * usual and long > 1.05 * usual


def test_the_tables_survive_saving_exporting_and_pickling(searched, tmp_path):
    searched.save(tmp_path / "model")
    export_model(tmp_path / "model", tmp_path / "export")
    exported = Translator.load(tmp_path / "export")
    expected = searched.translate(SOURCES)
    assert exported.translate(SOURCES) == pickle.loads(pickle.dumps(exported)).translate(SOURCES) == expected
    Translator(searched.model, searched.tokenizer, searched.about.replace(ngrams=b"")).save(tmp_path / "model")
    assert not (tmp_path / "model/ngrams.gz").exists()
    assert Translator.load(tmp_path / "model", engine="torch").translate(SOURCES) != expected


@pytest.mark.parametrize(
    "content",
    [None, b"not compressed", gzip.compress(b"x" * 99)[:-9], gzip.compress(b"other")],
    ids=["missing", "not compressed", "cut short", "other content"],
)
def test_a_missing_or_damaged_table_is_named(searched, tmp_path, content):
    searched.save(tmp_path)
    (tmp_path / "ngrams.gz").unlink()
    if content:
        (tmp_path / "ngrams.gz").write_bytes(content)
    with pytest.raises(MgmoError, match=r"damaged.*ngrams\.gz"):
        Translator.load(tmp_path, "cpu")


@pytest.mark.parametrize("right", ["none", "own", "counted"])
def test_tuning_takes_the_ngrams_with_the_best_validation_bleu(searched, tokenizer, tmp_path, right):
    "The references are the model's own lines, with one of the three tables."
    backwards = [tokenizer.encode(f"{n} {line}")[::-1] for line in searched.translate(SOURCES) for n in range(9)]
    tables = {"none": b"", "own": searched.about.ngrams, "counted": ngram_table(backwards, len(tokenizer))}
    writer = Translator(searched.model, tokenizer, searched.about.replace(ngrams=tables[right], length_ratio=1))
    tokenizer.save(data := tmp_path / "data")
    TokenStore.write(data, [[ids, ids] for ids in backwards])
    write_lines(data / "valid.source", SOURCES)
    write_lines(data / "valid.target", writer.translate(SOURCES, raw=True))
    write_json(data / "data.json", {"source": "fr", "target": "en", "synthetic": False, "max_tokens": 99, "notes": []})
    searched.save(tmp_path / "model/fr-en")
    job = Job("length", tmp_path / "tuned", torch.device("cpu"))
    tune_length(job, tmp_path / "model", data, Decoding(), text=data, is_new=False)
    assert Translator.load(job.folder / "fr-en", engine="torch").about == writer.about
