"""Text as other toolkits leave it gives the corpus and the scores of the plain text."""

import json
import re

import pytest
import sacrebleu
from conftest import mgmo, write_corpus
from sacremoses import MosesTokenizer

from mgmo_nb.core.files import write_lines
from mgmo_nb.core.messages import MgmoWarning
from mgmo_nb.text.corpus import open_corpus
from mgmo_nb.text.data_settings import DataSettings

REFERENCES = [f"The neighbour's {n} well-fed dogs, he said, are barking again." for n in range(40)]
OUTPUTS = [line.replace("again", "today").replace("said", "says") for line in REFERENCES]


def moses(line, escape=True):
    return MosesTokenizer("en").tokenize(line, aggressive_dash_splits=escape, return_str=True, escape=escape)


def bpe(line):
    return re.sub(r"\b([a-z]{3})([a-z]{3,})", r"\1@@ \2", line)


FORMS = {
    "@@": bpe,
    "▁": lambda line: " ".join(re.findall(r"▁?(?:\w{1,4}|[^\w▁])", "▁" + line.replace(" ", "▁"))),
    "&apos;": lambda line: bpe(moses(line)),
}


def score(folder, outputs, references, *options):
    write_lines(folder / "hyp", outputs)
    write_lines(folder / "ref", references)
    return json.loads(mgmo("score", folder / "hyp", "--ref", folder / "ref", "--json", *options))[0]["bleu"]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_marks_do_not_change_a_score(form, tmp_path):
    true = sacrebleu.corpus_bleu(OUTPUTS, [REFERENCES]).score
    outputs, references = ([*map(form, lines)] for lines in (OUTPUTS, REFERENCES))
    assert score(tmp_path, outputs, references) == score(tmp_path, outputs, REFERENCES) == true
    assert score(tmp_path, outputs, references, "--detokenize", "never") > true


def test_tokenised_bleu_joins_only_the_subwords(tmp_path):
    outputs, references = ([moses(line, escape=False) for line in lines] for lines in (OUTPUTS, REFERENCES))
    expected = sacrebleu.corpus_bleu(outputs, [references], tokenize="none").score
    assert score(tmp_path, map(bpe, outputs), references, "--tokenize", "none") == expected


@pytest.fixture
def opened(tmp_path):
    def opened(form, format_1=False, **more):
        prefix = write_corpus(tmp_path / "c", [(form(line), f"Satz {n}.") for n, line in enumerate(REFERENCES)])
        write_lines(tmp_path / "distilled", map(form, OUTPUTS))
        names = {"train": str(prefix), "distilled": str(tmp_path / "distilled")}
        return open_corpus(DataSettings(source="de", target="en", **names, **more), format_1=format_1)

    return opened


@pytest.mark.parametrize("marks", FORMS)
def test_marks_do_not_change_a_corpus_and_are_named(marks, opened, capsys):
    plain = opened(str)
    expected = plain.fingerprint, plain.distilled.fingerprint
    marked = opened(FORMS[marks])
    assert (marked.fingerprint, marked.distilled.fingerprint) == expected and marks in capsys.readouterr().err
    assert marks in opened(FORMS[marks], format_1=True).test[0][1]


def test_spaces_alone_get_a_warning_and_a_way_out(opened):
    with pytest.warns(MgmoWarning, match="space before its full stops.*data.detokenize=always"):
        assert opened(lambda line: moses(line, escape=False)).test[0][1].endswith(" .")
    assert opened(lambda line: moses(line, escape=False), detokenize="always").fingerprint == opened(str).fingerprint
