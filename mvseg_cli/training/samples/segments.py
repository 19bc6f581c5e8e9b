"""The surface's segments as targets. Unlike one image's regions, they are the same in every view."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mvseg_cli.geometry.surface import Surface
from mvseg_cli.models.networks import DESCRIPTION_CHANNELS
from mvseg_cli.settings.shared import FOUNDATION
from mvseg_cli.stages.surface import SceneSurface, distinct_views
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Cameras, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.images import resize_nearest
from mvseg_cli.training.samples.drawing import IGNORED, MOST_TARGETS, Origin

# Depth is lifted at about this many rows, which is finer than the decoder's points.
_ROWS = 200


@dataclass(frozen=True)
class SegmentViews:
    views: Views
    indices: np.ndarray
    cameras: Cameras
    surface: Surface
    # Each segment's target, and last that of a pixel on none.
    lookup: np.ndarray
    # A row for each of `indices`, with each segment's share of the view.
    sightings: sparse.csr_array
    origin: Origin = "derived"

    def targets(self, view: int) -> np.ndarray:
        depth = self.views.depth(view)
        points = self.cameras[view].lift(depth, max(1, min(depth.shape) // _ROWS))
        return resize_nearest(self.lookup[self.surface.segments_at(points)], depth.shape[::-1])

    def class_pixels(self, classes: int) -> sparse.csr_array:
        seen = self.sightings.tocoo()
        kept = self.lookup[seen.col] >= 0
        where = seen.row[kept], self.lookup[seen.col[kept]]
        return sparse.csr_array((seen.data[kept].astype(float) * _ROWS**2, where), (len(self.indices), classes))


@dataclass(frozen=True)
class SceneSegments:
    """Those of several scenes, numbered through."""

    scenes: list[Scene]
    sources: list[SegmentViews]
    # A row for each target: its features averaged over views, its position, its normal and its colour, compressed.
    descriptions: np.ndarray
    # Changes with any of the above.
    identity: list[str]

    @classmethod
    def of(cls, workspace: Workspace, scenes: list[Scene]) -> "SceneSegments":
        sources, described, identity, first = [], [], [], 0
        for scene in scenes:
            surface = SceneSurface(workspace, scene)
            rows, features = surface.described(True)
            if features is None:
                raise MvsegError(
                    f"The guided decoder is pre-trained on the features of {FOUNDATION}. Without a network, copy "
                    "~/.cache/huggingface from a machine that has it, or pass --paper --init random."
                )
            views = distinct_views(scene, scene.split("train"))
            sightings = surface.sightings(views)
            shown = sightings.sum(0)
            kept = np.argsort(-shown, kind="stable")[: min(np.count_nonzero(shown), MOST_TARGETS // len(scenes))]
            lookup = np.full(len(rows) + 1, IGNORED, np.int32)
            lookup[kept] = first + np.arange(len(kept))
            first += len(kept)
            sources.append(SegmentViews(scene.views, views, scene.cameras, surface.surface, lookup, sightings))
            described.append(rows[kept].astype(np.float16))
            identity.append(features)
        return cls(scenes, sources, compressed(described), identity)

    def pixels(self) -> np.ndarray:
        return sparse.vstack([source.class_pixels(len(self.descriptions)) for source in self.sources], "csr").sum(0)


def compressed(parts: list[np.ndarray]) -> np.ndarray:
    """All the rows on their main axes, at a mean square of 1."""
    moments = sum(part.T.astype(float) @ part for part in parts) / sum(map(len, parts))
    squares, axes = (own[..., ::-1][..., :DESCRIPTION_CHANNELS] for own in np.linalg.eigh(moments))
    # Libraries differ in the sign that they give an axis, and a run must continue on another machine.
    axes = axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(axes.shape[1])])
    axes = np.pad(axes, [(0, 0), (0, DESCRIPTION_CHANNELS - len(squares))])
    axes /= max(squares.sum() / DESCRIPTION_CHANNELS, 1e-12) ** 0.5
    return np.concatenate([(part @ axes).astype(np.float16) for part in parts])
