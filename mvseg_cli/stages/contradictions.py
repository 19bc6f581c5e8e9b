"""Where two labelled views give the same surface different classes."""

from dataclasses import dataclass

import numpy as np

from mvseg_cli.geometry.camera import pixel_map
from mvseg_cli.geometry.holdout import viewpoints
from mvseg_cli.geometry.projection import project, warp
from mvseg_cli.labels.layers import Subject
from mvseg_cli.stages.pairs import depth_tolerance
from mvseg_cli.store.scene import Scene

_NEIGHBOURS = 8
# Outlines never meet exactly. This is the least share of the image, and of each class's part that both views see.
_LEAST_OF_IMAGE, _LEAST_OF_CLASS = 0.003, 0.3


@dataclass(frozen=True)
class Contradiction:
    views: tuple[int, int]
    names: tuple[str, str]
    # Of the first view's pixels.
    share: float


def find_contradictions(scene: Scene, subject: Subject, views: list[int]) -> list[Contradiction]:
    """Between these views and the labelled ones nearest to them, the largest first.

    Training and held-out masks are never compared, so that neither is corrected from the other.
    """
    if not (scene.posed and views):
        return []
    labelled = np.array([view for view in scene.masks(subject) if scene.cameras.has_pose[view]], int)
    is_held = np.isin(np.arange(len(scene)), scene.held_out())
    points, pairs = viewpoints(scene.cameras.world_from_camera), set()
    for view in np.intersect1d(views, labelled).tolist():
        others = labelled[(is_held[labelled] == is_held[view]) & (labelled != view)]
        nearest = others[np.argsort(np.linalg.norm(points[others] - points[view], axis=1))[:_NEIGHBOURS]]
        pairs |= {(min(view, other), max(view, other)) for other in nearest.tolist()}
    found = [own for a, b in sorted(pairs) for own in _between(scene, subject, a, b)]
    return sorted(found, key=lambda own: -own.share)


def _between(scene: Scene, subject: Subject, a: int, b: int) -> list[Contradiction]:
    record = scene.labels_of(subject, "given")[0]
    layer, views, cameras = scene.layer(record.name), scene.views, scene.cameras
    projection = project(views.depth(b), views.depth(a), pixel_map(cameras[b], cameras[a]), depth_tolerance(scene))
    in_a, in_b = layer.require(a), warp(layer.require(b), projection)
    both = (in_a > 0) & (in_b > 0) & (projection >= 0)
    ids_a, ids_b = in_a[both], in_b[both]
    sizes_a, sizes_b, differing = np.bincount(ids_a), np.bincount(ids_b), ids_a != ids_b
    pairs, counts = np.unique([ids_a[differing], ids_b[differing]], axis=1, return_counts=True)
    names = record.label_space.classes
    return [
        Contradiction((a, b), (names[i], names[j]), count / in_a.size)
        for i, j, count in zip(*pairs.tolist(), counts.tolist(), strict=True)
        if count >= _LEAST_OF_IMAGE * in_a.size and count >= _LEAST_OF_CLASS * min(sizes_a[i], sizes_b[j])
    ]
