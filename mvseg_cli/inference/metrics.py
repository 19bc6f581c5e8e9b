"""Scores from one confusion matrix, defined as in the DMS paper's evaluation."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Rows are the truth. Pixels whose truth is negative are ignored."""
    known = truth >= 0
    cells = truth[known].astype(np.int64) * classes + predicted[known]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def scores(confusion: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Means run over the classes in the ground truth."""
    right, truth, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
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
