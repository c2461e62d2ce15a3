"""A system's record: what it says that the system reads is what its stages read, and a user's record works alike."""

import json
import re
import shutil

import pytest
from conftest import ROOT, TINY, TINY_BT, mgmo, trained, weights, with_reports
from forked import Command

import mgmo_nb
from mgmo_nb.report.controls import gains
from mgmo_nb.report.results import Results
from mgmo_nb.runs.plan import Plan
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.runs.request import Request, plan_of
from mgmo_nb.runs.settings_read import settings_read
from mgmo_nb.systems.table import OUR_SYSTEMS, SYSTEMS
from mgmo_nb.text.corpus import open_corpus

OTHER_WORDS = {"optimizer": "muon", "reward": "bleu", "strategy": "P&P", "sample_by": "word", "engine": "torch"}


def other_value(key, value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, str | tuple):
        return (1,) if isinstance(value, tuple) else OTHER_WORDS.get(key, value)
    return value * 2 or (8 if key == "width" else 1) if isinstance(value, int) else value * 0.9 or 0.1


@pytest.fixture(scope="module")
def corpus():
    return open_corpus(load_recipe(TINY, ["data.keep_pairs=20"]).data)


@pytest.mark.parametrize("name", sorted(OUR_SYSTEMS - {"original", "adapted"}))
def test_a_record_lists_the_settings_that_change_its_stages(corpus, name):
    """Each setting is changed in turn. The plan's stages then tell, without the record, whether it is read."""
    recipe = load_recipe(TINY, ["data.keep_pairs=20", f"run.systems={name}", "bigrams.enabled=true"])

    def keys(recipe):
        return [model.stage.key for model in Plan(recipe, corpus).models]

    before, listed = keys(recipe), settings_read(recipe, [SYSTEMS[name]])
    changing = set()
    for section in vars(recipe).keys() - {"run", "data", "cleaning", "tokenizer", "huggingface", "decoding"}:
        settings = getattr(recipe, section)
        for key, value in settings:
            changed = settings.model_copy(update={key: other_value(key, value)})
            if keys(recipe.replace(**{section: changed})) != before:
                changing.add(f"{section}.{key}")
    if SYSTEMS[name].start == "base":  # these stages are handed all of [finetune], and use no reward
        changing -= {"finetune.human_targets", "finetune.max_tokens"}
    assert changing and changing <= listed
    own = SYSTEMS[name].own_settings(recipe)
    assert {x.partition(".")[0] for x in own} <= {x.partition(".")[0] for x in changing}


@pytest.mark.parametrize(
    "recipe, changes, readers",
    [
        (TINY, ["run.systems=teacher,cmlm", "mgmo.samples=12"], "mo, mgmo, best"),
        (TINY, ["run.systems=mo", "mgmo.gamma=2"], "mgmo"),
        (TINY, ["run.systems=ctc", "cmlm.more_updates=5"], "cmlm"),
        (TINY_BT, ["run.systems=basic_bt", "bt.lam=1"], "e2e_crt"),
    ],
)
def test_a_setting_that_no_chosen_system_reads_is_an_error_that_names_its_readers(tmp_path, recipe, changes, readers):
    settings = [word for change in changes for word in ("--set", change)]
    for more in ([], ["--dry-run"]):
        message = mgmo("run", recipe, "--run-dir", tmp_path / "run", *settings, *more, ok=False)
        assert changes[1].partition("=")[0] in message and f"a setting of: {readers}" in message
    assert not (tmp_path / "run").exists()
    assert "no effect" in mgmo("sweep", recipe, "--run-dir", tmp_path, *settings[:2], "--vary", changes[1], ok=False)


def test_a_budget_belongs_to_its_own_stage_and_other_keys_are_passed_on(tmp_path):
    before = load_recipe("own")
    after = load_recipe("own", ["cmlm.more_updates=2000", "cmlm.updates=7", "cmlm.dropout=0.4"])
    assert after.cmlm.more_updates == (2000,) and after.cmlm.updates == 7
    assert (after.ctc, after.at_student) == (before.ctc.replace(dropout=0.4), before.at_student.replace(dropout=0.4))
    (mine := tmp_path / "mine.ini").write_text("[cmlm]\nupdates = 7\nmore_updates = 5\n")
    assert (load_recipe(mine).ctc.updates, load_recipe(mine).ctc.more_updates) == (7, ())


def test_the_ctc_control_smooths_its_labels_only_if_asked(folder, own):
    changes = [*own, "run.systems=ctc_control", "ctc.updates=2", "ctc_control.updates=2"]
    assert load_recipe(TINY, changes).ctc_control.label_smoothing == 0
    mgmo_nb.run(TINY, folder, changes=changes)
    plain = weights(folder)["ctc_control"]
    mgmo_nb.run(TINY, folder, changes=[*changes, "ctc_control.label_smoothing=0.3"])
    assert weights(folder)["ctc_control"] != plain


@with_reports()
def test_a_control_without_its_partner_says_so(folder, own, capsys):
    (recipe := folder.with_name("mine.ini")).write_text(f"[recipe]\nextends = {TINY}\n[xe_control]\nas_long_as = mgmo")
    results = mgmo_nb.run(recipe, folder, changes=[*own, "run.systems=xe_control"])
    note = "xe_control should train as long as mgmo, which is not in run.systems. It makes 12 updates instead"
    assert note in capsys.readouterr().err and note in (results.folder / "report.html").read_text()


def test_a_stale_stage_names_the_setting_or_the_file(folder, own, model, tmp_path, capsys):
    def said(*changes):
        mgmo_nb.run(TINY, folder, changes=[*own, *changes])
        return capsys.readouterr().err

    timed = ["run.systems=mgmo,xe_control", "xe_control.as_long_as=mgmo", "finetune.updates=2"]
    assert "mgmo.seed1 runs again, and its earlier result is kept: finetune.updates is 2, not 12." in said(*timed)
    said("run.systems=mgmo", *timed[2:], "mgmo.gamma=2")
    assert "xe_control.seed1 runs again, and its earlier result is kept: mgmo.gamma is 2.0" in said(
        *timed, "mgmo.gamma=2"
    )
    said("run.systems=cmlm", f"run.base_model={shutil.copytree(model, tmp_path / 'base')}")
    shutil.copytree(model.with_name("mo"), tmp_path / "base", dirs_exist_ok=True)
    assert f"run.base_model ({tmp_path}/base) has changed" in said(
        "run.systems=cmlm", f"run.base_model={tmp_path}/base"
    )


def test_a_run_cannot_start_from_a_model_that_it_would_replace(folder, own):
    with pytest.raises(mgmo_nb.MgmoError, match="which this run would replace"):
        plan_of(Request("adapt", folder, changes=[*own, f"run.base_model={folder}/models/mgmo"]))


def test_a_damaged_tokenizer_is_restored(folder, finished, own):
    path = folder / "models/mgmo/tokenizer.model"
    path.write_bytes(bytes(len(content := path.read_bytes())))
    mgmo_nb.run(TINY, folder, changes=own)
    assert path.read_bytes() == content and trained(folder) == trained(finished.folder)


def test_the_guides_system_is_trained_reported_and_recorded_as_ours_are(folder, own, tmp_path):
    guide = "".join(
        line
        for cell in json.loads((ROOT / "nbs/guides/extending.ipynb").read_text())["cells"]
        for line in cell["source"]
    )
    (plugin := tmp_path / "mine.py").write_text(
        next(x for x in re.findall(r"```python\n(.*?)```", guide, re.S) if "add_system" in x)
    )
    changes = [*own, "run.systems=cmlm,mo,polished", "polished.updates=3"]
    arguments = ["run", TINY, "--run-dir", folder, "--plugin", plugin, *(x for c in changes for x in ("--set", c))]
    command = Command(*arguments, "--record", tmp_path / "record")
    status, _, err = command.wait()
    assert status == 0 and command.updates == 3, err
    assert gains(Results(tmp_path / "record")).set_index("system").against["polished"].startswith("mo")
    assert "Report:" in mgmo("report", folder, tmp_path / "record", "--out", tmp_path / "pooled")  # without the plugin
