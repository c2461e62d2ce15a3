"""The docs lead somewhere, and the README's figures are the records'."""

import json
import re
import tempfile

import pandas as pd
from conftest import ROOT

from mgmo_nb.report.results import Results
from mgmo_nb.systems.table import OUR_SYSTEMS

NOTEBOOKS = sorted(path for path in ROOT.glob("nbs/**/*.ipynb") if ".ipynb_checkpoints" not in path.parts)


def cells(notebook, kind):
    return [cell for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == kind]


def test_no_link_is_broken():
    pages = [(path, "".join(cell["source"])) for path in NOTEBOOKS for cell in cells(path, "markdown")]
    pages.append((ROOT / "README.md", (ROOT / "README.md").read_text()))
    links = [(path, link) for path, text in pages for link in re.findall(r"\]\((?!http)([\w./-]+)\)", text)]
    assert links and not [(path.name, link) for path, link in links if not (path.parent / link).exists()]


def test_no_widget_is_stored_in_place_of_its_frames():
    stale = [path.name for path in NOTEBOOKS if "application/vnd.jupyter.widget-view" in path.read_text()]
    assert not stale, "These were saved from JupyterLab. Run `make outputs` for them."


def test_the_readmes_table_is_the_records():
    scores = Results(ROOT / "results/europarl").scores.query("split == 'test' and decoding in ('beam', 'tuned')")
    systems = "teacher at_student best cmlm xe_control mo mgmo bon".split()
    expected = [(system, f"{scores[scores.system == system].bleu.mean():.1f}") for system in systems]
    assert re.findall(r"^\| `(\w+)`.*\| ([\d.]+) \|$", (ROOT / "README.md").read_text(), re.MULTILINE) == expected


def test_the_verdicts_intervals_and_the_speeds_are_the_records():
    def interval(record, *pair):
        return Results(ROOT / "results" / record).gain(*pair)

    gains = [interval("europarl", *pair, "tuned") for pair in [("mo", "xe_control"), ("mgmo", "mo"), ("bon", "mo")]]
    gains += [interval("multi30k", "mgmo", "mo", "tuned"), interval("multi30k-bt", "e2e_crt", "bt_as_kl", "beam")]
    gains.append(interval("europarl-tatoeba-bt", "e2e_crt", "bt_as_kl", "beam"))
    expected = [f"{x.mean:+.1f} BLEU ({x.low:+.1f} to {x.high:+.1f})".replace("-", "−") for x in gains]
    expected = [text.replace("−0.0 BLEU", " 0.0 BLEU") for text in expected]
    expected.append(f"{100 * Results(ROOT / 'results/multi30k-bt-authors').table('gradient').share[0]:.2f} %")
    readme, index = (ROOT / "README.md").read_text(), (ROOT / "nbs/index.ipynb").read_text()
    assert not [text for text in expected if text not in readme or text not in index]
    rivals = pd.read_csv(ROOT / "results/speed/engines.csv").query("system in ('teacher', 'at_student')")
    alone, whole = (rows for _, rows in rivals.groupby("work"))
    speeds = [tuple(f"{x:.1f}" for x in row) for row in zip(alone.bleu, alone.ratio, whole.ratio, strict=True)]
    assert re.findall(r"\| ([\d.]+) \| ([\d.]+)× \| ([\d.]+)× \|", readme) == speeds


def test_no_stored_output_names_a_folder_of_the_machine_that_ran_it():
    outputs = {path: json.dumps([cell["outputs"] for cell in cells(path, "code")]) for path in NOTEBOOKS}
    folders = [f"{folder}/" for folder in (ROOT, tempfile.gettempdir())]
    assert not [path for path, text in outputs.items() if any(folder in text for folder in folders)]


def test_no_training_log_is_stored():
    outputs = {path: json.dumps([cell["outputs"] for cell in cells(path, "code")]) for path in NOTEBOOKS}
    assert not [path.name for path, text in outputs.items() if '"stderr"' in text], "Run `make outputs`."


def test_the_glossary_has_every_system():
    glossary = (ROOT / "nbs/guides/glossary.ipynb").read_text()
    assert not [name for name in OUR_SYSTEMS if f"`{name}`" not in glossary]
