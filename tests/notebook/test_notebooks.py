"""A notebook shows the same whether it runs first in its process, again, or after others."""

import os
import re
from threading import Timer

from conftest import ROOT, TINY
from execnb.shell import CaptureShell
from fastcore.nbio import read_nb
from forked import FORKS
from jupyter_client.manager import start_new_kernel

from mgmo_nb.notebook.examples import examples_of
from mgmo_nb.report.results import Results

NOTEBOOKS = ["00_data", "library/metrics/intervals", "library/training/trainer", "library/metrics/rewards"]


def shown(name):
    path = ROOT / "nbs" / f"{name}.ipynb"
    os.chdir(path.parent)
    CaptureShell(path).run_all(notebook := read_nb(path), exc_stop=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    forms = [output.get("data", {"text/plain": output.get("text")}) for output in outputs]
    texts = ["".join(form.get("image/png") or form.get("text/html") or form["text/plain"]) for form in forms]
    return [re.sub(r"T_[0-9a-f]{5}", "", text) for text in texts]  # pandas draws a new id for each table


def test_the_order_of_notebooks_changes_nothing():
    with FORKS.Pool(1) as worker:
        worker.apply(shown, ["00_data"])  # in a fresh checkout it prepares its corpus, and says so
    with FORKS.Pool(1) as worker:
        first, again = (
            dict(zip(names, worker.map(shown, names), strict=True)) for names in (NOTEBOOKS, NOTEBOOKS[::-1])
        )
    assert all(first.values()) and first == again


def test_a_training_cell_that_is_interrupted_at_once_can_be_run_again(tmp_path):
    cells = read_nb(ROOT / "nbs/02_mgmo.ipynb").cells
    imports = [cell.source for cell in cells if cell.cell_type == "code" and cell.source.count("import ") > 5]
    training = f"import mgmo_nb; mgmo_nb.run({str(TINY)!r}, {str(tmp_path)!r}, changes=[%s, 'run.systems=teacher'])"
    manager, kernel = start_new_kernel(startup_timeout=300)
    try:
        shown = []

        def status(source):
            return kernel.execute_interactive(source, timeout=600, output_hook=shown.append)["content"]["status"]

        assert [*map(status, imports), status("import sys; assert 'sympy.core' in sys.modules")] == ["ok"] * 3
        Timer(1.5, manager.interrupt_kernel).start()
        assert status(training % "'teacher.updates=100000'") == "error"
        assert "You interrupted this cell" in str(shown) and not any(x["content"].get("traceback") for x in shown)
        assert status(training % "'teacher.updates=2'") == "ok"
    finally:
        manager.shutdown_kernel(now=True)


def test_the_analysis_shows_a_run_that_holds_a_kind_of_model_that_it_does_not_know(folder):
    config = folder / "models/mo/config.json"
    config.write_text(config.read_text().replace('"cmlm"', '"unheard_of"'))
    shown = examples_of(Results(folder)).side_by_side("The man.").markup
    assert "mgmo" in shown and "mo is a model of your own kind, unheard_of" in shown
