"""The built site, in a real browser."""

import inspect
import random
import re
import shutil
from html import unescape
from html.parser import HTMLParser
from operator import ne
from urllib.parse import unquote, urlsplit

import pytest
from browsers import open_browser, open_page, serving
from conftest import ROOT
from playwright.sync_api import expect

import mgmo_nb
from mgmo_nb.notebook.examples import FRENCH
from mgmo_nb.report.page import write_report
from mgmo_nb.report.results import Results
from mgmo_nb.text.downloads import europarl_pairs, news_pairs
from mgmo_nb.text.grammar import toy_corpus

SITE = ROOT / "_docs"
CHAPTERS = ["data", "nat_model", "mgmo", "crt_bt", "analysis"]


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with open_page(browser) as page:
        yield page


@pytest.fixture(scope="module")
def pages():
    if not (SITE / "index.html").is_file():
        pytest.skip("needs the site: run `make docs`")
    return sorted(path for path in SITE.rglob("*.html") if path.parent.name != "site")


@pytest.fixture
def site(pages):
    with serving(SITE) as address:
        yield address


class Links(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.fetched, self.alts = set(), set(), set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.ids.add(attributes.get("id"))
        self.alts += [attributes.get("alt")] * (tag == "img")
        (self.links if tag == "a" else self.fetched).update(filter(None, map(attributes.get, ["href", "src"])))


def test_every_notebook_has_a_page_no_link_is_broken_and_every_figure_is_described(pages):
    notebooks = [path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts]
    assert len(pages) == len(notebooks)
    parsed, broken, reached = {path: Links(path) for path in pages}, [], set()
    for path, found in parsed.items():
        assert not [url for url in found.fetched if urlsplit(url).netloc] and all(found.alts), path
        for url in map(urlsplit, found.links | found.fetched):
            if not (url.scheme or url.netloc):
                reached.add(target := (path.parent / unquote(url.path)).resolve() if url.path else path)
                anchored = not url.fragment or (target in parsed and unquote(url.fragment) in parsed[target].ids)
                broken += [(path.name, url.geturl())] * (
                    not target.exists() or not anchored or target.suffix == ".ipynb"
                )
    assert not broken and reached >= set(pages)
    assert not [path.name for path in pages if re.search(r">#\| ?\w", path.read_text())]  # a directive that leaks


def test_the_reference_explains_each_argument_of_each_public_name(pages):
    text = (SITE / "guides/api.html").read_text()
    explained = set(map(unescape, re.findall(r"<code>(\w+)</code>", text)))
    translator = [getattr(mgmo_nb.Translator, name) for name in ("load", "translate", "nbest", "score", "save")]
    functions = [x for name in mgmo_nb.__all__ if inspect.isfunction(x := getattr(mgmo_nb, name))]
    arguments = {name for function in [*functions, *translator] for name in inspect.signature(function).parameters}
    assert not {*mgmo_nb.__all__, *arguments} - explained - {"self"}


def in_python(name, lines):
    return mgmo_nb.Translator.load(name, engine="torch").translate(lines, hints=False)


def test_the_first_page_translates_both_ways_and_downloads_only_what_it_uses(page, site):
    downloads = []
    page.on("request", lambda request: downloads.extend(re.findall(r"models/(.+)/model.onnx", request.url)))
    page.goto(site)
    status, box = page.locator("#demo-status"), page.locator("#demo-input")
    expect(page.locator(".result .translation")).to_have_text(["Hello, how are you?"])
    page.get_by_role("button", name="83,20").click()
    (english,) = in_python("general-fr-en-best", [french := box.input_value()])
    expect(page.locator(".result .translation")).to_have_text([english])
    assert "83.20" in english and downloads == ["general-fr-en-best"]

    page.get_by_label("Also translate it back").check()
    expect(page.locator(".result .translation")).to_have_text([english, *in_python("general-en-fr-best", [english])])
    page.get_by_label("English to French").check()
    page.get_by_label("Type an English sentence").fill("The cat is black.")
    expect(page.locator(".result .translation")).to_have_text(["Le chat est noir.", "The cat is black."])
    page.get_by_label("French to English").check()
    assert box.input_value() == french and downloads == ["general-fr-en-best", "general-en-fr-best"]

    box.fill("")
    expect(status).to_have_text("Type a French sentence.")
    box.fill("Un rapport <img src=x onerror=alert(1)> très <b>important</b>.")
    expect(page.locator(".best .translation")).to_contain_text("<img src=x onerror=alert(1)>")
    assert not page.locator("#demo-results img, .translation b").count()


def test_one_direction_does_not_wait_for_the_other(page, site):
    page.route("**/general-fr-en-best/model.onnx", lambda route: None)  # never answered
    page.goto(site)
    page.get_by_label("English to French").check()
    page.get_by_label("Type an English sentence").fill("The cat is black.")
    expect(page.locator(".best .translation")).to_have_text("Le chat est noir.")


def test_a_chapter_shows_its_models_side_by_side(page, site):
    page.goto(f"{site}/mgmo.html")
    page.get_by_role("button", name="350 voix").click()
    for name in ("cmlm", "mgmo"):
        (expected,) = in_python(f"europarl-fr-en-{name}", [page.locator("#demo-input").input_value()])
        expect(page.locator(f".result.{name} .translation")).to_have_text(expected)
        assert "350" in expected and "120" in expected
    shades = page.locator(".cmlm .token").evaluate_all("all => all.map(x => +x.style.getPropertyValue('--confidence'))")
    assert 0 < min(shades) < max(shades) <= 1


def test_the_first_answer_does_not_wait_for_the_other_models(page, site):
    page.route("**/*-cmlm/model.onnx", lambda route: None)  # never answered
    page.goto(f"{site}/nat_model.html")
    page.get_by_label("Type a French sentence").fill("Le débat est clos.")
    expect(page.locator(".best .translation")).to_have_text("The debate is closed.")


@pytest.mark.parametrize("chapter, result", [("data", "subwords"), ("nat_model", "best")])
def test_a_chapter_takes_typed_text(page, site, chapter, result):
    page.goto(f"{site}/{chapter}.html")
    page.get_by_label("Type a French sentence").fill("Le Parlement a voté en 1987.")
    expect(page.locator(f".result.{result}")).to_contain_text(re.compile("1987|▁Parlement"))


SHARED_SENTENCES = """L’Union n’a pas d’autre choix.
Il a dit : « nous sommes prêts ».
Il y a 11 pays et 22 régions.
Le texte a été adopté par 350 voix contre 120, soit 55 % avant 2030.
Cela coûte 83,20 € depuis le 03/11/2027.
Le budget est de 2,750 millions d'euros.
Il y avait 25.000 personnes et 1 200 000 voix.
Je ne suis pas d'accord. La Commission doit retirer sa proposition. Merci !
Je remercie M. Dupont pour son rapport.
Et ensuite... nous verrons.
Le cœur du problème est là.
Écrivez à info@example.org ou lisez le rapport.
7
Paris
Merci beaucoup
?
👍
La réunion aura lieu à Łódź.""".splitlines()


def in_the_page(page, site, name, lines):
    page.goto(f"{site}/guides/install.html")
    return page.evaluate(
        """async ([name, lines]) => {
            const { Translator } = await import("/site/translator.js");
            const translator = await Translator.load(name);
            const written = [];
            for (const line of lines) written.push((await translator.translate(line)).line);
            return written;
        }""",
        [name, lines],
    )


ENGLISH = ["It’s 2.5 km from here.", "Mr. Smith paid 1,200 euros. Thank you!", "good morning", "Where is Łódź?"]


@pytest.mark.parametrize(
    "name, lines",
    [
        ("europarl-fr-en-best", SHARED_SENTENCES),
        ("europarl-fr-en-mgmo", SHARED_SENTENCES[:8]),
        ("general-fr-en-best", SHARED_SENTENCES),
        ("general-en-fr-best", ENGLISH),
    ],
)
def test_the_page_handles_text_as_python_does(page, site, name, lines):
    assert in_the_page(page, site, name, lines) == in_python(name, lines)


def test_the_page_puts_back_a_tag_that_the_model_drops_but_not_a_number(page, site):
    page.goto(f"{site}/guides/install.html")
    restored = page.evaluate(
        """async () => {
            const { TextPath } = await import("/site/running_text.js");
            const path = new TextPath(await (await fetch("/site/models/general-fr-en-best/about.json")).json());
            return path.restore("Read these pages.", path.hide("Lisez <br> ces 350 pages.", false));
        }"""
    )
    assert restored == {"line": "Read <br> these pages.", "lost": ["350"]}


@pytest.mark.parametrize("side, name", [(0, "general-fr-en-best"), (1, "general-en-fr-best")])
def test_the_page_keeps_to_known_words_as_python_does(page, site, data_dir, side, name):
    news = [pair[side] for pair in news_pairs("newstest2013", data_dir)]
    lines = [line for line in news if re.fullmatch(r"[A-Z][a-zéèêàç ,']+[a-z]\.", line)][:150]
    ours = mgmo_nb.Translator.load(name, engine="torch")
    expected = ours.translate(lines, hints=False)
    unbound = mgmo_nb.Translator(ours.model, ours.tokenizer, ours.about.replace(known_words=""))
    free = unbound.translate(lines, hints=False)
    assert sum(map(ne, free, expected)) >= 20  # so the search has work to do
    assert sum(map(ne, in_the_page(page, site, name, lines), expected)) <= 3  # near-ties


def test_the_page_translates_most_of_the_test_set_as_python_does(page, site, data_dir):
    name = "europarl-fr-en-best"
    lines = [source for source, _ in europarl_pairs("test", "fr", "en", data_dir)()][::18][:200]
    differing = sum(map(ne, in_the_page(page, site, name, lines), in_python(name, lines)))
    assert differing <= 15 and len(lines) == 200  # the page has no rules for codes, ordinals, times or capitals


@pytest.mark.parametrize("file", ["*.onnx", "*.wasm", "*.mjs*"])
def test_the_first_page_is_readable_without_its_models_and_tries_again(page, site, file):
    page.route(f"**/{file}", lambda route: route.fulfill(status=404))
    page.goto(site)
    status, results = page.locator("#demo-status"), page.locator("#demo-results")
    expect(status).to_contain_text("could not be loaded")
    assert "loading" not in status.inner_text() and "Hello, how are you?" in results.inner_text()
    page.get_by_label("Type a French sentence").fill("Le chat est noir.\nMerci beaucoup.")
    expect(results).to_be_empty()  # the stored answer is for another sentence
    expect(status).to_contain_text("could not be loaded")
    page.unroute_all()
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".result")).to_have_count(1)
    assert page.locator(".best .translation").inner_text() == "The cat is black.\nThank you very much."
    expect(status).to_have_text("Computed in your browser. Nothing that you type leaves it.")
    page.get_by_label("Type a French sentence").fill("Merci. " * 300)
    expect(status).to_contain_text("up to 2,000 characters")


def test_a_page_that_is_reached_from_the_search_keeps_its_equations(page, site):
    def equations(address):
        page.goto(f"{site}/{address}")
        return page.locator(".math annotation").all_text_contents()

    expected = equations("crt_bt.html")
    assert len(expected) > 50 and equations("crt_bt.html?q=lambda") == expected and page.locator("main mark").count()


def test_the_pages_tokenizer_is_ours(page, site):
    rng = random.Random(0)
    signs = [
        *"aeéèçœÆß'’«»-–.,!?%€0123456789 \t\n\x1f\x85\xa0\u2009\u202f\ufeff\u200b▁猫ж🍊",
        "e\u0301",
        "<mask>",
        "</s>",
        "<0x41>",
    ]
    words = " ".join(FRENCH).split() + "L'Union anticonstitutionnellement aaaaaa ........ 2000 DÉBAT".split()
    lines = ["", " ", *FRENCH, *(side for pair in toy_corpus()["valid"][:30] for side in pair)]
    lines += ["".join(rng.choices(signs, k=rng.randrange(30))) for _ in range(200)]
    lines += ["".join(rng.choices([*words, *signs[:30], " ", " "], k=rng.randrange(20))) for _ in range(200)]
    lines += (ROOT / "README.md").read_text().splitlines()
    page.goto(f"{site}/guides/install.html")
    theirs = page.evaluate(
        """async lines => {
            const { loadTokenizer } = await import("/site/translator.js");
            const tokenizer = await loadTokenizer("europarl-fr-en-cmlm");
            return lines.map(line => [tokenizer.encode(line), tokenizer.texts(tokenizer.encode(line)).join("")]);
        }""",
        lines,
    )
    tokenizer = mgmo_nb.Translator.load("europarl-fr-en-cmlm").tokenizer
    assert [ids for ids, _ in theirs] == list(map(tokenizer.encode, lines))
    assert [text.removeprefix(" ") for _, text in theirs] == [tokenizer.decode(ids) for ids, _ in theirs]


def test_every_control_changes_its_figure_by_keyboard(page, site):
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("response", lambda response: response.ok or faults.append(response.url))
    for name in CHAPTERS[1:]:  # the first has only the box for typed text
        page.goto(f"{site}/{name}.html")
        assert page.locator(".explorer [data-labels]").count()
        for explorer in page.locator(".explorer").all():
            view = explorer.locator("> div")
            for control in explorer.locator("[data-labels]").all():
                before, first = view.inner_text(), control.input_value()
                control.press("ArrowRight" if first == "0" else "ArrowLeft")
                page.wait_for_function("([view, old]) => view.innerText != old", arg=[view.element_handle(), before])
                assert not re.search("has not been swept|Choose at least|none of these", view.inner_text())
                control.press("ArrowLeft" if first == "0" else "ArrowRight")
                page.wait_for_function("([view, old]) => view.innerText == old", arg=[view.element_handle(), before])
        page.wait_for_function("[...document.images].every(image => image.naturalWidth)")
    assert not faults


NARROW = """() => ({
    page: document.documentElement.scrollWidth - innerWidth,
    cut: [...document.querySelectorAll(".math.display")]
        .filter(x => x.scrollWidth > x.clientWidth + 2).map(x => x.textContent),
    untypeset: document.querySelectorAll(".math:not(:has(.katex)), .katex-error").length,
    hidden: [...document.querySelectorAll(".plot")]
        .filter(x => x.scrollWidth > x.clientWidth + 12).map(x => x.firstChild.alt),
    shrunk: [...document.images].filter(x => x.width && x.width < 0.7 * x.naturalWidth).map(x => x.alt),
})"""


def test_nothing_widens_a_phones_page(page, site, tmp_path):
    names = re.findall(r'href="\./([^"]+)" class="sidebar-item-text', (SITE / "index.html").read_text())
    write_report(Results(shutil.copytree(ROOT / "results/multi30k-bt", tmp_path / "record")))
    page.set_viewport_size({"width": 390, "height": 800})
    page.route("**/*.onnx", lambda route: route.abort())
    faults = {}
    with serving(tmp_path) as report:
        for url in [*(f"{site}/{name}" for name in names), f"{report}/record/report.html"]:
            page.goto(url)
            page.evaluate("document.fonts.ready")
            faults |= {(urlsplit(url).path, kind): found for kind, found in page.evaluate(NARROW).items() if found}
    assert len(names) > 20 and not faults


@pytest.mark.parametrize(
    "query, expected",
    [("translate", "(pretrained|api).html"), ("CRT", "crt_bt.html"), ("GLEU", "mgmo.html")],
)
def test_search_puts_the_right_page_first(page, site, query, expected):
    assert "Skip to the content" not in (SITE / "search.json").read_text()
    page.goto(f"{site}/guides/install.html")
    page.locator("#quarto-search input").press_sequentially(query)
    expect(page.locator(".search-result-link").first).to_have_attribute("href", re.compile(expected))
