"""Convolutions, and a student that starts from its teacher."""

import pytest
import torch

from mgmo_nb.data import pad
from mgmo_nb.models.teacher import Teacher
from mgmo_nb.models.transformer import ModelSettings
from mgmo_nb.nat_model import CTC

SIZE = ModelSettings(width=16, feed_forward=16, encoder_layers=2, decoder_layers=2)


def randomised(kind, size=SIZE):
    torch.manual_seed(0)
    model = kind(size, 7, 12).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model


@pytest.mark.parametrize("positions", [2, 5])
def test_with_convolutions_a_sentence_is_the_same_in_any_batch(positions):
    model = randomised(CTC, SIZE.replace(convolution=positions))
    alone, together = (model(model.encode(pad(rows)))[0, :6] for rows in ([[5, 6, 6]], [[5, 6, 6], [6] * 9]))
    torch.testing.assert_close(alone, together)
    plain = CTC(SIZE, 7, 12).eval()
    plain.start_from(model)
    assert not torch.allclose(plain(plain.encode(pad([[5, 6, 6]])))[0], alone, atol=1e-3)


@pytest.mark.parametrize("source_start", [False, True])
def test_a_start_token_lets_one_token_become_four(source_start):
    model = randomised(CTC, SIZE.replace(source_start=source_start))
    scores = model.score(pad([[5], [5]]), pad([[5, 6, 5, 6], [5, 6, 5, 6, 5]])).sum(1)
    assert scores.isfinite().tolist() == [source_start, False]


@pytest.mark.parametrize("kind", [CTC, Teacher])
def test_a_deeper_student_starts_by_reading_as_its_teacher_does(kind):
    teacher, source = randomised(Teacher), pad([[5, 6, 6], [6]])
    student = kind(SIZE.replace(encoder_layers=4, decoder_layers=1, convolution=5), 7, 12).eval()
    student.start_from(teacher)
    torch.testing.assert_close(student.encode(source).states, teacher.encode(source).states)
    assert torch.equal(student.decoder[0].cross.out.weight, teacher.decoder[0].cross.out.weight)
