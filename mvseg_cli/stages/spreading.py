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
from mvseg_cli.stages.given import GivenLabels
from mvseg_cli.stages.scenes import VIEW_CACHE
from mvseg_cli.store.views import Layer, Views

_NEAREST_VOTERS = 96


@dataclass(frozen=True)
class Voters:
    """The labelled views whose labels spread."""

    views: Views
    labels: Layer | GivenLabels
    cameras: dict[int, Camera]
    tolerance: Tolerance

    def shares(self, surface: Surface) -> sparse.csr_array:
        """By segment and label id, the shares of these views that are labelled so."""
        total = sparse.csr_array((surface.segment_count, ID_COUNT), dtype=np.float32)
        for view in self.cameras:
            key = self.labels.version(view), surface.identity
            total += VIEW_CACHE.get(key, partial(self._shares_of, view, surface), 16 * surface.segment_count)
        return total

    def _shares_of(self, view: int, surface: Surface) -> sparse.csr_array:
        depth, ids, camera = self._load(view)
        segments = surface.segments_at(camera.lift(depth))
        known = (segments >= 0) & (ids > 0)
        pixels = np.full(np.count_nonzero(known), 1 / ids.size, np.float32)
        return sparse.csr_array((pixels, (segments[known], ids[known])), (surface.segment_count, ID_COUNT))

    def _load(self, view: int) -> LabelledView:
        return as_voter(self.views.depth(view), self.labels.require(view), self.cameras[view])

    def vote(self, depth: np.ndarray, camera: Camera) -> np.ndarray:
        if not self.cameras:
            return np.zeros_like(depth)
        # Cameras are near if they stand close and look alike; the point 2 m ahead measures both.
        ahead = np.array([other.world_from_camera[:3] @ [0, 0, 2, 1] for other in self.cameras.values()])
        order = np.argsort(np.linalg.norm(ahead - camera.world_from_camera[:3] @ [0, 0, 2, 1], axis=1), kind="stable")
        nearest = np.array(list(self.cameras))[order[:_NEAREST_VOTERS]].tolist()
        voters = [VIEW_CACHE.get(self.labels.version(own), partial(self._load, own), 4 * depth.size) for own in nearest]
        return vote(depth, camera, voters, self.tolerance)


@dataclass(frozen=True)
class Spreader:
    """A pixel takes its own label, else the labelled views' vote, else its segment's, else its colour region's."""

    voters: Voters
    surface: Surface
    segments: Guess

    def __call__(self, view: int, camera: Camera, is_source: bool) -> tuple[np.ndarray, np.ndarray]:
        """The view's ids, and their confidence from 0 to 255."""
        views = self.voters.views
        depth = views.depth(view)
        guess = Guess(np.zeros_like(depth), np.zeros(depth.shape, np.float32))
        if np.isfinite(camera.world_from_camera).all():
            segments = self.surface.segments_at(camera.lift(depth))
            guess = Guess(*(np.append(own, own.dtype.type(0))[segments] for own in self.segments))
            guess = guess.with_votes(self.voters.vote(depth, camera))
        if is_source:
            guess = guess.under(self.voters.labels.require(view))
        if (holes := (guess.ids == 0) & (depth == 0)).any() and guess.ids.any():
            guess = fill_by_color(views.color(view), guess, holes)
        return guess.stored()


def compare_layers(truth: Layer, lookup: np.ndarray, layer: Layer, views: np.ndarray) -> np.ndarray:
    """`class_counts` by label id, over the pixels that have a true label."""
    counts = np.zeros((3, ID_COUNT), np.int64)
    for view in views:
        expected = truth.require(view)
        known = expected > 0
        counts += class_counts(lookup[expected[known]], layer.require(view)[known], ID_COUNT)
    return counts
