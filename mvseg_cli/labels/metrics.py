"""Scores from pixel counts, defined as in the DMS paper's evaluation."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def class_counts(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """A confusion matrix's diagonal, row sums and column sums, which is all that the scores need of it.

    Pixels whose truth is negative are ignored.
    """
    known = truth >= 0
    truth, predicted = truth[known], predicted[known]
    return np.stack([np.bincount(own, minlength=classes) for own in (truth[truth == predicted], truth, predicted)])


def class_ious(counts: np.ndarray) -> np.ndarray:
    """Of the classes in the ground truth."""
    right, truth, predicted = counts[:, counts[1] > 0]
    return right / (truth + predicted - right)


def scores(counts: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Means run over the classes in the ground truth."""
    right, truth, _ = counts
    present = np.flatnonzero(truth)
    accuracy, iou = right[present] / truth[present], class_ious(counts)
    return {
        "pixel_accuracy": float(right.sum() / truth.sum()),
        "mean_class_accuracy": float(accuracy.mean()),
        "miou": float(iou.mean()),
        "classes": [
            {"name": names[index], "pixels": int(truth[index]), "accuracy": float(a), "iou": float(i)}
            for index, a, i in zip(present.tolist(), accuracy, iou, strict=True)
        ],
    }
