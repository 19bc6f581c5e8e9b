"""Scores from one confusion matrix, defined as in the DMS paper's evaluation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mvseg_cli.labels.maps import lookup_table
from mvseg_cli.labels.spaces import LabelSpace, name_key


def head_lookup(space: LabelSpace, names: Sequence[str], renamed: Mapping[str, str] | None) -> np.ndarray:
    """For each stored id, its class's place among `names`, or -1. With `renamed`, classes go by their new names."""
    place = {name_key(name): index for index, name in reversed(list(enumerate(names)))}
    keys = {i: name_key(name if renamed is None else renamed.get(name, "")) for i, name in space.classes.items()}
    return lookup_table({i: place[key] for i, key in keys.items() if key in place}, -1, np.int16)


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Rows are the truth. Pixels whose truth is negative are ignored."""
    known = truth >= 0
    return np.bincount(truth[known].astype(np.int64) * classes + predicted[known], minlength=classes**2).reshape(
        classes, classes
    )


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
