"""JupyterLab and the built site, in a real browser."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from conftest import ROOT
from playwright.sync_api import expect, sync_playwright

from mgmo_nb.runs.workspace import find_workspace

SITE = ROOT / "_docs"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    """A page whose test fails if it asks for anything beyond this machine."""
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not found:
        pytest.skip("needs Chromium or Chrome on the path")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=found, args=QUIET) as browser:
        page, outside = browser.new_page(viewport={"width": 1400, "height": 1000}), []
        page.set_default_timeout(60_000)
        page.route(
            lambda url: urlsplit(url).hostname != "127.0.0.1", lambda r: (outside.append(r.request.url), r.abort())
        )
        yield page
        assert not outside


@pytest.fixture(scope="module")
def pages():
    if not (SITE / "index.html").is_file():
        pytest.skip("needs the site: run `make docs`")
    return sorted(SITE.rglob("*.html"))


@pytest.fixture
def site(pages):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=ROOT / "_docs")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Links(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.fetched = set(), set(), set()
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.ids.add(attributes.get("id"))
        (self.links if tag == "a" else self.fetched).update(filter(None, map(attributes.get, ["href", "src"])))


def test_every_notebook_has_a_page_and_no_link_is_broken(pages):
    notebooks = [path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts]
    assert len(pages) == len(notebooks)
    parsed, broken, reached = {path: Links(path) for path in pages}, [], set()
    for path, found in parsed.items():
        assert not [url for url in found.fetched if urlsplit(url).netloc], path
        for url in map(urlsplit, found.links | found.fetched):
            if not (url.scheme or url.netloc):
                reached.add(target := (path.parent / unquote(url.path)).resolve() if url.path else path)
                anchored = not url.fragment or (target in parsed and unquote(url.fragment) in parsed[target].ids)
                broken += [(path.name, url.geturl())] * (
                    not target.exists() or not anchored or target.suffix == ".ipynb"
                )
    assert not broken and reached >= set(pages)


def test_every_equation_is_typeset(pages):
    texts = {path.name: path.read_text() for path in pages}
    assert sum(text.count("<math") for text in texts.values()) > 50
    assert not [name for name, text in texts.items() if '<span class="math' in text]  # TeX that pandoc gave up on
    assert not [name for name, text in texts.items() if "\\tag{" in text]  # it drops these numbers


def test_every_control_on_the_site_changes_its_figure(page, site):
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("response", lambda response: response.ok or faults.append(response.url))
    for name in ["index", "mgmo", "crt_bt", "analysis"]:
        page.goto(f"{site}/{name}.html")
        assert page.locator(".explorer").count() and (name == "index" or page.locator("math").count())
        for explorer in page.locator(".explorer").all():
            view = explorer.locator("> div")
            for control in explorer.locator("[data-labels]").all():
                before, first = view.inner_html(), control.input_value()
                control.press("ArrowRight" if first == "0" else "ArrowLeft")
                page.wait_for_function("([view, old]) => view.innerHTML != old", arg=[view.element_handle(), before])
                control.press("ArrowLeft" if first == "0" else "ArrowRight")
                page.wait_for_function("([view, old]) => view.innerHTML == old", arg=[view.element_handle(), before])
        page.wait_for_function("[...document.images].every(image => image.naturalWidth)")
    assert not faults


@pytest.fixture
def lab(tmp_path):
    """The address of a copy of the analysis, which ends in a widget that fails when its slider moves."""
    shutil.copytree(ROOT / "results", tmp_path / "results")
    notebook = nbformat.read(ROOT / "nbs/04_analysis.ipynb", 4)
    notebook.cells.append(
        nbformat.v4.new_code_cell('Explorer(lambda x: Figure(str(1 / x)), x=slider("faulty", [1, 0], 1))')
    )
    (tmp_path / "nbs").mkdir()
    nbformat.write(notebook, tmp_path / "nbs/04_analysis.ipynb")
    settings = tmp_path / "home/lab/user-settings/@jupyterlab/notebook-extension/tracker.jupyterlab-settings"
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps({"windowingMode": "none"}))  # or cells out of sight are not in the page

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, token = probe.getsockname()[1], secrets.token_hex()
    environment = {**os.environ, "MGMO_RUNS_DIR": str(find_workspace().runs_dir.resolve()), "JUPYTER_TOKEN": token}
    environment |= {f"JUPYTER_{name}_DIR": str(tmp_path / "home") for name in ("CONFIG", "DATA", "RUNTIME")}
    options = f"--no-browser --allow-root --ip=127.0.0.1 --port={port} --port-retries=0 --expose-app-in-browser"
    options += " --LabApp.news_url=None --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    command = [Path(sys.executable).with_name("jupyter-lab"), *options.split(), "--LabApp.extension_manager=readonly"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            while not list(tmp_path.glob("home/jpserver-*.json")):
                assert server.poll() is None
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/lab/tree/nbs/04_analysis.ipynb?token={token}"
        finally:
            server.terminate()


def test_the_analysis_is_live_in_jupyterlab(page, lab):
    def explorer(label):
        return page.locator(".widget-vbox", has=page.locator(f"label:text-is('{label}')"))

    def changes(widget, action):
        view = widget.locator(".widget-html-content")
        before = view.inner_html()
        action()
        page.wait_for_function("([view, old]) => view.innerHTML != old", arg=[view.element_handle(), before])
        alerts = page.locator(".widget-vbox [role=alert]").all_inner_texts()
        assert not alerts, alerts
        return view

    def enter(widget, text):
        widget.locator("input").fill(text)
        widget.locator("input").press("Enter")

    page.goto(lab)
    page.wait_for_function("[...document.querySelectorAll('.jp-OutputArea img')].some(image => image.naturalWidth)")
    page.wait_for_function("window.jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'")
    page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
    errors = page.locator("[data-mime-type='application/vnd.jupyter.stderr']", has_text="Traceback")
    explorer("faulty").or_(errors).first.wait_for(timeout=900_000)  # a fresh checkout trains the toy models first
    assert not errors.all_inner_texts()

    gamma, sentence, own = explorer("γ"), explorer("sentence"), explorer("your run")
    view = changes(gamma, lambda: gamma.locator(".noUi-handle").press("ArrowRight"))
    assert "γ = 16" in unquote(view.locator("img").get_attribute("src"))
    expect(changes(sentence, lambda: enter(sentence, "The <b>child</b> $x$."))).to_contain_text("The <b>child</b> $x$.")
    changes(own, lambda: enter(own, "../results/toy"))
    expect(view).to_contain_text("toy (synthetic)")

    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        changes(explorer("faulty"), lambda: explorer("faulty").locator(".noUi-handle").press("ArrowRight"))
