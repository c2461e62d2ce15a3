"""One corpus, saved as users save it. Each way gives the same pairs, or a refusal that names the cause."""

import bz2
import gzip
import io
import json
import lzma
import os
from pathlib import Path
from unittest.mock import Mock
from xml.sax.saxutils import escape

import pandas as pd
import pyarrow
import pytest
import torch
from conftest import write_corpus
from python_calamine import CalamineWorkbook

from mgmo_nb import MgmoError
from mgmo_nb.core.messages import MgmoWarning
from mgmo_nb.pipeline.stage import Job
from mgmo_nb.stages.preparation import PreparedData, prepare
from mgmo_nb.text.cleaning import CleaningSettings
from mgmo_nb.text.corpus import open_corpus
from mgmo_nb.text.data_settings import DataSettings
from mgmo_nb.text.formats import sentence_blocks
from mgmo_nb.text.lines import find_misalignment, normalize
from mgmo_nb.text.store import TokenStore
from mgmo_nb.text.tokenizer import TokenizerSettings

no_warning = pytest.mark.filterwarnings("error::mgmo_nb.core.messages.MgmoWarning")

PAIRS = [
    ("The size matters.", "Die Größe zählt."),
    ('"Stop', '"Halt'),
    ("NA", "null"),
    ('there," he said.', 'dort", sagte er.'),
    ("=1+1 \\n # 100%", "007"),
]
ENGLISH, GERMAN = ("\n".join(side) for side in zip(*PAIRS, strict=True))
TSV = "".join(f"{en}\t{de}\n" for en, de in PAIRS)
TABLE = pd.DataFrame(PAIRS, columns=["en", "de"])[["de", "en"]]
TITLED = pd.DataFrame([("en", "de"), *PAIRS], columns=["My corpus", ""])
NESTED = pd.DataFrame({"id": range(5), "translation": TABLE.to_dict("records")})
JSON_LINES = NESTED.to_json(orient="records", lines=True, force_ascii=False)


@pytest.fixture(autouse=True)
def in_a_folder_with_an_odd_name(tmp_path, monkeypatch):
    (folder := tmp_path / "größe [1], 100%").mkdir()
    monkeypatch.chdir(folder)
    write_corpus("held", [("Held out.", "Beiseite.")])


def opened(files, train, **settings):
    for name, content in files.items():
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    named = {"train": str(Path.cwd() / train), "valid": "held", "test": "held"}
    return open_corpus(DataSettings(source="en", target="de", **named | settings))


def aligned(change):
    return {"c.en": change(ENGLISH), "c.de": change(GERMAN)}


def workbook(**sheets):
    with pd.ExcelWriter(file := io.BytesIO(), engine="openpyxl") as book:
        for name, table in sheets.items():
            table.to_excel(book, sheet_name=name, index=False)
            for cell in (cell for row in book.sheets[name] for cell in row if cell.data_type == "f"):
                cell.data_type = "s"  # typed as text
    return file.getvalue()


def tmx(english="en-US"):
    units = "".join(
        f'<tu><tuv xml:lang="fr"><seg>Non.</seg></tuv><tuv xml:lang="DE-de"><seg><hi>{escape(de)}</hi></seg></tuv>'
        f'<tuv xml:lang="{english}"><seg>{escape(en[:2])}<ph x="1">&lt;img/&gt;</ph>{escape(en[2:])}</seg></tuv></tu>\n'
        for en, de in PAIRS
    )
    return f'<?xml version="1.0"?><!DOCTYPE tmx SYSTEM "tmx14.dtd"><tmx><header/><body>{units}</body></tmx>'


LATIN_AND_UTF8 = {"c.en": ENGLISH.encode("latin-1"), "c.de": GERMAN}
SAVED = {
    "bz2 and xz": ({"c.en.bz2": bz2.compress(ENGLISH.encode()), "c.de.xz": lzma.compress(GERMAN.encode())}, "c", {}),
    "zstd and capitals": (
        {"c.EN.GZ": gzip.compress(ENGLISH.encode()), "c.de.zst": pyarrow.compress(GERMAN.encode(), "zstd", True)},
        "c",
        {},
    ),
    "txt endings": ({"c.en.txt": ENGLISH, "c.DE.txt": GERMAN}, "c", {}),
    "unrelated names": ({"mine.txt": ENGLISH, "a, b": GERMAN}, "mine.txt,a, b", {}),
    "an encoding each": (LATIN_AND_UTF8, "c", {"encoding": "*.en:latin-1"}),
    "names in English": ({"c.tsv": "English\tGerman\n" + TSV}, "c.tsv", {}),
    "names, by number": ({"c.tsv": "English\tDeutsch\n" + TSV}, "c.tsv", {"columns": "1,2"}),
    "names in German": ({"c.tsv": "Englisch (USA)\tDeutsch\n" + TSV}, "c.tsv", {}),
    "regional codes": ({"c.tsv": "en_GB\tdeu_Latn\n" + TSV}, "c.tsv", {}),
    "roles": ({"c.en-de.tsv": "source\ttarget\n" + TSV}, "c.en-de.tsv", {}),
    "excel's unicode text": ({"c.txt": TABLE.to_csv(sep="\t", index=False).encode("utf-16")}, "c.txt", {}),
    "csv": ({"c.csv": TABLE.to_csv()}, "c.csv", {}),
    "csv with semicolons": ({"c.CSV": TABLE.to_csv(sep=";", lineterminator="\r\n").encode("utf-8-sig")}, "c.CSV", {}),
    "csv that says so": ({"c.csv": "sep=|\n" + TABLE.to_csv(sep="|")}, "c.csv", {}),
    "csv without a header": ({"c.csv": TABLE.to_csv(sep=";", header=False)}, "c.csv", {"columns": "3,2"}),
    "workbook": ({"c.xlsx": workbook(pairs=TABLE, empty=pd.DataFrame())}, "c.xlsx", {}),
    "a title in a tsv": ({"c.tsv": "My corpus\t\n\nen\tde\n" + TSV}, "c.tsv", {}),
    "a title in a csv": ({"c.csv": "My corpus\nMay 2026;;\n" + TABLE.to_csv(sep=";")}, "c.csv", {}),
    "a title and notes": ({"c.xlsx": workbook(notes=pd.DataFrame({"To do": ["More."]}), all=TITLED)}, "c.xlsx", {}),
    "names with a word": ({"c.csv": TABLE.to_csv(header=["German text", "English text"])}, "c.csv", {}),
    "roles with codes": ({"c.csv": TABLE.to_csv(header=["Source (DE)", "Target (EN)"], index=False)}, "c.csv", {}),
    "one of two sheets": ({"c.xlsx": workbook(old=TABLE[:1], new=TABLE)}, "c.xlsx", {"sheet": "new"}),
    "tmx": ({"c.tmx": tmx().encode("utf-16")}, "c.tmx", {}),
    "tmx, packed": ({"c.tmx.gz": gzip.compress(tmx().encode())}, "c.tmx.gz", {}),
    "regional fields": ({"c.jsonl": JSON_LINES.replace('"en"', '"en-US"')}, "c.jsonl", {}),
    "no last newline": (aligned(str), "c", {}),
    "crlf and a mark": (aligned(lambda text: f"{text}\n".replace("\n", "\r\n").encode("utf-8-sig")), "c", {}),
    "utf-16": (aligned(lambda text: text.encode("utf-16")), "c", {"encoding": "latin-1"}),
    "latin-1": (aligned(lambda text: text.encode("latin-1")), "c", {"encoding": "latin-1"}),
    "joined by cat": (aligned(lambda text: text.replace("\n", "\n\ufeff")), "c", {}),
    "gzip, blank end": ({"c.en": ENGLISH + "\n\n \n", "c.de.gz": gzip.compress(GERMAN.encode())}, "c", {}),
    "tsv with a header": ({"c.tsv": "en\tde\n" + TSV}, "c.tsv", {}),
    "tsvs joined by cat": ({"c.tsv": "en\tde\n" + TSV.replace("\n", "\nen\tde\n", 1)}, "c.tsv", {}),
    "unicode text": ({"c.txt": f"EN \tDE\n{TSV}\t\n".replace("\n", "\r\n").encode("utf-16")}, "c.txt", {}),
    "tsv by number": ({"c.tsv": TSV.replace("\n", "\t0.9\n")}, "c.tsv", {"columns": "1,2"}),
    "tsv by name": ({"c.tsv": "English\tGerman\n" + TSV}, "c.tsv", {"columns": "English, German"}),
    "tsv from pandas": ({"c.TSV.gz": gzip.compress(TABLE.to_csv(sep="\t").encode())}, "c.TSV.gz", {"quoted": True}),
    "json lines": ({"c.jsonl": JSON_LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig")}, "c.jsonl", {}),
    "flat json lines": ({"c.json": TABLE.to_json(orient="records", lines=True)}, "c.json", {}),
    "parquet": ({"c.parquet": NESTED.to_parquet()}, "c.parquet", {}),
    "shards": ({"c-1.parquet": TABLE[2:].to_parquet(), "c-0.parquet": NESTED[:2].to_parquet()}, "c-*.parquet", {}),
    "other fields": ({"c.parquet": TABLE.add_prefix("x").to_parquet()}, "c.parquet", {"columns": "xen,xde"}),
}


@no_warning
@pytest.mark.parametrize("files, train, settings", SAVED.values(), ids=SAVED)
def test_every_format_gives_the_same_corpus(files, train, settings):
    corpus = opened(files, train, **settings)
    write_corpus("clean", PAIRS)
    assert list(corpus.train()) == PAIRS and corpus.fingerprint == opened({}, "clean").fingerprint


REFUSED = {
    "latin-1": (aligned(lambda text: text.encode("latin-1")), "c", r"c\.de, line 1: not utf-8.*data\.encoding"),
    "utf-16, no mark": (aligned(lambda text: text.encode("utf-16-le")), "c", "UTF-16"),
    "cr alone": (aligned(lambda text: text.replace("\n", "\r")), "c", "CR alone"),
    "unequal": ({"c.en": ENGLISH, "c.de": "Mehr.\n" + GERMAN}, "c", "has 5 lines but .* has 6"),
    "empty": ({"c.en": "", "c.de": ""}, "c", "is empty"),
    "one side missing": ({"c.en": ENGLISH}, "c", r"neither .*c\.de"),
    "one side named": (aligned(str), "c.en", "without `.en`"),
    "a folder": ({}, ".", "a folder. Expected"),
    "cut gzip": ({"c.en": ENGLISH, "c.de.gz": gzip.compress(GERMAN.encode())[:-9]}, "c", "Cannot read"),
    "one huge line": ({"c.en": "a " * 500_001, "c.de": "b"}, "c", "line 1: over 1,000,000 characters"),
    "a document": ({"c.docx": b"PK"}, "c.docx", "docx files are not read"),
    "csv, two ways": ({"c.csv": "One, two.;Eins zwei.\n"}, "c.csv", "both ',' and ';'"),
    "csv, a comma too many": ({"c.csv": "en,de\nYes.,Ja.\nNo, no.,Nein.\n"}, "c.csv", "line 3: 3 cell"),
    "two sheets": ({"c.xlsx": workbook(old=TABLE, new=TABLE)}, "c.xlsx", "'old', 'new'.*data.sheet"),
    "cut tmx": ({"c.tmx": tmx()[:-30]}, "c.tmx", "as TMX.*line 5"),
    "tmx of others": ({"c.tmx": tmx("it")}, "c.tmx", "has the languages.*'it'"),
    "cut xz": ({"c.en": ENGLISH, "c.de.xz": lzma.compress(GERMAN.encode())[:-30]}, "c", "Cannot read"),
    "roles, named backwards": ({"c.de-en.tsv": "source\ttarget\n" + TSV}, "c.de-en.tsv", "columns=target,source"),
    "in words, backwards": ({"German_to_English.csv": "src,tgt\nJa.,Yes.\n"}, "German_to_English.csv", "de as the"),
    "two files, backwards": ({"a.de": GERMAN, "b.en": ENGLISH}, "a.de,b.en", "the de file stands first"),
    "csv called tsv": ({"c.tsv": TABLE.to_csv()}, "c.tsv", "no tab"),
    "workbook": ({"c.xlsx": b"PK\3\4\0\0"}, "c.xlsx", "as a workbook"),
    "third column": ({"c.tsv": TSV.replace("\n", "\t0.9\n")}, "c.tsv", "3 columns.*data.columns"),
    "other header": ({"c.tsv": "Quelle\tZiel\n" + TSV}, "c.tsv", "may be a header"),
    "a pair above": ({"c.tsv": "So be it.\tSo sei es.\nde\ten\n" + TSV}, "c.tsv", "line 2: a header below"),
    "a header in words": ({"c.tsv": "German version\tEnglish version\n" + TSV}, "c.tsv", "may be a header"),
    "joined unlike": ({"c.tsv": f"en\tde\n{TSV}de\ten\nJa.\tYes.\n"}, "c.tsv", "line 7: a header below"),
    "named backwards": ({"de-en.tsv": TSV}, "de-en.tsv", "has de first"),
    "tab in a cell": ({"c.tsv": f"en\tde\n{TSV}One\ttwo.\tEins zwei.\n"}, "c.tsv", "line 7: 3 cell"),
    "break in a cell": ({"c.tsv": f"en\tde\nOne\ntwo.\tEins zwei.\n{TSV}"}, "c.tsv", "line 2: 1 cell"),
    "cut json": ({"c.jsonl": JSON_LINES[:-9]}, "c.jsonl", "line 5: not a JSON object"),
    "json array": ({"c.json": NESTED.to_json(orient="records")}, "c.json", "line 1: not a JSON object"),
    "other language": ({"c.jsonl": JSON_LINES.replace('"de"', '"fr"')}, "c.jsonl", "no 'de', only .*'fr'"),
    "a number": ({"c.jsonl": JSON_LINES.replace('"007"', "7")}, "c.jsonl", "line 5: found int"),
    "half a character": ({"c.jsonl": '{"en": "\\ud83d", "de": "a"}'}, "c.jsonl", "U.D83D is not text"),
    "cut parquet": ({"c.parquet": NESTED.to_parquet()[:-9]}, "c.parquet", "as Parquet"),
}


@pytest.mark.filterwarnings("ignore:.*has no header")
@pytest.mark.parametrize("files, train, message", REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_the_cause(files, train, message):
    with pytest.raises(MgmoError, match=message) as error:
        opened(files, train)
    assert "größe" in str(error.value) and "\n" not in str(error.value)


@pytest.mark.parametrize(
    "segment, text",
    [
        ('one<ph type="lb"/>line', "one line"),
        ("one<ph>&lt;br/&gt;</ph>line", "one line"),
        ('one <g id="1">fine <mrk>line</mrk></g>', "one fine line"),
        ("one <ph>%s</ph> line", "one %s line"),
        ('one<bpt>&lt;a title="<sub>fine</sub>"&gt;</bpt>line<ept>&lt;/a&gt;</ept>', "one fine line"),
    ],
)
def test_inline_elements_lose_no_text(segment, text):
    unit = f'<tu><tuv xml:lang="en"><seg>{segment}</seg></tuv><tuv xml:lang="de"><seg>Zeile</seg></tuv></tu>'
    assert list(opened({"c.tmx": f"<tmx><body>{unit}</body></tmx>"}, "c.tmx").train()) == [(text, "Zeile")]


def test_a_workbook_is_parsed_once(monkeypatch):
    monkeypatch.setattr("mgmo_nb.text.tables.CalamineWorkbook", spy := Mock(wraps=CalamineWorkbook))
    corpus = opened({"c.xlsx": workbook(pairs=TABLE)}, "c.xlsx")
    assert list(corpus.train()) == PAIRS and spy.from_path.call_count == 1


def test_a_pipe_is_refused_and_not_waited_for():
    os.mkfifo("c.tsv")
    with pytest.raises(MgmoError, match="a pipe"):
        opened({}, "c.tsv")


def test_what_a_table_leaves_open_is_said():
    with pytest.warns(MgmoWarning, match="column 1 is taken as en: 'The size"):
        assert list(opened({"c.tsv": TSV}, "c.tsv").train()) == PAIRS
    with pytest.warns(MgmoWarning, match="line 3: quotes are read as text"):
        opened({"c.tsv": 'en\tde\nA 5" nail.\tEin Nagel.\n"Say ""no"""\tNein.\n'}, "c.tsv")
    with pytest.warns(MgmoWarning, match="'Quelle', 'Ziel'.* is taken as text"):
        opened({"c.tsv": "Quelle\tZiel\n" + TSV}, "c.tsv", columns="1,2")
    with pytest.raises(MgmoError, match="data.columns=2,1 does not fit"):
        opened({"c.tsv": "en\tde\n" + TSV}, "c.tsv", columns="2,1")


@pytest.mark.parametrize("sign", ["\r", "\x85", "\u2028", "\x0c", "\t", "\x1e"])
def test_only_a_line_feed_ends_a_line(sign):
    corpus = opened({"c.en": ENGLISH.replace("size ", f"size{sign}"), "c.de": GERMAN}, "c")
    assert [(normalize(en), de) for en, de in corpus.train()] == PAIRS


def test_a_break_within_an_entry_shifts_nothing():
    corpus = opened({"c.jsonl": JSON_LINES.replace("size ", "size\\r\\n")}, "c.jsonl", test="c.jsonl")
    assert list(corpus.train()) == corpus.test == PAIRS


@pytest.mark.parametrize(
    "name, content",
    [
        ("m.de.gz", gzip.compress(GERMAN.encode())),
        ("m.tsv", "id\tde\n" + "".join(f"1\t{de}\n" for _, de in PAIRS)),
        ("m.jsonl", "\n".join(json.dumps({"text": de}) for _, de in PAIRS)),
        ("m.parquet", NESTED.to_parquet()),
        ("m.csv", TABLE.to_csv()),
        ("m.xlsx", workbook(only=TABLE)),
        ("m.tmx", tmx()),
    ],
    ids=["text", "tsv", "json lines", "parquet", "csv", "workbook", "tmx"],
)
def test_monolingual_text_comes_in_every_format(name, content):
    assert list(opened({name: content}, "held", mono_target=name).monolingual["de"]()) == GERMAN.split("\n")


def test_cleaning_drops_whole_pairs_counts_them_and_leaves_the_test_set_alone(pairs):
    long, good = (pairs[0][0] * 9, pairs[0][1] * 9), pairs[:30]
    write_corpus("c", [*good[:10], ("", "Leer."), ("Blank.", " "), long, *good[10:]])
    write_corpus("t", test := [long, good[3], ("", "Leer ½ …"), ("New.", "Neu.")])
    corpus = opened({"m.de": "Neu. \nAlt.\n"}, "c", test="t", mono_target="m.de")
    prepare(
        Job("data", Path("data"), torch.device("cpu")),
        corpus,
        CleaningSettings(max_tokens=64),
        TokenizerSettings(vocab_size=400),
    )
    data, store = PreparedData(Path("data")), TokenStore(Path("data"))
    assert [tuple(data.tokenizer.decode(side.tolist()) for side in store[n]) for n in range(len(store))] == good
    assert corpus.test == test and corpus.held_out["test"].seen_in_training == 3
    assert data.notes == [
        "Kept 30 of 33 training pairs; dropped 2 for a blank side; dropped 1 for over 64 tokens.",
        "Kept 1 of 2 monolingual de sentences; dropped 1 for standing in a held-out set.",
    ]


def test_sets_that_are_split_off_share_no_pair_and_lose_none():
    write_corpus("c", pairs := [(f"Sentence {n}", f"Satz {n}") for n in range(200)])
    corpus = opened({}, "c", valid="", test="")
    assert (len(corpus.test), len(corpus.valid)) == (20, 18)
    assert sorted([*corpus.train(), *corpus.valid, *corpus.test]) == sorted(pairs)


def test_lines_that_slip_and_come_back_get_a_warning(pairs):
    english, german = (
        [line * (1 + n * n % 101 % 4) for n, line in enumerate(side)] for side in zip(*pairs, strict=True)
    )
    write_corpus("c", zip(english, [*german[:200], *german[201:500], "Zu viel.", *german[500:]], strict=True))
    with pytest.warns(MgmoWarning, match="near pair 201 the targets seem -1 line"):
        opened({}, "c")


@no_warning
@pytest.mark.parametrize("name", ["europarl/europarl", "multi30k/task1/raw/train"])
def test_real_corpora_get_that_warning_only_when_they_have_slipped(data_dir, name):
    english, german = zip(*opened({}, data_dir / name).train(), strict=True)
    assert find_misalignment(zip(english, german[:5000] + german[5002:], strict=False)) == (5001, -2)


def test_numbers_and_line_breaks_in_a_workbook_stay_as_typed():
    table = pd.DataFrame({"en": [2024, 1.5, True, "Two\nlines"], "de": list("abcd")})
    read = opened({"c.xlsx": workbook(only=table)}, "c.xlsx").train
    assert [en for en, _ in read()] == ["2024", "1.5", "TRUE", "Two lines"]


def test_utf8_is_not_read_under_another_files_encoding():
    with pytest.raises(MgmoError, match=r"c\.de, line 1: this is UTF-8.*NAME:latin-1"):
        opened(LATIN_AND_UTF8, "c", encoding="latin-1")


def test_numbered_monolingual_lines_need_their_column_chosen():
    numbered = {"m.txt": "".join(f"{n}\t{de}\n" for n, (_, de) in enumerate(PAIRS))}
    with pytest.raises(MgmoError, match="2 columns.*data.mono_column"):
        opened(numbered, "held", mono_target="m.txt")
    assert list(opened({}, "held", mono_target="m.txt", mono_column="2").monolingual["de"]()) == GERMAN.split("\n")


@pytest.mark.parametrize("name", ["c.de", "m.de"])
def test_text_that_is_edited_after_it_was_named_is_not_kept_under_that_name(name):
    corpus = opened(aligned(str) | {"m.de": GERMAN}, "c", mono_target="m.de")
    Path(name).write_text(GERMAN.replace("Halt", "Stopp"))
    with pytest.raises(MgmoError, match="changed while the run was reading it"):
        prepare(
            Job("data", Path("data"), torch.device("cpu")),
            corpus,
            CleaningSettings(),
            TokenizerSettings(vocab_size=400),
        )


def test_a_slip_of_two_hundred_pairs_is_caught_wherever_it_starts(data_dir):
    english, german = (
        list(side[:3000]) for side in zip(*opened({}, data_dir / "europarl/europarl").train(), strict=True)
    )
    for start in range(0, 2800, 70):
        shifted = [*german[:start], *german[start + 1 : start + 201], "Zu viel.", *german[start + 201 :]]
        assert find_misalignment(zip(english, shifted, strict=True))


def test_blank_lines_are_read_a_block_at_a_time_too():
    Path("blank.txt").write_text("\n" * 250_000)
    sizes = [len(block) for block in sentence_blocks(Path("blank.txt"))]
    assert sum(sizes) == 250_000 > max(sizes)
