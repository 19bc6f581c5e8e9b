"""Where each view stands and roughly what it shows, copied into one file.

A run records both before it starts. With hundreds of scenes, opening every file of views would take most of a minute.
"""

from typing import NamedTuple

import numpy as np

from mvseg_cli.geometry.holdout import viewpoints
from mvseg_cli.store import hdf5
from mvseg_cli.store.scene import Scene


class Outline(NamedTuple):
    # NaN for a view without a pose.
    viewpoints: np.ndarray
    thumbnails: np.ndarray


def outline(scene: Scene) -> Outline:
    """From the copy if it is whole and of these views, and otherwise from the views."""
    copy = _copy(scene)
    if not copy.fault(thorough=True):
        return Outline(*map(copy.array, Outline._fields))
    points = viewpoints(scene.cameras.world_from_camera) if scene.posed else np.full((len(scene), 6), np.nan)
    return Outline(points, scene.views.thumbnails())


def save_outline(scene: Scene) -> None:
    copy = _copy(scene)
    if copy.fault(thorough=True):
        hdf5.write(copy.path, copy.fingerprint, outline(scene)._asdict())


def _copy(scene: Scene) -> hdf5.Reader:
    path = scene.folder / ".outline.h5"
    return hdf5.Reader(path, path, scene.views.fingerprint)
