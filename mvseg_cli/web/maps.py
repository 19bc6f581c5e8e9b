"""A top-down map of each storey, with its cameras."""

from typing import Any

import numpy as np
from scipy import ndimage

from mvseg_cli.store.scene import Scene, storey_picture
from mvseg_cli.support.images import read_photo
from mvseg_cli.web.pictures import embedded

_STOREY_GAP_METRES = 1.2
_MAP_SIDE = 600
_MOST_FUSED_VIEWS = 200


def storey_maps(scene: Scene, shown: np.ndarray) -> list[dict[str, Any]]:
    """Cameras are (view, x, y, heading in degrees, held out), in metres from the picture's top left corner."""
    cameras, held_out = scene.cameras, set(scene.held_out())
    posed = np.flatnonzero(cameras.has_pose)
    storeys = scene.views_record.storeys or []
    pictures = [scene.folder / storey_picture(index) for index in range(len(storeys))]
    if storeys and all(path.exists() for path in pictures):
        plan_from_world = np.array([[1.0, 0, 0], [0, 0, 1], [0, 1, 0]])
        points = np.cumsum([storey.points for storey in storeys])
        groups = np.split(posed, points[:-1] * len(scene) // points[-1])
        plans = [(np.asarray(read_photo(path)), np.array(s.bounds)) for path, s in zip(pictures, storeys, strict=True)]
    else:
        plan_from_world = _plan_axes(cameras.world_from_camera[posed])
        heights = cameras.positions[posed] @ plan_from_world[2]
        groups = np.split(
            posed[np.argsort(heights)], np.flatnonzero(np.diff(np.sort(heights)) > _STOREY_GAP_METRES)[:7] + 1
        )
        plans = [_fused_plan(scene, np.sort(views), plan_from_world) for views in groups]
    maps = []
    for views, (picture, (low, high)) in zip(groups, plans, strict=True):
        views = np.intersect1d(views, shown)
        x, y = ((cameras.positions[views] @ plan_from_world.T)[:, :2] - low).T
        ahead = cameras.world_from_camera[views, :3, 2] @ plan_from_world.T
        rows = zip(views.tolist(), x, y, np.degrees(np.arctan2(ahead[:, 1], ahead[:, 0])), strict=True)
        width, height = high - low
        maps.append(
            {
                "picture": embedded(picture, 900),
                "width": width,
                "height": height,
                "reach": min(0.45 * scene.views_record.settings["grid"], 0.3) if storeys else max(width, height) / 40,
                "cameras": [(*row, row[0] in held_out) for row in rows],
            }
        )
    return maps


def _plan_axes(poses: np.ndarray) -> np.ndarray:
    """Rows: right and down on the page, and up. A scan's world may lie any way, but cameras are seldom rolled."""
    right, down = poses[:, :3, 0], poses[:, :3, 1]
    up = np.linalg.eigh(right.T @ right - 0.02 * down.T @ down)[1][:, 0]
    up *= -np.sign(down.sum(0) @ up) or 1
    across = np.eye(3)[np.abs(up).argmin()]
    across -= (across @ up) * up
    across /= np.linalg.norm(across)
    return np.array([across, np.cross(across, up), up])


def _fused_plan(scene: Scene, views: np.ndarray, plan_from_world: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The highest point below the cameras in each pixel."""
    cameras = scene.cameras
    positions = cameras.positions[views] @ plan_from_world.T
    step = max(1, scene.size[0] // 160)
    clouds = [np.column_stack([positions, np.full((len(views), 3), 255)]).astype(np.float32)]
    for view in views[:: len(views) // _MOST_FUSED_VIEWS + 1]:
        points = cameras[view].lift(scene.views.depth(view), step) @ plan_from_world.T
        below = points[..., 2] < np.median(positions[:, 2])
        clouds.append(
            np.hstack(
                [points[below], scene.views.color(view)[step // 2 :: step, step // 2 :: step][below]], dtype=np.float32
            )
        )
    cloud = np.concatenate(clouds)
    low = np.minimum(np.quantile(cloud[:, :2], 0.002, 0), positions[:, :2].min(0)) - 0.3
    high = np.maximum(np.quantile(cloud[:, :2], 0.998, 0), positions[:, :2].max(0)) + 0.3
    cloud = cloud[((cloud[:, :2] >= low) & (cloud[:, :2] < high)).all(1)]
    cloud = cloud[np.argsort(cloud[:, 2])]
    scale = _MAP_SIDE / (high - low).max()
    picture = np.full((*(np.ceil((high - low) * scale).astype(int)[::-1] + 1), 3), -1, np.int16)
    column, row = ((cloud[:, :2] - low) * scale).astype(int).T
    picture[row, column] = cloud[:, 3:]
    distance, nearest = ndimage.distance_transform_edt(picture[..., 0] < 0, return_indices=True)
    return np.where(distance[..., None] < 3, picture[tuple(nearest)], 255).astype(np.uint8), np.array([low, high])
