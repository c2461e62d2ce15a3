"""N-best lists, and the scores of given translations."""

import math

import pytest
import torch
from conftest import mgmo

from mgmo_nb import MgmoError, Translator
from mgmo_nb.core.files import write_lines
from mgmo_nb.text.tokenizer import BOS, EOS

FRENCH = ["Nous devons protéger l'environnement.", "", "Je vous remercie de votre attention, chers collègues."]


@pytest.mark.parametrize("system", ["teacher", "mgmo", "best"])
def test_an_nbest_list_is_sorted_and_holds_the_translation(system):
    translator = Translator.load(f"europarl-fr-en-{system}")
    lists = translator.nbest(FRENCH, 5)
    assert lists[1] == []
    for source, own in zip(FRENCH[::2], lists[::2], strict=True):
        texts, scores = zip(*own, strict=True)
        assert 2 <= len(set(texts)) == len(texts) <= 5 and list(scores[1:]) == sorted(scores[1:], reverse=True)
        assert translator.translate([source]) == [texts[0]]
        assert [text for text, _ in translator.nbest([source], 5)[0]] == list(texts)


def test_a_teachers_score_is_the_mean_log_probability_with_the_end():
    teacher = Translator.load("europarl-fr-en-teacher")
    text, score = teacher.nbest(FRENCH[:1], 3)[0][0]
    source, target = map(teacher.tokenizer.encode, [FRENCH[0], text])
    with torch.no_grad():
        encoded, cache = teacher.model.encode(torch.tensor([source])), {}
        steps = enumerate(zip([BOS, *target], [*target, EOS], strict=True))
        literal = [teacher.model.step(torch.tensor([x]), t, encoded, cache)[0, y].item() for t, (x, y) in steps]
    assert [score, *teacher.score(FRENCH[:1], [text])] == pytest.approx([sum(literal) / len(literal)] * 2, abs=1e-4)
    for sides in ([FRENCH[:1], [text]], [[source], [target]]):
        assert teacher.log_likelihoods(*sides) == pytest.approx([sum(literal[:-1])], abs=1e-3)
    assert math.isnan(teacher.score([""], ["A."])[0]) and not len(teacher.score([], []))
    for call, message in [
        (lambda: teacher.log_likelihoods("Bonjour.", "Hello."), "not one string"),
        (lambda: teacher.score(FRENCH, ["A."]), "1 translations for 3 sources"),
        (lambda: teacher.score([None], ["A."]), "NoneType, not text"),
        (lambda: teacher.nbest(FRENCH, 0), "from 1 to 100"),
        (lambda: teacher.nbest(["a", "mot " * 300]), "Line 2 has over"),
    ]:
        with pytest.raises(MgmoError, match=message):
            call()


def test_the_command_gives_lists_and_scores_in_one_form(tmp_path):
    name, stdin = "europarl-fr-en-teacher", "\n".join(FRENCH)
    rows = [line.split(" ||| ") for line in mgmo("translate", name, "--nbest", 2, stdin=stdin).splitlines()]
    assert [number for number, _, _ in rows] == ["0", "0", "1", "2", "2"]
    write_lines(given := tmp_path / "given.en", [rows[n][1] for n in (0, 2, 3)])
    scored = [
        line.split(" ||| ") for line in mgmo("translate", name, "--score-reference", given, stdin=stdin).splitlines()
    ]
    assert [float(row[2]) for row in scored] == pytest.approx(
        [float(rows[n][2]) for n in (0, 2, 3)], abs=2e-4, nan_ok=True
    )
    assert "has 1 lines but" in mgmo("translate", name, "--score-reference", given, stdin="Un.", ok=False)
    assert "cannot be combined" in mgmo("translate", name, "--nbest", 2, "--protect", ok=False)
    assert "input too" in mgmo("translate", name, "--score-reference", given, "-o", given, ok=False)


@pytest.mark.parametrize("system", ["cmlm", "mgmo", "best", "teacher"])
def test_the_first_entry_is_the_translation(system):
    translator = Translator.load(f"europarl-fr-en-{system}", "cpu")
    lines = ["Le débat est clos.", "Cela coûte 83,20 € par an. Merci", "Nous devons agir ensemble dans ce domaine."]
    for raw in (False, True):
        assert [own[0].text for own in translator.nbest(lines, 8, raw=raw)] == translator.translate(lines, raw=raw)
