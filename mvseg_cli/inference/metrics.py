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


def scores(counts: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Means run over the classes in the ground truth."""
    right, truth, predicted = counts
    present = np.flatnonzero(truth)
    accuracy, iou = right[present] / truth[present], right[present] / (truth + predicted - right)[present]
    return {
        "pixel_accuracy": float(right.sum() / truth.sum()),
        "mean_class_accuracy": float(accuracy.mean()),
        "miou": float(iou.mean()),
        "classes": [
            {"name": names[index], "pixels": int(truth[index]), "accuracy": float(a), "iou": float(i)}
            for index, a, i in zip(present.tolist(), accuracy, iou, strict=True)
        ],
    }
