"""A stand-in model writes the human translation, and the user must get just that."""

import re
from collections import Counter

import pytest

from mgmo_nb.core.messages import Faults
from mgmo_nb.models.metadata import ModelMetadata
from mgmo_nb.running_text.path import translate_lines
from mgmo_nb.running_text.pieces import TextHandling, TextPath
from mgmo_nb.text.downloads import europarl_pairs
from mgmo_nb.text.lines import normalize, read_lines
from mgmo_nb.text.tokenizer import Tokenizer

LANGUAGES = ["ar", "de", "fa", "hi", "th", "tr", "zh"]
WHOLE_LINES = TextHandling(split_sentences=False, hints=False)  # the stand-in knows no sentence by itself


def corpus(language, data_dir, most):
    """Pairs of English and that language."""
    if language == "fr":
        pairs = list(europarl_pairs("train", "en", "fr", data_dir)())
    else:
        pairs = [line.split("\t") for line in read_lines(data_dir / f"tatoeba/languages/en-{language}.tsv.gz")]
    return [(normalize(x), normalize(y)) for x, y in pairs[:: len(pairs) // most + 1]]


def human(translation, copies):
    """With `copies`, it writes a stand-in wherever the human wrote that span, as a well-trained model does."""

    def write(piece):
        text = translation
        for span in piece.hidden if copies else ():
            if span.stand_in and span.kind != "mark":
                text = re.sub(rf"(?<!\w){re.escape(span.written)}(?!\w)", span.stand_in, text, count=1)
        return text

    return lambda pieces: list(map(write, pieces))


def changed_lines(pairs, source, target, tokenizer):
    counts = Counter("".join(x for x, _ in pairs))
    alphabet = "".join(character for character, count in counts.items() if count >= 5)
    changed = []
    for placeholders, copies in [(("number", "word", "mark"), True), ((), False)]:
        about = ModelMetadata(source=source, target=target, alphabet=alphabet, placeholders=placeholders)
        path = TextPath(tokenizer, about, max_tokens=4096)
        for line, translation in pairs:
            pieces = path.pieces(path.sentences(line, WHOLE_LINES), WHOLE_LINES)
            if len(pieces) == 1 and pieces[0].source:  # else the model is given another text than the human was
                (written,) = translate_lines(path, human(translation, copies), [line], WHOLE_LINES, Faults())
                changed += [(line, translation, written)] * (written != translation)

    return changed


@pytest.mark.parametrize("most", [1000, pytest.param(30_000, marks=pytest.mark.slow)])
def test_at_most_one_line_in_5000_is_changed(data_dir, most):
    changed, lines = [], 0
    for language in ["fr", *LANGUAGES]:
        pairs = corpus(language, data_dir, most)
        tokenizer = Tokenizer.train([side for pair in pairs[:5000] for side in pair], 4000)
        changed += changed_lines(pairs, "en", language, tokenizer)
        changed += changed_lines([pair[::-1] for pair in pairs], language, "en", tokenizer)
        lines += 2 * len(pairs)
    assert len({(line, translation) for line, translation, _ in changed}) <= lines / 5000, changed[:20]
