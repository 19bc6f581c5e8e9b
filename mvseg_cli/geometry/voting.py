"""Carrying labels from some views to another, by vote."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mvseg_cli.geometry.camera import Camera, pixel_map
from mvseg_cli.geometry.depth import depth_edges
from mvseg_cli.geometry.projection import Tolerance, project
from mvseg_cli.support.compiled import kernel

_MOST_VOTERS = 12
_PROBE_PIXELS = 1200
_CANDIDATE_LABELS = 3
# The winner needs this share of a pixel's votes.
_MAJORITY = 0.7


class LabelledView(NamedTuple):
    depth: np.ndarray
    labels: np.ndarray
    camera: Camera


def as_voter(depth: np.ndarray, labels: np.ndarray, camera: Camera) -> LabelledView:
    """A drawn outline never follows a depth edge exactly, and there spills onto the other surface.

    So a pixel at an edge abstains, unless a neighbour off the edge, which lies on its own surface, has its label.
    """
    edges = depth_edges(depth)
    inner = np.pad(np.where(edges | (depth == 0), 0, labels), 1)
    confirmed = (
        (inner[:-2, 1:-1] == labels)
        | (inner[2:, 1:-1] == labels)
        | (inner[1:-1, :-2] == labels)
        | (inner[1:-1, 2:] == labels)
    )
    return LabelledView(depth, np.where(edges & ~confirmed, 0, labels).astype(np.uint16), camera)


def vote(depth: np.ndarray, camera: Camera, voters: Sequence[LabelledView], tolerance: Tolerance) -> np.ndarray:
    """The view's labels, with 0 where no voter sees the surface or the voters disagree."""
    labels = np.zeros((*depth.shape, _CANDIDATE_LABELS), np.uint16)
    weights = np.zeros((*depth.shape, _CANDIDATE_LABELS + 1), np.float32)
    for voter in _most_useful(depth, camera, voters, tolerance):
        voter_from_view = pixel_map(voter.camera, camera)
        projection = project(voter.depth, depth, voter_from_view, tolerance)
        _cast(
            depth,
            projection,
            voter.depth,
            voter.labels,
            voter_from_view,
            tolerance.metres * 1000.0,
            float(tolerance.relative),
            labels,
            weights,
        )
    return _winners(labels, weights)


def _most_useful(
    depth: np.ndarray, camera: Camera, voters: Sequence[LabelledView], tolerance: Tolerance
) -> list[LabelledView]:
    """Greedily, by what each adds on a coarse grid. A pixel's second and third voters add less than its first."""
    step = max(1, round((depth.size / _PROBE_PIXELS) ** 0.5))
    coarse = np.ascontiguousarray(depth[::step, ::step])
    coarse_camera = Camera(np.diag([1 / step, 1 / step, 1]) @ camera.intrinsics, camera.world_from_camera)
    sharpness = np.zeros((len(voters), coarse.size), np.float32)
    for row, voter in zip(sharpness, voters, strict=True):
        index = project(voter.depth, coarse, pixel_map(voter.camera, coarse_camera), tolerance).ravel()
        labelled = (index >= 0) & (voter.labels.ravel()[index] > 0)
        row[labelled] = np.sqrt(np.minimum(1, coarse.ravel()[labelled] / voter.depth.ravel()[index[labelled]]))
    wanted = np.ones(coarse.size, np.float32)
    chosen = []
    for _ in range(min(_MOST_VOTERS, len(voters))):
        best = int((sharpness * wanted).sum(1).argmax())
        if not sharpness[best].any():
            break
        chosen.append(voters[best])
        wanted *= 1 - 0.8 * sharpness[best]
        sharpness[best] = 0
    return chosen


@kernel
def _cast(
    depth: np.ndarray,
    projection: np.ndarray,
    voter_depth: np.ndarray,
    voter_labels: np.ndarray,
    m: np.ndarray,
    slack_mm: float,
    relative: float,
    labels: np.ndarray,
    weights: np.ndarray,
) -> None:
    """The four pixels around each landing point vote, weighted by nearness and by how closely the voter sees them."""
    height, width = voter_depth.shape
    flat_labels = voter_labels.ravel()
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            if projection[row, column] < 0 or flat_labels[projection[row, column]] == 0:
                continue
            d = np.float64(depth[row, column])
            z = (m[2, 0] * column + m[2, 1] * row + m[2, 2]) * d + m[2, 3]
            u = ((m[0, 0] * column + m[0, 1] * row + m[0, 2]) * d + m[0, 3]) / z
            v = ((m[1, 0] * column + m[1, 1] * row + m[1, 2]) * d + m[1, 3]) / z
            for y in range(max(0, int(np.floor(v))), min(height, int(np.floor(v)) + 2)):
                for x in range(max(0, int(np.floor(u))), min(width, int(np.floor(u)) + 2)):
                    label, found = voter_labels[y, x], np.float64(voter_depth[y, x])
                    if label == 0 or abs(z - found) > slack_mm + relative * found:
                        continue
                    slot = 0
                    while slot < _CANDIDATE_LABELS and 0 != labels[row, column, slot] != label:
                        slot += 1
                    if slot < _CANDIDATE_LABELS:
                        labels[row, column, slot] = label
                    weights[row, column, slot] += (1 - abs(u - x)) * (1 - abs(v - y)) * (1000 / z) ** 2


@kernel
def _winners(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    result = np.zeros(labels.shape[:2], np.uint16)
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            total = 0.0
            for slot in range(_CANDIDATE_LABELS + 1):
                total += weights[row, column, slot]
            for slot in range(_CANDIDATE_LABELS):
                if weights[row, column, slot] > _MAJORITY * total:
                    result[row, column] = labels[row, column, slot]
    return result
