"""A program for the earlier releases. It leaves a finished run, an interrupted one and its unbroken twin."""

import json
import shutil
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import mgmo_nb

if Path("mgmo_nb/pipeline/manifest.py").is_file():
    from mgmo_nb.nat_model import CMLMLoss
    from mgmo_nb.training.trainer import Stepper

    RAW = {"raw": True}

    def from_masks(model, smoothing):
        return CMLMLoss(model, smoothing, hide_all=True)
else:
    from mgmo_nb.experiments.trainer import Stepper
    from mgmo_nb.nat_model import FillBlanks

    RAW = {}

    def from_masks(model, smoothing):
        return FillBlanks(model, smoothing, hide_all=True)


RECIPE = "small.ini"
CHANGES, LONGER, SENTENCES = json.loads(sys.argv[1])


def interrupt_after(updates):
    step, begun = Stepper.__call__, iter(range(updates + 1))

    def counted(*arguments):
        if next(begun) == updates:
            raise KeyboardInterrupt
        return step(*arguments)

    Stepper.__call__ = counted


if "mgmo.reward=length" in CHANGES:
    mgmo_nb.add_reward("length", lambda hypotheses, references: [len(line) / 100 for line in hypotheses])
mgmo_nb.run(RECIPE, "finished", changes=CHANGES, objectives={"mine": partial(from_masks, smoothing=0.2)})
models = Path("finished/models").iterdir()
lines = {path.name: mgmo_nb.Translator.load(path).translate(SENTENCES, **RAW) for path in models}
Path("translations.json").write_text(json.dumps(lines))
mgmo_nb.run(RECIPE, shutil.copytree("finished", "unbroken"), changes=CHANGES + LONGER)
interrupt_after(5)
with suppress(KeyboardInterrupt):
    mgmo_nb.run(RECIPE, shutil.copytree("finished", "interrupted"), changes=CHANGES + LONGER)
