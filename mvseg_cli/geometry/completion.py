"""Labels for what no labelled view saw: segments go by those like them, and pixels with no depth by their colour."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import linalg, sparse

from mvseg_cli.geometry.felzenszwalb import felzenszwalb
from mvseg_cli.geometry.likeness import BLOCK, squared_distances
from mvseg_cli.support.images import resize_nearest

# Kernel ridge regression: the kernel's squared width, and the ridge for a segment with many labelled pixels.
_WIDTH, _RIDGE = 2.0, 0.03
# A segment with under this share of a view labelled is half trusted.
_FEW_LABELS = 0.0003
# Rare classes' scores are raised by this power of their rarity, as regression favours common ones.
_BALANCE = 0.1
_MOST_EXAMPLES = 4000
_REGION_SIDE, _REGION_SCALE, _REGION_PIXELS = 320, 40.0, 30


class Guess(NamedTuple):
    """Label ids, where 0 is none, and confidences from 0 to 1."""

    ids: np.ndarray
    confidence: np.ndarray


def name_segments(described: np.ndarray, labelled: sparse.csr_array) -> Guess:
    """`labelled` has a row a segment and a column a label id, with the shares of views that are labelled so."""
    guess = Guess(np.zeros(len(described), np.uint16), np.zeros(len(described), np.float32))
    ids, amounts = np.unique(labelled.indices), labelled.sum(1)
    if not len(ids):
        return guess
    examples = _balanced_sample(labelled)
    known, targets = described[examples], labelled[examples][:, ids].toarray() / amounts[examples, None]
    kernel = np.exp(-squared_distances(known, known) / _WIDTH)
    kernel[np.diag_indices_from(kernel)] += _RIDGE * (1 + _FEW_LABELS / amounts[examples])
    weights = linalg.solve(kernel, targets.astype(np.float32), assume_a="pos", overwrite_a=True)
    raised = np.maximum(targets.sum(0), 1) ** -_BALANCE
    for start in range(0, len(described), BLOCK):
        block = slice(start, start + BLOCK)
        scores = (np.exp(-squared_distances(described[block], known) / _WIDTH) @ weights).clip(0)
        winners = (scores * raised).argmax(1)
        guess.ids[block] = ids[winners]
        # Scores add up to about 1 among labelled segments, and to less far from any.
        guess.confidence[block] = scores[np.arange(len(winners)), winners] / np.maximum(scores.sum(1), 1)
    return guess


def _balanced_sample(labelled: sparse.csr_array) -> np.ndarray:
    """Of the labelled segments, taking every class's best labelled ones first."""
    amounts = labelled.sum(1)
    rows = np.flatnonzero(amounts)
    commonest = labelled[rows].argmax(1)
    order = np.lexsort((-amounts[rows], commonest))
    rank = np.arange(len(rows)) - np.searchsorted(commonest[order], commonest[order])
    return np.sort(rows[order[np.argsort(rank, kind="stable")[:_MOST_EXAMPLES]]])


def fill_by_color(color: np.ndarray, guess: Guess, holes: np.ndarray) -> Guess:
    """Each hole takes the label that most of its region of like colour has, with a confidence that falls with less."""
    height, width = holes.shape
    scale = min(1, _REGION_SIDE / max(width, height))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    small = np.asarray(Image.fromarray(color).resize(size, Image.Resampling.BOX))
    regions = felzenszwalb(small, _REGION_SCALE, 0.5, _REGION_PIXELS)
    ids, confidence = (resize_nearest(own, size).ravel() for own in guess)
    votes = sparse.csr_array((confidence * (ids > 0), (regions.ravel(), ids)))
    winners, most, total = votes.argmax(1), votes.max(1).toarray().ravel(), np.maximum(votes.sum(1), 1e-6)
    # A region that is mostly hole may be another thing of the same colour.
    sure = most / total * np.minimum(1, total / np.maximum(np.bincount(regions.ravel()), 1)) ** 0.25
    filled = resize_nearest(regions, (width, height))
    return Guess(
        np.where(holes, winners[filled], guess.ids).astype(np.uint16),
        np.where(holes, sure[filled], guess.confidence).astype(np.float32),
    )
