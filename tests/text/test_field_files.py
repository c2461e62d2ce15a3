"""The field's own files: WMT's test sets, IWSLT's talks, R's tables; and what scores make of them."""

import warnings

import pytest
import sacrebleu
from conftest import TINY, mgmo
from forked import Command

import mgmo_nb
from mgmo_nb.core.messages import MgmoWarning
from mgmo_nb.metrics.scores import Scorer, corpus_bleu
from mgmo_nb.runs.request import Request, plan_of
from mgmo_nb.text.augmentation import augmented
from mgmo_nb.text.data_settings import DataSettings
from mgmo_nb.text.formats import read_sentences
from mgmo_nb.text.own_files import own_pairs
from mgmo_nb.text.store import TokenStore
from mgmo_nb.text.tokenizer import PLACEHOLDERS, Tokenizer

PAIRS = [("Salz & Brot sind da.", "Salt & bread are here."), ('Er sagte "nein", 1 < 2.', 'He said "no", 1 < 2.')]


def segments(side, escape=False):
    lines = [pair[side].replace("&", "&amp;").replace("<", "&lt;") if escape else pair[side] for pair in PAIRS]
    return "".join(f'<seg id="{n}">{line}</seg>\n' for n, line in enumerate(lines, 1))


WMT = f"""<?xml version="1.0" encoding="utf-8"?>
<dataset id="t"><collection id="general"><doc id="a" origlang="de">
<src lang="de"><p>{segments(0, True)}</p></src>
<ref lang="en" translator="A"><p>{segments(1, True)}</p></ref>
<ref lang="en" translator="B"><p><seg id="2">Another.</seg></p></ref>
</doc><doc id="s" testsuite="x"><src lang="de"><p><seg id="1">Nur ein Test.</seg></p></src></doc>
</collection></dataset>"""
SGML = '<{0}set setid="t" srclang="de" trglang="en">\n<doc sysid="ref" docid="a">\n<p>\n{1}</p>\n</doc>\n</{0}set>'
TALK = "<url>http://example.org/1</url>\n<talkid>1</talkid>\n<title>{0}</title>\n{0}\n{1}\n"
IN_R = [
    '"de"\t"en"',
    *(f'"{n}"\t' + "\t".join('"' + x.replace('"', '\\"') + '"' for x in p) for n, p in enumerate(PAIRS, 1)),
]
FILES = {
    "t.xml": {"t.xml": WMT},
    "t-src.de.sgm,t-ref.en.sgm": {
        "t-src.de.sgm": SGML.format("src", segments(0)),
        "t-ref.en.sgm": SGML.format("ref", segments(1)),
    },
    "dev.de-en": {
        f"dev.de-en.{language}.xml": f"<mteval>\n{SGML.format(role, segments(side, True))}</mteval>"
        for side, (language, role) in enumerate([("de", "src"), ("en", "ref")])
    },
    "train.tags.de-en": {
        f"train.tags.de-en.{x}": TALK.format(*side)
        for x, side in zip(["de", "en"], zip(*PAIRS, strict=True), strict=True)
    },
    "r.tsv": {"r.tsv": "\n".join(IN_R)},
    "sheet.tsv": {
        "sheet.tsv": "\n".join("\t".join('"' + x.replace('"', '""') + '"' for x in p) for p in [("de", "en"), *PAIRS])
    },
    "c": {"c.de_AT": "\n".join(x for x, _ in PAIRS), "c.en-GB.txt": "\n".join(y for _, y in PAIRS)},
}


@pytest.mark.parametrize("name", FILES)
def test_the_same_pairs_come_from_each(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for file, content in FILES[name].items():
        (tmp_path / file).write_text(content)
    with warnings.catch_warnings(action="error"):
        assert list(own_pairs(name, DataSettings(source="de", target="en"))()) == PAIRS
    assert ("dropped 3 lines" in capsys.readouterr().err) == ("tags" in name)


def test_a_part_of_a_test_set_is_chosen_by_language_or_by_name(tmp_path):
    (path := tmp_path / "t.xml").write_text(WMT)
    assert read_sentences(path, "de") == [x for x, _ in PAIRS] and read_sentences(path) == [y for _, y in PAIRS]
    assert read_sentences(path, column="ref:B") == ["", "Another."]
    with pytest.raises(mgmo_nb.MgmoError, match=r"src \(de\), ref:A \(en\), ref:B"):
        read_sentences(path, "fr")


@pytest.mark.parametrize("name", ["m.po", "m.xlf", "m.xliff", "m.xml"])
def test_a_localisation_file_is_not_garbled(name, tmp_path):
    (path := tmp_path / name).write_text('<xliff><source>Bonjour</source></xliff>\nmsgid "Bonjour"\n')
    assert "plain text" in mgmo("translate", "europarl-fr-en-best", "-i", path, ok=False)


def test_a_blank_second_reference_is_no_reference():
    first, short = ["the old cat sat on the warm mat all day"] * 2, ["the old cat sat"] * 2
    expected = sacrebleu.corpus_bleu(short, [first]).score
    found = Scorer(first, more_references=[["", " "]]).score(short)
    assert expected < 30 and found["bleu"] == corpus_bleu(short, first, "en", [["", ""]]) == pytest.approx(expected)
    assert "nrefs:var" in found["signature"] and found["ter"] == pytest.approx(60)


def test_romanian_is_scored_in_one_spelling_and_turkish_in_its_own_lower_case():
    found = Scorer(["Aceştia sunt şi ţăranii din sat."], language="ro").score(["Aceștia sunt și țăranii din sat."])
    assert found["bleu"] == pytest.approx(100) and found["signature"].endswith("spelling:ro")
    turkish = Scorer(["iyi bir kız geldi dün"], lowercase=True, language="tr")
    assert turkish.score(["İYİ BİR KIZ GELDİ DÜN"])["bleu"] == pytest.approx(100)


def test_direction_marks_are_mentioned(tmp_path):
    (tmp_path / "ref").write_text("\u200fa b c d\n")
    (tmp_path / "hyp").write_text("a b c d\n")
    assert "direction of writing" in Command("score", tmp_path / "hyp", "--ref", tmp_path / "ref").wait()[2]


def test_cleaning_that_drops_most_pairs_warns_of_the_cause(tmp_path, pairs):
    changes = {"data.train": pairs[:60], "run.systems": "teacher", "teacher.updates": 1, "cleaning.max_tokens": 11}
    with pytest.warns(MgmoWarning, match=r"dropped \d+% of the training pairs.*over 11 tokens"):
        mgmo_nb.run(TINY, tmp_path, changes=changes)


def test_own_makes_room_for_a_large_alphabet(tmp_path):
    pairs = [(f"word {n} is here", "".join(chr(0x4E00 + 3 * n + k) for k in range(3))) for n in range(900)]
    plan = plan_of(Request("own", tmp_path, changes={"data.source": "en", "data.target": "zh", "data.train": pairs}))
    assert len(Tokenizer.train([side for pair in pairs for side in pair], plan.recipe.tokenizer.vocab_size)) > 2700


@pytest.mark.parametrize("side", [0, 1])
def test_a_language_without_spaces_is_taught_placeholders(tmp_path, side):
    animals = {"horses": "马", "rabbits": "兔子", "pandas": "熊猫"}
    verbs = {"bought": "买了", "found": "找到", "counted": "数了"}
    pairs = [
        (f"We {verb} {n} {animal}.", f"我们{verbs[verb]}{n}只{animals[animal]}。")[:: 1 - 2 * side]
        for n, (verb, animal) in enumerate([(verb, animal) for verb in verbs for animal in animals] * 20, 13)
    ]
    tokenizer = Tokenizer.train([x for pair in pairs for x in pair], 330)
    TokenStore.write(tmp_path, [map(tokenizer.encode, pair) for pair in pairs])
    made = [
        [sorted(set(x) & set(PLACEHOLDERS)) for x in pair] for pair in augmented(TokenStore(tmp_path), tokenizer, 1)
    ]
    assert all(source == target for source, target in made) and sum(bool(source) for source, _ in made) > 30
