"""The chapters in JupyterLab, in a real browser. To be quick, they train for less, and their exercises are left out."""

import re
import shutil
from urllib.parse import unquote

import nbformat
import pytest
from browsers import jupyter_lab, open_browser, open_page
from conftest import ROOT
from playwright.sync_api import expect

LOSS = "return -(q * rewards.detach()).sum(-1).mean()"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    shutil.copytree(ROOT / "results", folder / "results")
    (folder / "nbs").mkdir()
    with open_browser() as browser, open_page(browser) as page, jupyter_lab(folder) as address:
        page.on("dialog", lambda dialog: dialog.accept())
        yield page, address, folder


class Notebook:
    def __init__(self, server, name, *edits, last_cell=""):
        self.page, address, folder = server
        notebook = nbformat.read(ROOT / f"nbs/{name}.ipynb", 4)
        end = next((n for n, cell in enumerate(notebook.cells) if "## Exercises" in cell.source), None)
        notebook.cells = [*notebook.cells[:end], nbformat.v4.new_code_cell(f"{last_cell}\nprint('The', 'end.')")]
        for old, new in edits:
            assert any(old in cell.source for cell in notebook.cells)
            for cell in notebook.cells:
                cell.source = cell.source.replace(old, new)
        nbformat.write(notebook, folder / f"nbs/{name}.ipynb")
        self.address = address.format(f"nbs/{name}.ipynb")
        self.open()

    def open(self):
        self.page.goto(self.address)
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )

    def command(self, name):
        self.page.evaluate(f"void window.jupyterapp.commands.execute('{name}')")

    def run_all(self):
        self.command("notebook:run-all-cells")
        errors = self.page.locator("[data-mime-type='application/vnd.jupyter.stderr']")
        self.page.get_by_text("The end.").or_(errors).first.wait_for(timeout=900_000)  # it may train toy models first
        assert not errors.all_inner_texts()  # nor any ordinary message on a red ground

    def run_again(self, text):
        """Run the cell that holds this text, and wait for it."""
        self.page.evaluate(
            """async text => {
                const notebook = window.jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = notebook.widgets.findIndex(x => x.model.sharedModel.source.includes(text));
                notebook.deselectAll();
                await window.jupyterapp.commands.execute("notebook:run-cell");
            }""",
            text,
        )

    def explorer(self, label):
        return self.page.locator(".mgmo-live", has=self.page.locator(f"label:text-is('{label}')"))

    def changes(self, explorer, action):
        view = explorer.locator(".widget-html-content")
        before = view.inner_html()
        action()
        self.page.wait_for_function("([view, old]) => view.innerHTML != old", arg=[view.element_handle(), before])
        alerts = self.page.locator(".mgmo-live [role=alert]").all_inner_texts()
        assert not alerts, alerts
        return view

    def enter(self, explorer, text):
        box = explorer.locator("input[type=text]")
        return self.changes(explorer, lambda: (box.fill(text), box.press("Enter")))

    def move_every_control(self):
        explorers = self.page.locator(".mgmo-live").all()
        assert explorers and not self.page.locator(".mgmo-still:visible").count()
        for explorer in explorers:
            for handle in explorer.locator(".noUi-handle").all():
                key = "ArrowRight" if float(handle.get_attribute("aria-valuenow")) == 0 else "ArrowLeft"
                self.changes(explorer, lambda handle=handle, key=key: handle.press(key))
            for menu in explorer.locator(".widget-dropdown select").all():
                if menu.locator("option").count() > 1:
                    self.changes(explorer, lambda menu=menu: menu.select_option(index=1))
            if explorer.locator("label:text-is('sentence')").count():
                self.enter(explorer, "Un <i>mot</i> $x$.")
                assert not explorer.locator("i").count()
                self.enter(explorer, "")


def test_the_first_page_says_to_run_it(server):
    notebook = Notebook(server, "index")
    hints = notebook.page.get_by_text("run the notebook up to here")
    expect(hints).to_have_count(2)  # one for each direction
    expect(hints.first).to_be_visible()
    assert not notebook.page.locator(".jp-OutputArea select").count()


@pytest.mark.parametrize(
    "name, edits",
    [
        ("00_data", []),
        ("01_nat_model", [("updates=800", "updates=20"), ("in (1, 2, 4, 10)", "in (1, 2)")]),
        ("03_crt_bt", [("updates=60", "updates=20"), ("[60]", "[20]"), ("in (1, 100)", "in (100,)")]),
    ],
    ids=["data", "nat_model", "crt_bt"],
)
def test_a_chapters_widgets_are_live(server, name, edits):
    notebook = Notebook(server, name, *edits)
    notebook.run_all()
    notebook.move_every_control()


def test_flipping_the_loss_trains_a_worse_model_and_says_why(server):
    notebook = Notebook(server, "02_mgmo", (LOSS, LOSS.replace("-(", "(")), ("updates=150", "updates=50"))
    notebook.run_all()
    notes = " ".join(notebook.page.locator(".unmet").all_inner_texts())
    before, after = map(float, re.search(r"BLEU went from ([\d.]+) to ([\d.]+)\. It should", notes).groups())
    assert after < before - 3 and "With the loss's sign flipped" in notes
    expect(notebook.page.get_by_alt_text("Training and validation curves of mgmo")).to_be_visible()
    notebook.move_every_control()


def test_the_analysis_turns_to_a_run_and_outlives_its_kernel(server, finished):
    shutil.copytree(ROOT / "results/toy", server[2] / "mine")
    faulty = 'display(Explorer(lambda x: Figure(str(1 / x)), x=slider("faulty", [1, 0], 1)))'
    notebook = Notebook(
        server, "04_analysis", ("menus.opener()", 'menus.open("../mine")\nmenus.opener()'), last_cell=faulty
    )
    page = notebook.page
    notebook.run_all()
    turned = page.locator(".mgmo-live .widget-html-content", has_text="mine (synthetic)")
    expect(turned).to_have_count(11)  # every figure of the first paper

    gamma = notebook.explorer("γ")
    view = notebook.changes(gamma, lambda: gamma.locator(".noUi-handle").press("ArrowRight"))
    assert "γ = 16" in unquote(view.locator("img").get_attribute("src")) and "γ = 16" in view.inner_text()
    notebook.run_again("menus = menus_of")
    notebook.run_again("menus.opener()")
    notebook.enter(notebook.explorer("open"), "../results/multi30k-best")
    expect(view).to_contain_text("multi30k-best")
    expect(notebook.explorer("models").locator("select")).to_have_value("pretrained")
    expect(notebook.enter(notebook.explorer("sentence"), "Un <b>mot</b> $x$.")).to_contain_text("Un <b>mot</b> $x$.")
    shutil.copytree(ROOT / "results/toy", again := server[2] / "again")
    notebook.enter(notebook.explorer("open"), str(again))
    shutil.rmtree(again)
    shutil.copytree(ROOT / "results/multi30k-best", again)
    notebook.explorer("open").locator("input[type=text]").press("Enter")  # with the same text
    expect(notebook.explorer("open")).to_contain_text("self_trained")
    notebook.enter(notebook.explorer("open"), str(finished.folder))  # which has models, and reads English
    english = (finished.folder / "valid.en").read_text().splitlines()[0]
    expect(notebook.explorer("sentence").locator("input[type=text]")).to_have_value(english)
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        explorer = notebook.explorer("faulty")
        notebook.changes(explorer, lambda: explorer.locator(".noUi-handle").press("ArrowRight"))

    figures = page.locator(".mgmo-live").count()
    page.evaluate("""async () => {
        const { context, sessionContext } = window.jupyterapp.shell.currentWidget;
        await context.save();
        await sessionContext.shutdown();
    }""")
    notebook.open()
    expect(page.locator(".mgmo-still:visible")).to_have_count(figures)
    expect(page.get_by_text("model not found")).to_have_count(figures)
    assert not page.get_by_text("model not found").locator("visible=true").count()
