"""What `propagate` does for one view, and how it is scored."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.completion import Guess, fill_by_color
from mvseg_cli.geometry.projection import Tolerance
from mvseg_cli.geometry.surface import Surface
from mvseg_cli.geometry.voting import LabelledView, as_voter, vote
from mvseg_cli.labels.metrics import class_counts
from mvseg_cli.labels.spaces import ID_COUNT
from mvseg_cli.stages.scenes import VIEW_CACHE
from mvseg_cli.store.views import Layer, Views

_NEAREST_VOTERS = 96
# The confidence of a vote that the pixel's segment does not share, and the least that a label needs.
_DISPUTED, _LEAST_CONFIDENCE = 0.5, 0.2


def labelled_shares(surface: Surface, views: Views, labels: Layer, cameras: dict[int, Camera]) -> sparse.csr_array:
    """By segment and label id, the shares of these views that are labelled so."""
    shares = sparse.csr_array((surface.segment_count, ID_COUNT), dtype=np.float32)
    for view, camera in cameras.items():
        depth = views.depth(view)
        segments, ids = surface.segments_at(camera.lift(depth)), as_voter(depth, labels.require(view), camera).labels
        known = (segments >= 0) & (ids > 0)
        pixels = np.full(np.count_nonzero(known), 1 / ids.size, np.float32)
        shares += sparse.csr_array((pixels, (segments[known], ids[known])), shares.shape)
    return shares


@dataclass(frozen=True)
class Spreader:
    """A pixel takes its own label, else the labelled views' vote, else its segment's, else its colour region's."""

    views: Views
    labels: Layer
    # Of the labelled views.
    cameras: dict[int, Camera]
    tolerance: Tolerance
    surface: Surface
    segments: Guess

    def __call__(self, view: int, camera: Camera, is_source: bool) -> tuple[np.ndarray, np.ndarray]:
        """The view's ids, and their confidence from 0 to 255."""
        depth = self.views.depth(view)
        guess = Guess(np.zeros_like(depth), np.zeros(depth.shape, np.float32))
        if np.isfinite(camera.world_from_camera).all():
            guess = self._by_geometry(depth, camera)
        if is_source:
            own = self.labels.require(view)
            guess = Guess(np.where(own > 0, own, guess.ids), np.where(own > 0, np.float32(1), guess.confidence))
        if (holes := (guess.ids == 0) & (depth == 0)).any() and guess.ids.any():
            guess = fill_by_color(self.views.color(view), guess, holes)
        kept = (guess.confidence >= _LEAST_CONFIDENCE) & (guess.ids > 0)
        return guess.ids * kept, np.rint(255 * guess.confidence * kept).astype(np.uint8)

    def _by_geometry(self, depth: np.ndarray, camera: Camera) -> Guess:
        segments = self.surface.segments_at(camera.lift(depth))
        ids, confidence = (np.append(own, own.dtype.type(0))[segments] for own in self.segments)
        voted = vote(depth, camera, self._nearest_voters(camera, depth.size), self.tolerance)
        of_vote = np.where((ids == voted) | (ids == 0), np.float32(1), np.float32(_DISPUTED))
        return Guess(np.where(voted > 0, voted, ids), np.where(voted > 0, of_vote, confidence))

    def _nearest_voters(self, camera: Camera, pixels: int) -> list[LabelledView]:
        def load(voter: int) -> LabelledView:
            return as_voter(self.views.depth(voter), self.labels.require(voter), self.cameras[voter])

        # Cameras are near if they stand close and look alike; the point 2 m ahead measures both.
        ahead = np.array([other.world_from_camera[:3] @ [0, 0, 2, 1] for other in self.cameras.values()])
        order = np.argsort(np.linalg.norm(ahead - camera.world_from_camera[:3] @ [0, 0, 2, 1], axis=1), kind="stable")
        nearest = np.array(list(self.cameras))[order[:_NEAREST_VOTERS]].tolist()
        return [VIEW_CACHE.get((self.labels, "voter", voter), partial(load, voter), 4 * pixels) for voter in nearest]


def compare_layers(truth: Layer, lookup: np.ndarray, layer: Layer, views: np.ndarray) -> np.ndarray:
    """`class_counts` by label id, over the pixels that have a true label."""
    counts = np.zeros((3, ID_COUNT), np.int64)
    for view in views:
        expected = truth.require(view)
        known = expected > 0
        counts += class_counts(lookup[expected[known]], layer.require(view)[known], ID_COUNT)
    return counts
