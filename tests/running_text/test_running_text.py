"""People's text comes through any model: sentences, typography, numbers, addresses, marks and short input."""

import random
import re
import warnings

import pytest
from conftest import mgmo
from hypothesis import given, settings
from hypothesis import strategies as st

from mgmo_nb import Translator
from mgmo_nb.core.messages import MgmoWarning
from mgmo_nb.inference.backend import Backend, without_scores
from mgmo_nb.models.decoding import Decoding
from mgmo_nb.running_text.pieces import TextHandling
from mgmo_nb.text.tokenizer import Tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::mgmo_nb.core.messages.MgmoWarning")

NUMBERS = ["11", "2025", "350", "83,20 €", "$15", "55 %", "03/11/2027", "10 000", "−5 °C", "A5-0123/2001", "CO2", "10²"]
ADDRESSES = [
    "https://example.org/a_b?x=12",
    "www.example.org/(a)",
    "a.b+c@example.org",
    "jean.o'neil@x.fr",
    "example.fr",
    "/etc/hosts",
]
FIELDS = ["{name}", "{{ count }}", "${HOME}", "%d", "%(user)s", "%1$s", "&amp;", "`make test`", "@marie", "max_size"]
UNREADABLE = ["Łódź", "Erdoğan", "Αθήνα", "北京", "R&D", "→"]
MARKS = ["<br/>", '<a href="a. B">', "</a>", "**", "🙂", "👩🏽‍🔬", "🇫🇷", "❤️", "4️⃣", "{\\an8}"]
SPANS = [*NUMBERS, *ADDRESSES, *FIELDS, *UNREADABLE, *MARKS]
TAUGHT = ("number", "word", "mark")


class Scripted(Backend):
    """A model that writes `script(ids)`."""

    one_pass, max_tokens = False, 40

    def __init__(self, script):
        self.script = script
        self.read = []

    def batch_tokens(self, decoding):
        return 100

    def generate(self, sources, decoding):
        self.read += sources
        return [without_scores(self.script(list(ids))) for ids in sources]


@pytest.fixture(scope="module")
def french():
    return Translator.load("europarl-fr-en-cmlm", "cpu")


def scripted(like, script=list, **about):
    """Its target language is its source's, unless another is named, so that values keep their form."""
    return Translator(Scripted(script), like.tokenizer, like.about.replace(**{"target": like.about.source} | about))


def sentences_read(like, line, **about):
    translator = scripted(like, placeholders=TAUGHT, **about)
    translator.translate([line])
    path = translator.text_path
    return [piece.text.strip() for piece in path.pieces(path.sentences(line, TextHandling()), TextHandling())]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Je ne suis pas d'accord.", "La Commission doit retirer sa proposition.", "Merci !"],
        ["Le Dr. Martin a lu l'art. 5 du règlement."],
        ["Le Prof. Petit, M. Le Pen et J. Chirac citent le chap. 3, cf. p. 12."],
        ["Nous avons choisi le plan B.", "Le Conseil est contre."],
        ["Il vend du pain, du vin, etc.", "Nous aimons cet art.", "Il est beau."],
        ['Il a dit : "Nous sommes prêts.', 'Allons-y."', "Puis il est parti."],
        ["Pourquoi ? demande-t-il.", "Le vote a eu lieu en 2001.", "350 députés ont voté."],
        ["bonjour.", "ça va ?", "merci beaucoup."],
        ["Voir www.example.org/a.Html pour la version 2.5 du texte.", "Merci."],
    ],
)
def test_a_line_is_cut_where_its_sentences_end(french, sentences):
    assert sentences_read(french, " ".join(sentences)) == sentences


def test_sentences_are_cut_by_the_models_own_language():
    german = Translator.load("multi30k-de-en-e2e_crt", "cpu")
    sentences = ["Am 3. Oktober kam z. B. Dr. Müller.", "Ein Hund lief."]
    assert sentences_read(german, " ".join(sentences)) == sentences


def test_chinese_is_cut_at_its_own_stops_and_written_without_spaces(french):
    human = {"你好。": "Hello.", "我很好！": "I am very well today, thank you!"}
    human |= {english: chinese for chinese, english in human.items()}
    tokenizer = Tokenizer.train(list(human) * 5, 320)
    model = Scripted(lambda ids: tokenizer.encode(human[tokenizer.decode(ids)]))
    lines = {"zh": "你好。我很好！", "en": "Hello. I am very well today, thank you!"}
    for source, target in [("zh", "en"), ("en", "zh")]:
        translator = Translator(model, tokenizer, french.about.replace(source=source, target=target, alphabet=""))
        assert translator.translate([lines[source]]) == [lines[target]]


@pytest.mark.parametrize(
    "typed, plain",
    [
        ("L’Union n’a pas dʼautre choix.", "L'Union n'a pas d'autre choix."),
        ("Il a dit : «\u00a0nous sommes prêts\u202f».", 'Il a dit : "nous sommes prêts".'),
        ("Le “plan” et le „projet“ – enfin…", 'Le "plan" et le "projet" - enfin...'),
        ("Le ﬁnan\u00adcement est dif\u200bﬁcile\u2060.", "Le financement est difficile."),
        ("\u200eUne sœur a ５ ans.", "Une soeur a 5 ans."),
    ],
)
def test_typography_gives_the_same_as_the_plain_line(french, typed, plain):
    assert scripted(french).translate([typed]) == scripted(french).translate([plain]) == [plain]
    assert scripted(french).translate([typed], raw=True) != [plain]


def test_a_model_that_was_trained_with_curly_quotes_gets_those(french):
    tokenizer = Tokenizer.train(["L’eau est « là »."] * 5, 300)
    translator = Translator(Scripted(list), tokenizer, french.about.replace(alphabet=""))
    assert translator.translate(["L’eau est « là ».", 'L\'eau est "là".']) == ["L’eau est « là ».", "L’eau est «là»."]


@pytest.mark.parametrize("taught", [(), TAUGHT], ids=["old", "taught"])
@pytest.mark.parametrize("span", SPANS)
def test_a_model_that_copies_gives_a_span_back_in_its_place(french, span, taught):
    lines = [f"Nous avons vu {span} dans le texte.", f"{span} est dans le texte.", f"Nous avons bien vu {span}"]
    translator = scripted(french, placeholders=taught)
    written = translator.translate(lines)
    if taught or span not in MARKS:
        assert written == lines
    assert all(line.count(span) == 1 for line in written)
    assert span.isdigit() or not any(span in french.tokenizer.decode(ids) for ids in translator.model.read)


@pytest.mark.parametrize(
    "line",
    [
        "Ce point est <b>très important</b> pour nous.",
        "<p>Un <i>chat</i></p><p>Le **chien** dort.</p>",
        "Ce point est \x1b[1;31mtrès important\x1b[0m pour nous.",
        "- Voir [le rapport](http://example.org/b) et l'<b>annexe</b> (n° 2).",
        "Le 21e siècle commence à 12:30, et les amendements 1, 2, 3, 5, 7, 8 et 9 tombent.",
        "Le fichier rapport{n}bis pèse %dMo, ou 5km (environ {x}%).",
        "1. LA COMMISSION A LU https://example.org/aB EN 2001.",
    ],
)
def test_marks_and_suffixes_keep_their_spaces(french, line):
    assert scripted(french, placeholders=TAUGHT).translate([line]) == [line]


def garbling(seed):
    def script(ids):
        rng = random.Random(f"{seed} {ids}")
        written = [token for token in ids for _ in range(rng.choice([0, 1, 1, 2]))]
        written += [rng.randrange(5, 261) for _ in range(rng.randrange(3))]
        return rng.sample(written, len(written))

    return script


ANY_TEXT = st.text(max_size=12).filter(lambda text: "\0" not in text and "\ufffd" not in text)
WORDS = st.sampled_from(["le", "débat", "est", "clos.", "M.", "Nous", "votons,", "«", "»", "?", "L’Union", "OUI"])


@settings(max_examples=100)
@given(st.lists(st.lists(WORDS | st.sampled_from(SPANS), max_size=60), max_size=3), st.integers(0, 9), st.booleans())
def test_whatever_the_model_writes_a_span_is_there_or_its_loss_is_said(french, lines, seed, taught):
    translator = scripted(french, garbling(seed), placeholders=TAUGHT * taught)
    with warnings.catch_warnings(record=True, action="always") as caught:
        written = translator.translate([" ".join(words) for words in lines])
    is_said = any("dropped a number or a name" in str(warning.message) for warning in caught)
    for words, line in zip(lines, written, strict=True):
        assert all(line.count(span) >= words.count(span) for span in [*ADDRESSES, *FIELDS, *MARKS])
        assert is_said or all(span in line for span in [*NUMBERS[1:], *UNREADABLE] if span in words)
    assert all(len(ids) <= Scripted.max_tokens for ids in translator.model.read)


@settings(max_examples=300)
@given(
    st.lists(st.lists(ANY_TEXT | WORDS | st.sampled_from(SPANS), max_size=8).map("".join), max_size=3), st.booleans()
)
def test_any_text_gives_one_whole_line_for_each_line(french, lines, taught):
    written = scripted(french, garbling(0), placeholders=TAUGHT * taught).translate(lines)
    assert len(written) == len(lines)
    for source, line in zip(lines, written, strict=True):
        assert "\ufffd" not in line and line.encode().decode() == line and len(line.splitlines()) <= 1
        assert line or not any(map(str.isalnum, source))


@pytest.mark.parametrize("line", ["7", "?", "👍", "00:00:01,200 --> 00:00:03,900", "« 1 – 2 »", "https://example.org"])
def test_a_line_without_words_is_copied(french, line):
    translator = scripted(french, lambda ids: ids * 3)
    assert translator.translate([line]) == [line] and not translator.model.read


@pytest.mark.parametrize("unit", ["- ", "- 🙂 ", "<b>", "a", "1 ", "{", "é/", "a.", "*a", "Oui. "])
def test_a_long_line_of_one_thing_comes_through(french, unit):
    line = unit * 3000 + "fin"
    (written,) = scripted(french, placeholders=TAUGHT).translate([line], collapse=False)
    assert written.replace(" ", "") == line.replace(" ", "")


def test_digits_do_not_depend_on_the_model(french):
    def forgetful(ids):
        text = french.tokenizer.decode_with_placeholders(ids)
        return french.tokenizer.encode(text.replace("11", "1").replace("120", "100").replace("55", "55 5"))

    line = "Il y a 11 pays, 350 voix contre 120 et 55 % de plus."
    assert scripted(french, forgetful).translate([line]) == [line]
    assert scripted(french, forgetful).translate([line], protect=False) != [line]


def test_a_sentence_over_the_limit_is_cut_between_clauses(french):
    clause = "nous votons pour le rapport de la commission sur la pêche"
    translator = scripted(french)
    line = ", ".join([clause] * 9) + "."
    with warnings.catch_warnings(action="error"):
        assert translator.translate([line]) == [line]
    read = [french.tokenizer.decode(ids) for ids in translator.model.read]
    assert len(read) > 2 and all(part.startswith("nous") and part[:-1].endswith("pêche") for part in read)


@pytest.mark.parametrize(
    "source, target, line, translation",
    [
        ("en", "hi", "You are my friend.", "तुम मेरी दोस्त हो।"),
        ("en", "tr", "I often go", "Sık sık giderim."),
        ("en", "de", "2 dogs are playing.", "Zwei Hunde spielen."),
        ("en", "de", "20 dogs are playing.", "Zwanzig Hunde spielen."),
        ("en", "hi", "I have 25 books.", "मेरे पास २५ किताबें हैं।"),
        ("fr", "en", "Oui", "Yes, you will be able to do so."),
        ("fr", "en", "Il faut le redire.", "We must say it, we must say it, we must say it."),
    ],
)
def test_what_the_model_wrote_is_not_rewritten(french, source, target, line, translation):
    translator = scripted(french, lambda ids: french.tokenizer.encode(translation), source=source, target=target)
    assert translator.translate([line]) == [translation]


def test_a_fragment_is_tried_again_with_a_stop(french):
    def loops_without_one(ids):
        return ids if french.tokenizer.decode(ids).endswith(".") else ids * 3

    assert scripted(french, loops_without_one).translate(["Paris", "Le budget"]) == ["Paris", "Le budget"]


def test_a_stop_that_makes_the_model_add_words_is_not_used(french):
    def adds_a_word_before_one(ids):
        return french.tokenizer.encode(french.tokenizer.decode(ids).replace(".", " ans."))

    assert scripted(french, adds_a_word_before_one).translate(["huit", "Le budget"]) == ["huit", "Le budget"]


def test_a_stop_may_add_words_to_a_translation_that_filled_every_slot(french):
    whole = french.tokenizer.encode("de la part de la.")

    def has_two_slots_for_a_token_and_the_start(ids):
        return whole[: 2 * (len(ids) + 1)]

    assert scripted(french, has_two_slots_for_a_token_and_the_start).translate(["budget"]) == ["de la part de la"]


def test_a_dropped_number_is_tried_again_in_parts(french):
    def drops_the_last_of_many(ids):
        spare = [at for at, token in enumerate(ids) if french.tokenizer.decode([token]) == "\ufffd"]
        return [token for at, token in enumerate(ids) if len(spare) < 3 or at != spare[-1]]

    line = ", ".join(f"le pays a {number} voix" for number in range(101, 121)) + "."
    assert scripted(french, drops_the_last_of_many, placeholders=TAUGHT).translate([line]) == [line]


@pytest.mark.parametrize(
    "line, read",
    [
        ("Les enfants <12 ans ne paient pas, mais les adultes >18 ans paient.", "paient pas"),
        ("Si a <b et c> d, nous votons.", " et "),
        ("NE PAS DÉPASSER 5 mg PAR JOUR", "par jour"),
        ("Le rapport\t\tLe budget", "Le budget"),
    ],
)
def test_what_only_looks_like_markup_is_translated(french, line, read):
    translator = scripted(french, placeholders=TAUGHT)
    assert translator.translate([line]) == [line]
    assert any(read in french.tokenizer.decode(ids) for ids in translator.model.read)


@pytest.mark.parametrize(
    "line, first, expected",
    [
        ("Vote à 15 heures.", "Vote at 3 p.m.", "Vote at 3 p.m."),
        ("Vote à 15 heures.", "Vote at 15 p.m.", "Vote à 15:00."),
        ("Vote pendant 11 heures.", "Vote for 1 hours.", "Vote pendant 11 heures."),
        ("Vote de 3 heures en 2001.", "Vote of 3 hours.", "Vote de 3 heures en 2001."),
    ],
)
def test_an_hour_becomes_a_clock_time_only_if_the_model_took_it_for_one(french, line, first, expected):
    answers = [french.tokenizer.encode(first)]  # and after that, it copies
    translator = scripted(french, lambda ids: answers.pop() if answers else ids, placeholders=TAUGHT, target="en")
    assert translator.translate([line]) == [expected]


def test_capitals_follow_the_language(french):
    translator = scripted(french, lambda ids: french.tokenizer.encode("İyi bir kız."), target="tr")
    assert translator.translate(["UNE BONNE FILLE."]) == ["İYİ BİR KIZ."]


def test_a_short_candidate_does_not_win_by_its_confidence(french):
    source = french.encode(["Le débat est clos."])
    candidates = {
        weight: {text: score for text, score in french.nbest(["Le débat est clos."], 9, length_weight=weight)[0]}
        for weight in (0, 3)
    }
    lead = {weight: own["The debate is closed."] - own["The debate."] for weight, own in candidates.items()}
    assert lead[3] > max(0, lead[0]) + 0.8
    (weighted,), (likeliest,) = (
        french.generate(source, x) for x in (Decoding(length_weight=100), Decoding(length_candidates=1))
    )
    assert weighted.ids == likeliest.ids


@pytest.mark.parametrize(
    "line", ["Мы поддерживаем это предложение.", "Der Hund läuft schnell über die Straße.", "We cannot vote for this."]
)
def test_another_language_gets_one_warning_and_the_models_own_none(line):
    best = Translator.load("europarl-fr-en-best", "cpu")
    with pytest.warns(MgmoWarning) as caught:
        best.translate(["Le débat est clos. Il y a 11 pays à Łódź, voir example.org.", line, line])
    assert [str(warning.message)[:35] for warning in caught] == ["2 line(s), from line 2, are unlike "]


@pytest.mark.parametrize("system", ["teacher", "at_student", "best"])
@pytest.mark.parametrize(
    "source, expected",
    [
        ("Il y a 11 pays et 22 régions.", r"There are 11 countries and 22 regions\."),
        ("Le texte est adopté par 350 voix contre 120.", r".* 350 votes (against|to) 120\."),
        ("Je ne suis pas d’accord. Le débat est clos.", r"I do not agree.*\. The debate is closed\."),
        ("LE DÉBAT EST CLOS.", r"THE DEBATE IS CLOSED\."),
        ("La réunion aura lieu à Łódź.", r"The meeting will .* (in|at) Łódź\."),
        ("Merci pour votre soutien 🙂", r"Thank you for your support\.? 🙂"),
        ("Merci, {name}, pour votre rapport.", r"Thank you, \{name\},? for your report\."),
        ("Ce rapport est <b>très important</b> pour nous.", r"This report is <b>very important</b> (for|to) us\."),
        ("Le rapport est sur www.example.org depuis hier.", r"The report .* on www\.example\.org .*yesterday\."),
        ("Le vote aura lieu demain à 11 heures.", r"The vote will .* at 11( a\.m\.|:00\.)"),
        ("Le vote aura lieu à 15 heures.", r"The vote will .* at 15:00\."),
        ("La séance est levée à 20 h 15.", r"The sitting .* at 20:15\."),
        ("Il y avait 25.000 personnes.", r"There (were|was) 25,000 people\."),
        ("Le budget est de 2,750 millions d'euros.", r"The budget is .*2\.750 million.*"),
        ("Budget", "Budget"),
        ("Paris", "Paris"),
        ("Merci", "Thank you"),
    ],
)
def test_the_pretrained_models_put_things_in_their_places(system, source, expected):
    (line,) = Translator.load(f"europarl-fr-en-{system}", "cpu").translate([source])
    if system == "at_student":  # it may drop this preposition, wherever the address stands
        expected = expected.replace(" on www", " (on )?www")
    assert re.fullmatch(expected, line), line


def test_the_command_has_each_step_on_and_can_turn_it_off(french):
    line = "L’Union a 11 pays et 83,20 €. Le débat est clos."
    options = {
        (): {},
        ("--split-sentences", "--protect"): {},
        ("--raw",): {"raw": True},
        ("--no-split-sentences", "--no-protect"): {"split_sentences": False, "protect": False},
        ("--raw", "--split-sentences"): {"raw": True, "split_sentences": True},
    }
    written = [mgmo("translate", "europarl-fr-en-cmlm", *flags, stdin=line).strip() for flags in options]
    assert written == [french.translate([line], **own)[0] for own in options.values()] and len(set(written)) == 4
    ((bare, _),) = french.generate(french.encode([line]), Decoding())
    assert french.translate([line], raw=True, collapse=False) == [french.tokenizer.decode(bare)]


@pytest.mark.parametrize("raw", [False, True])
def test_collapsing_spares_what_the_source_repeats(french, raw):
    line = "Il a tapé [--force] et il a attendu..."
    translator = scripted(french, lambda ids: [ids[0], *ids])
    translator.model.one_pass = True
    assert translator.translate([line], raw=raw) == [line]
