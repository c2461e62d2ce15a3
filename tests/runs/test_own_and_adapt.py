"""The two recipes that a user starts from: `own` sizes itself, and `adapt` never leaves a model worse."""

import pytest
import torch
from conftest import TINY, mgmo, write_corpus

import mgmo_nb
from mgmo_nb import Translator
from mgmo_nb.inference.exporting import export_model
from mgmo_nb.runs import request
from mgmo_nb.runs.request import Request, plan_of
from mgmo_nb.text.grammar import toy_corpus
from mgmo_nb.text.store import TokenStore
from mgmo_nb.text.tokenizer import Tokenizer
from mgmo_nb.training.trainer import Stepper

LANGUAGES = ["data.source=en", "data.target=de"]
CATS = [(f"Le chat dort {n} fois.", f"The gato naps {n} veces.") for n in range(80)]
BRIEF = {"finetune.tokens": 150, "finetune.validate_every": 100, "augmentation.share": 0, "decoding.beam": 1}


def recipe_of(folder, *changes):
    return plan_of(Request("own", folder, changes=[*LANGUAGES, *changes])).recipe


def test_own_gives_a_teacher_and_best_and_says_how_to_use_them(own, tmp_path):
    changes = [*own, *LANGUAGES, "model.width=16", "model.feed_forward=16", "data.held_out=5", "cleaning.max_tokens=40"]
    changes += [f"{section}.tokens=100" for section in ("teacher", "ctc", "bigrams")]
    changes += [f"{section}.updates=2" for section in ("teacher", "ctc", "bigrams")] + ["distill.share=0.01"]
    said = mgmo("run", "own", "--run-dir", tmp_path, *(word for x in changes for word in ("--set", x)))
    assert {path.name for path in tmp_path.glob("models/*")} == {"teacher", "best"}
    assert f"mgmo translate {tmp_path}/models/best " in said
    size = Translator.load(tmp_path / "models/best", engine="torch").model.size
    assert (size.encoder_layers, size.decoder_layers, size.convolution) == (5, 1, 5)
    (spliced,) = map(TokenStore, tmp_path.glob("stages/distill_spliced-*"))
    assert len(spliced) and spliced.lengths.min() > 0  # a source that was not translated is left out


def test_more_text_gets_more_updates_and_less_dropout_unless_the_user_says_otherwise(own, pairs, tmp_path):
    many = write_corpus(tmp_path / "many", [(f"{x * 20} {n}", f"{y * 20} {n}") for n in range(6) for x, y in pairs])
    small, large = recipe_of(tmp_path / "a", *own), recipe_of(tmp_path / "b", f"data.train={many}")
    assert large.ctc.updates > small.ctc.updates and large.teacher.dropout < small.teacher.dropout
    assert large.distill.spliced < small.distill.spliced
    assert large.tokenizer.vocab_size > small.tokenizer.vocab_size
    (mine := tmp_path / "mine.ini").write_text("[recipe]\nextends = own\n[teacher]\nupdates = 7\n")
    recipe = plan_of(Request(mine, tmp_path / "c", changes=[*own, *LANGUAGES, "ctc.dropout=0.05"])).recipe
    assert (recipe.teacher.updates, recipe.ctc.dropout, recipe.ctc.updates) == (7, 0.05, small.ctc.updates)


def test_a_run_keeps_its_sizes_on_another_device(own, tmp_path, monkeypatch):
    on_cpu = recipe_of(tmp_path / "begun", *own)
    begun = Request("own", tmp_path / "begun", changes=[*LANGUAGES, *own])
    request.run_missing_stages(begun, plan := plan_of(begun), [plan.data])
    monkeypatch.setattr(request, "choose_device", lambda name: torch.device("cuda"))
    assert recipe_of(tmp_path / "begun", *own) == on_cpu
    assert recipe_of(tmp_path / "new", *own).teacher.tokens > on_cpu.teacher.tokens


@pytest.mark.parametrize("system", ["mo", "mgmo"])
def test_a_system_of_the_paper_brings_its_control(own, tmp_path, system):
    recipe = recipe_of(tmp_path, *own, f"run.systems=cmlm,{system}")
    assert recipe.run.systems == ("cmlm", "xe_control", system) and recipe.xe_control.as_long_as == system


@pytest.mark.parametrize("system", ["best", "mgmo", "at_student"])
def test_any_kind_of_model_adapts(tmp_path, system):
    changes = {"run.base_model": f"europarl-fr-en-{system}", "data.train": CATS, "finetune.updates": 30, **BRIEF}
    results = mgmo_nb.run("adapt", tmp_path, changes=changes | {"finetune.learning_rate": 0.003})
    bleu = results.scores.query("split == 'test'").groupby("system").bleu.max()
    assert bleu["adapted"] > bleu["original"] + 20
    assert "debates of the European Parliament" in (tmp_path / "models/original/README.md").read_text()
    if system == "best":
        export_model(tmp_path / "models/adapted", tmp_path / "fast", int8=True)
        for folder in ("models/adapted", "fast"):
            assert "gato naps" in Translator.load(tmp_path / folder).translate([CATS[3][0]], raw=True)[0]


@pytest.mark.parametrize("keep_start", [True, False])
def test_a_ctc_model_gains_the_tokens_that_it_could_not_write(tmp_path, keep_start):
    original = Translator.load("europarl-fr-en-best")
    (ids,) = original.encode(["The débat est également closed."])
    assert not original.model.writable[ids].all()
    pairs = [(f"Le chat dort {n} fois.", f"The débat est également closed {n}.") for n in range(80)]
    changes = {"run.base_model": "europarl-fr-en-best", "data.train": pairs, "finetune.updates": 30, **BRIEF}
    changes |= {"finetune.learning_rate": 0.003, "finetune.keep_start": keep_start}
    mgmo_nb.run("adapt", tmp_path, changes=changes)
    assert "également" in Translator.load(tmp_path / "models/adapted").translate([pairs[3][0]], raw=True)[0]


def test_an_adapted_model_adds_the_new_words_to_its_list(tmp_path):
    original = Translator.load("europarl-fr-en-best", engine="torch")
    original.about = original.about.replace(known_words="closed debate gate is nap the")
    original.save(tmp_path / "listed")
    changes = {"run.base_model": tmp_path / "listed", "data.train": CATS, "finetune.updates": 30, **BRIEF}
    mgmo_nb.run("adapt", tmp_path / "run", changes=changes | {"finetune.learning_rate": 0.003})
    adapted = Translator.load(tmp_path / "run/models/adapted", engine="torch")
    assert adapted.about.known_words == "closed debate gate gato is nap naps the veces"
    assert "gato naps" in adapted.translate([CATS[3][0]], raw=True)[0]


def test_only_a_new_model_gets_a_new_list_of_words_and_only_a_trained_one_new_ngrams(tmp_path):
    def tables(changes):
        changes = {"data.source": "fr", "data.target": "en", "data.train": CATS} | changes
        stages = plan_of(Request("own", tmp_path, changes=changes)).stages()
        tuning = [stage for stage in stages if stage.name.startswith("length") and "text" in stage.inputs]
        return {stage.system: "both" if stage.inputs["is_new"] else "n-grams" for stage in tuning}

    assert tables({"run.controls": False}) == {"best": "both"} and not tables({"run.invented_words": False})
    given = {"run.base_model": "europarl-fr-en-best", "run.systems": "ctc,best", "run.controls": False}
    assert tables(given) == {"best": "n-grams"}


def test_a_model_that_adapting_only_harms_is_kept_whole(tmp_path):
    pairs = [(f"Le débat numéro {n} est clos.", f"The debate number {n} is également closed.") for n in range(60)]
    changes = {"run.base_model": "europarl-fr-en-best", "data.train": pairs, "finetune.updates": 3, **BRIEF}
    mgmo_nb.run("adapt", tmp_path, changes=changes | {"finetune.learning_rate": 0.5})
    before, after = (
        Translator.load(x, engine="torch").model.state_dict()
        for x in ("europarl-fr-en-best", tmp_path / "models/adapted")
    )
    torch.testing.assert_close(after, before, rtol=0, atol=0)


def test_more_updates_have_a_rate_for_fine_tuning(tmp_path, monkeypatch):
    rates, step = [], Stepper.__call__
    monkeypatch.setattr(Stepper, "__call__", lambda *arguments: rates.append(arguments[2]) or step(*arguments))
    changes = {"data.source": "fr", "data.target": "en", "data.train": CATS, "run.systems": "teacher"}
    changes |= {"augmentation.share": 0, "decoding.beam": 1}
    changes |= {"run.teacher_model": "europarl-fr-en-teacher", "teacher.more_updates": 2, "teacher.tokens": 100}
    mgmo_nb.run("own", tmp_path, changes=changes)
    assert max(rates) == 0.0005


def test_adapt_asks_for_its_model(own, tmp_path):
    with pytest.raises(mgmo_nb.MgmoError, match="run.base_model"):
        mgmo_nb.run("adapt", tmp_path, changes=[*own, *LANGUAGES])


def monolingual_changes(own, tmp_path, *sides):
    prefix = write_corpus(tmp_path / "more", toy_corpus()["train"][600:700])
    files = {"source": f"{prefix}.en", "target": f"{prefix}.de"}
    return [*own, *LANGUAGES, *(f"data.mono_{side}={files[side]}" for side in sides)]


@pytest.mark.parametrize(
    "sides, more, expected",
    [
        (["target"], [], {"reverse", "back_translate", "distill_back"}),
        (["source"], [], {"distill_mono"}),
        (["source", "target"], [], {"reverse", "back_translate", "distill_back", "distill_mono"}),
        (["target"], ["run.monolingual_model=multi30k-de-en-cmlm"], {"outside", "back_translate", "distill_back"}),
        (["source"], ["run.monolingual_model=multi30k-en-de-e2e_crt"], {"outside", "forward_translate"}),
        (["source"], ["crt.enabled=true"], {"reverse", "lm.de", "teacher.crt", "distill_mono"}),
    ],
)
def test_own_uses_the_monolingual_text_that_it_is_given(own, tmp_path, sides, more, expected):
    def names(changes):
        return {stage.name for stage in plan_of(Request("own", tmp_path, changes=changes)).stages()}

    assert names([*monolingual_changes(own, tmp_path, *sides), *more]) - names([*own, *LANGUAGES]) == expected


SMALL = ["model.width=16", "model.feed_forward=16", "data.held_out=5", "cleaning.max_tokens=40", "distill.spliced=0"]


def test_one_command_goes_through_crt_to_a_one_pass_model(own, tmp_path):
    changes = [*monolingual_changes(own, tmp_path, "source", "target"), *SMALL, "crt.enabled=true"]
    for section in ("teacher", "reverse", "language_model", "crt", "ctc", "bigrams"):
        changes += [f"{section}.tokens=100", f"{section}.updates=2"]
    results = mgmo_nb.run("own", tmp_path / "run", changes=[*changes, "distill.share=0.05", "bt.tokens=50"])
    assert Translator.load(results.folder / "models/best", engine="torch").model.one_pass
    assert results.scores.invented.between(0, 100).all()
    assert "monolingual de sentences" in (results.folder / "models/best/README.md").read_text()


def test_a_named_model_back_translates_with_its_own_tokenizer(own, tmp_path):
    (german := tmp_path / "more.de").write_text("Ein Hund läuft über eine Wiese.\n")
    changes = [*own, *LANGUAGES, f"data.mono_target={german}", "run.monolingual_model=multi30k-de-en-teacher"]
    plan = plan_of(asked := Request("own", tmp_path / "run", changes=changes))
    data, made = request.run_missing_stages(
        asked, plan, [plan.data, *(x for x in plan.stages() if x.name == "back_translate")]
    )
    ((source, target),) = ([Tokenizer.load(data).decode(ids.tolist()) for ids in pair] for pair in TokenStore(made))
    assert source.startswith("A dog") and target == "Ein Hund läuft über eine Wiese."


def test_a_card_does_not_name_text_that_no_model_read(own, tmp_path):
    changes = [*monolingual_changes(own, tmp_path, "source"), "run.systems=teacher", "teacher.updates=2"]
    card = (mgmo_nb.run(TINY, tmp_path / "run", changes=changes).folder / "models/teacher/README.md").read_text()
    assert "monolingual en sentences" not in card and "No model of this run trains on the monolingual en" in card
