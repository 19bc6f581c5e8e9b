import math

import numpy as np
import pytest
import torch

from mvseg_cli import barlow_twins, symmetric_cross_entropy
from mvseg_cli.labels.metrics import class_counts, scores
from mvseg_cli.labels.spaces import dms46_weights
from mvseg_cli.training.losses import class_weights, root_class_weights, weighted_cross_entropy

# Table 9 of the DMS supplement: the training areas of the 46 materials, in order of id.
AREAS = np.fromstring(
    "14 2 113 73 567 173 135 34 3 186 4 8 2732 5 640 126 95 5 1192 190 10 118 427 176 6073 485 90 69 708 32 24 287 435 "
    "19 73 156 97 845 127 260 3 60 35 2006 30 35",
    sep=" ",
)


def test_the_weight_formula_gives_table_14():
    np.testing.assert_allclose(class_weights(torch.tensor(AREAS)), list(dms46_weights().values()), atol=0.4)


def test_symmetric_cross_entropy_by_hand():
    logits = torch.tensor([[0.8, 0.5, 0.3], [0.2, 0.5, 0.7]]).log().reshape(1, 2, 1, 3)
    first, second = -math.log(0.8) + 0.5 * 0.2 * 9.21034, -math.log(0.5) + 0.5 * 0.5 * 9.21034
    loss = symmetric_cross_entropy(logits, torch.tensor([[[0, 1, -1]]]), torch.tensor([2.0, 3.0]))
    assert loss.item() == pytest.approx((2 * first + 3 * second) / 5, rel=1e-5)
    assert symmetric_cross_entropy(logits, torch.full((1, 1, 3), -1), torch.ones(2)) == 0


def test_root_weights_by_hand():
    assert root_class_weights(torch.tensor([1.0, 4, 95]))[:2].tolist() == pytest.approx([10, 5])


def test_weighted_cross_entropy_by_hand():
    logits, target = torch.tensor([[[0.8, 0.2]], [[0.5, 0.5]]]).log(), torch.tensor([[0], [1]])
    loss = weighted_cross_entropy(logits, target, torch.tensor([[2.0], [3.0]]))
    assert loss.item() == pytest.approx(-(2 * math.log(0.8) + 3 * math.log(0.5)) / 5)
    assert weighted_cross_entropy(logits, target, torch.zeros(2, 1)) == 0


def test_barlow_twins_equals_the_correlation_of_the_valid_rows():
    generator = np.random.default_rng(0)
    a = generator.normal(5, 2, (200, 6))
    b, valid = a + generator.normal(size=a.shape), generator.random(200) < 0.7
    correlation = np.corrcoef(a[valid].T, b[valid].T)[:6, 6:]
    expected = ((np.diag(correlation) - 1) ** 2).sum() + 0.0051 * (correlation[~np.eye(6, dtype=bool)] ** 2).sum()
    assert barlow_twins(*map(torch.tensor, (a, b, valid))).item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("count", [0, 1])
def test_under_two_samples_give_a_zero_with_a_gradient(count):
    features = torch.randn(5, 4, requires_grad=True)
    loss = barlow_twins(features, features * 2, torch.arange(5) < count)
    loss.backward()
    assert loss == 0
    assert (features.grad == 0).all()


def test_scores_equal_set_arithmetic():
    generator = np.random.default_rng(0)
    truth = generator.choice([-1, 0, 1, 3], 500)
    predicted = np.where(generator.random(500) < 0.6, truth.clip(0), generator.integers(0, 5, 500))
    found = scores(class_counts(truth, predicted, 5), "abcde")
    sets = [(set(np.flatnonzero(truth == c)), set(np.flatnonzero((predicted == c) & (truth >= 0)))) for c in (0, 1, 3)]
    assert found["pixel_accuracy"] == pytest.approx(np.mean((truth == predicted)[truth >= 0]))
    assert found["mean_class_accuracy"] == pytest.approx(np.mean([len(t & p) / len(t) for t, p in sets]))
    assert found["miou"] == pytest.approx(np.mean([len(t & p) / len(t | p) for t, p in sets]))
    assert [row["name"] for row in found["classes"]] == list("abd")
