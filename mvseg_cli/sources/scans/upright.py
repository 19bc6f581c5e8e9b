"""Turning the views of a camera that lay on its side. A model learns things the way up that it sees them."""

from dataclasses import replace

import numpy as np

from mvseg_cli.geometry.camera import Camera, pinhole
from mvseg_cli.store.views import View
from mvseg_cli.support import images
from mvseg_cli.support.console import say

_OLD_FROM_TURNED = np.array([[0.0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def upright_turn(poses: np.ndarray) -> int:
    """Degrees clockwise, for poses in a phone's world, where Y is up."""
    right, down = poses[np.isfinite(poses).all((1, 2)), 1, :2].T
    for turn, upward in ((90, -right), (270, right)):
        if np.mean(upward > np.abs(down) + 0.1) > 0.8:
            say(f"The phone was held upright, so its frames are turned by {turn} degrees. --turn 0 leaves them.")
            return turn
    # A data set that was converted to this layout, with Y down, looks the same.
    if np.mean(down > np.abs(right)) > 0.8:
        say("By its poses, the phone was held upside down. If its frames are, pass --turn 180.")
    return 0


def turned_view(view: View, degrees: int) -> View:
    if not degrees:
        return view
    assert view.camera and view.depth is not None
    camera, (height, width) = view.camera, view.depth.shape
    for _ in range(degrees // 90):
        (fx, _, cx), (_, fy, cy) = camera.intrinsics[:2]
        camera = Camera(pinhole(fy, fx, height - 1 - cy, cx), camera.world_from_camera @ _OLD_FROM_TURNED)
        height, width = width, height

    def turned_photo(content: bytes | np.ndarray) -> np.ndarray:
        return images.turned(np.asarray(images.to_rgb(images.picture_of(content, view.source))), degrees)

    return replace(
        view,
        color=turned_photo(view.color),
        depth=images.turned(view.depth, degrees),
        camera=camera,
        labels={layer: images.turned(ids, degrees) for layer, ids in view.labels.items()},
        original=view.original and images.encode_jpeg(turned_photo(view.original)),
    )
