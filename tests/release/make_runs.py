"""A program for release ba8a1d7. It leaves a finished run, an interrupted one and its unbroken twin."""

import json
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import mgmo_nb
from mgmo_nb.experiments.trainer import Stepper
from mgmo_nb.nat_model import FillBlanks

RECIPE = Path(__file__).with_name("small.ini")
LONGER = ["run.systems=mgmo", "finetune.updates=6"]
SENTENCES = ["The man found the red key in the garden today.", "", "The child."]


def from_masks(model, smoothing):
    return FillBlanks(model, smoothing, hide_all=True)


OBJECTIVES = {"mine": partial(from_masks, smoothing=0.2)}


def translations(run_dir, **options):
    return {
        x.name: mgmo_nb.Translator.load(x).translate(SENTENCES, **options)
        for x in sorted(Path(run_dir, "models").iterdir())
    }


def interrupt_after(updates):
    step, begun = Stepper.__call__, iter(range(updates + 1))

    def counted(*arguments):
        if next(begun) == updates:
            raise KeyboardInterrupt
        return step(*arguments)

    Stepper.__call__ = counted


if __name__ == "__main__":
    mgmo_nb.run(RECIPE, "finished", objectives=OBJECTIVES)
    Path("translations.json").write_text(json.dumps(translations("finished")))
    mgmo_nb.run(RECIPE, shutil.copytree("finished", "unbroken"), changes=LONGER)
    interrupt_after(5)
    with suppress(KeyboardInterrupt):
        mgmo_nb.run(RECIPE, shutil.copytree("finished", "interrupted"), changes=LONGER)
