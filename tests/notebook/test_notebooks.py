"""A notebook shows the same whether it runs first in its process, again, or after others."""

import os
import re

from conftest import ROOT
from execnb.shell import CaptureShell
from fastcore.nbio import read_nb
from forked import FORKS

NOTEBOOKS = ["00_data", "metrics/intervals", "training/trainer", "metrics/rewards"]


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
        first, again = (
            dict(zip(names, worker.map(shown, names), strict=True)) for names in (NOTEBOOKS, NOTEBOOKS[::-1])
        )
    assert all(first.values()) and first == again
