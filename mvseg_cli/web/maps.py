"""A top-down map of each storey, with its cameras."""

from typing import Any

import numpy as np
from scipy import ndimage

from mvseg_cli.geometry.surface import Surface
from mvseg_cli.stages.surface import fuse
from mvseg_cli.store.records import SURFACE
from mvseg_cli.store.scene import Scene, storey_picture
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.images import read_photo
from mvseg_cli.web.pictures import embedded

_STOREY_GAP_METRES = 1.2
_MAP_SIDE = 600


def storey_maps(
    workspace: Workspace, scene: Scene, shown: np.ndarray, surface: Surface | None = None
) -> list[dict[str, Any]]:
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
        surface = surface or _surface(workspace, scene)
        positions = [cameras.positions[own] @ plan_from_world.T for own in groups]
        lowest = [-np.inf, *(own[:, 2].max() for own in positions[:-1])]
        plans = [_surface_plan(surface, plan_from_world, *own) for own in zip(positions, lowest, strict=True)]
    maps = []
    for views, (picture, (low, high)) in zip(groups, plans, strict=True):
        views = np.intersect1d(views, shown)
        x, y = ((cameras.positions[views] @ plan_from_world.T)[:, :2] - low).T
        ahead = cameras.world_from_camera[views, :3, 2] @ plan_from_world.T
        headings = np.degrees(np.arctan2(ahead[:, 1], ahead[:, 0]))
        rows = zip(views.tolist(), x.round(3), y.round(3), headings.round(), strict=True)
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


def _surface(workspace: Workspace, scene: Scene) -> Surface | None:
    """The report changes no scene, so one that is not stored is fused here."""
    if scene.has(SURFACE):
        return scene.surface()
    return fuse(workspace, scene, np.arange(len(scene))) if scene.cameras.usable.any() else None


def _surface_plan(
    surface: Surface | None, plan_from_world: np.ndarray, positions: np.ndarray, lowest: float
) -> tuple[np.ndarray, np.ndarray]:
    """The highest cell in each pixel, of those above `lowest` and below the cameras at `positions`."""
    points, colors = positions, np.full((len(positions), 3), 255)
    if surface:
        cells = surface.positions @ plan_from_world.T
        shown = (lowest < cells[:, 2]) & (cells[:, 2] < np.median(positions[:, 2]))
        # The ceiling of the storey below faces down.
        shown &= surface.normals @ plan_from_world[2] > -0.5
        points, colors = (cells[shown], surface.colors[shown]) if shown.any() else (points, colors)
    low = np.minimum(np.quantile(points[:, :2], 0.002, 0), positions[:, :2].min(0)) - 0.3
    high = np.maximum(np.quantile(points[:, :2], 0.998, 0), positions[:, :2].max(0)) + 0.3
    inside = np.flatnonzero(((points[:, :2] >= low) & (points[:, :2] < high)).all(1))
    order = inside[np.argsort(points[inside, 2])]
    cell_metres = surface.grid.cell_metres if surface else 0
    # One pixel a cell leaves no gaps for lower cells to show through.
    scale = 1 / max(cell_metres, (high - low).max() / _MAP_SIDE)
    picture = np.full((*np.ceil((high - low) * scale).astype(int)[::-1], 3), -1, np.int16)
    column, row = ((points[order, :2] - low) * scale).astype(int).T
    picture[row, column] = colors[order]
    distance, nearest = ndimage.distance_transform_edt(picture[..., 0] < 0, return_indices=True)
    bounds = np.array([low, low + np.array(picture.shape[1::-1]) / scale])
    return np.where(distance[..., None] < 2, picture[tuple(nearest)], 255).astype(np.uint8), bounds
