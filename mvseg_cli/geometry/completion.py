"""Labels for what no labelled view saw: segments go by those like them, and pixels with no depth by their colour."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from mvseg_cli.geometry.felzenszwalb import felzenszwalb
from mvseg_cli.geometry.likeness import BLOCK, squared_distances
from mvseg_cli.support.images import resize_nearest, shrunk

# A segment with under this share of a view labelled is half trusted.
_FEW_LABELS = 0.0003
_MOST_EXAMPLES = 4000
# The confidence of a vote that the pixel's segment does not share, and the least that a label needs.
_DISPUTED, _LEAST_CONFIDENCE = 0.5, 0.2
_REGION_SIDE, _REGION_SCALE, _REGION_PIXELS = 320, 40.0, 30


class Guess(NamedTuple):
    """Label ids, where 0 is none, and confidences from 0 to 1."""

    ids: np.ndarray
    confidence: np.ndarray

    def with_votes(self, voted: np.ndarray) -> "Guess":
        of_vote = np.where((self.ids == voted) | (self.ids == 0), np.float32(1), np.float32(_DISPUTED))
        return Guess(np.where(voted > 0, voted, self.ids), np.where(voted > 0, of_vote, self.confidence))

    def under(self, given: np.ndarray) -> "Guess":
        return Guess(np.where(given > 0, given, self.ids), np.where(given > 0, np.float32(1), self.confidence))

    def stored(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids that are sure enough to keep, and their confidence from 0 to 255."""
        kept = (self.confidence >= _LEAST_CONFIDENCE) & (self.ids > 0)
        return self.ids * kept, np.rint(255 * self.confidence * kept).astype(np.uint8)


class Regression(NamedTuple):
    """Kernel ridge regression, with the kernel exp(-distance ** power / width)."""

    power: int
    width: float
    # For a segment with many labelled pixels.
    ridge: float
    # Each class's scores are raised by this power of its rarity among the examples.
    balance: float

    def kernel(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.exp(-(squared_distances(a, b) ** (self.power / 2)) / self.width)


# Regression favours common classes. But people click on rare things far more than their share.
FROM_MASKS, FROM_CLICKS = Regression(2, 2.0, 0.03, 0.1), Regression(1, 2.0, 0.05, -0.2)


def name_segments(described: np.ndarray, labelled: sparse.csr_array, regression: Regression = FROM_MASKS) -> Guess:
    """`labelled` has a row a segment and a column a label id, with the shares of views that are labelled so."""
    guess = Guess(np.zeros(len(described), np.uint16), np.zeros(len(described), np.float32))
    ids, amounts = np.unique(labelled.indices), labelled.sum(1)
    if not len(ids):
        return guess
    examples = _balanced_sample(labelled)
    known, targets = described[examples], labelled[examples][:, ids].toarray() / amounts[examples, None]
    kernel = regression.kernel(known, known)
    kernel[np.diag_indices_from(kernel)] += regression.ridge * (1 + _FEW_LABELS / amounts[examples])
    weights = linalg.solve(kernel, targets.astype(np.float32), assume_a="pos", overwrite_a=True)
    raised = np.maximum(targets.sum(0), 1) ** -regression.balance
    for start in range(0, len(described), BLOCK):
        block = slice(start, start + BLOCK)
        scores = (regression.kernel(described[block], known) @ weights).clip(0)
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
    small = shrunk(color, _REGION_SIDE)
    size = small.shape[1], small.shape[0]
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
