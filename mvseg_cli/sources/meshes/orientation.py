"""Bringing a mesh into metres with Y up, or refusing to guess."""

from pathlib import Path

import numpy as np

from mvseg_cli.labels.layers import SEMANTIC
from mvseg_cli.rendering.mesh import Mesh
from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError

_Z_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
_X_UP = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
_OVER = np.diag([1.0, -1, -1])
WORLD_FROM_FILE = {"y": np.eye(3), "z": _Z_UP, "x": _X_UP, "-y": _OVER, "-z": _OVER @ _Z_UP, "-x": _OVER @ _X_UP}
_UNITS = {0.001: "millimetres", 0.01: "centimetres", 0.0254: "inches"}
_SMALLEST_METRES = 1.5
_TALLEST_METRES = 50


def require_metres(extent: np.ndarray, origin: Path | str, scale_given: bool) -> None:
    """`extent` is after scaling. A scale that the user gave is doubted only past the limit."""
    longest, middle, shortest = sorted(extent, reverse=True)
    plausible = longest >= _SMALLEST_METRES and shortest <= _TALLEST_METRES
    if longest <= limits.SCENE_METRES and longest > 0 and (plausible or scale_given):
        return
    fitting = [
        f"--scale {factor:g} for {unit}"
        for factor, unit in _UNITS.items()
        if 1.5 <= (shortest or middle) * factor <= 15
    ]
    raise MvsegError(
        f"{origin} measures {' x '.join(f'{side:.4g}' for side in extent)}, which cannot be an indoor scene in metres "
        f"(the limit is {limits.SCENE_METRES} m). Give the size of its unit in metres with --scale"
        + (f": {', '.join(fitting)}." if fitting and not scale_given else ".")
    )


def find_up_axis(mesh: Mesh, origin: Path) -> str:
    """The axis that the labelled floor faces, or else the only one along which the scene is furnished as rooms are."""
    step = max(1, len(mesh.triangles) // 500_000)
    corners = mesh.vertices[mesh.triangles[::step]].astype(np.float64)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
    centres, area = corners.mean(1), np.linalg.norm(normals, axis=1)
    floor_id = mesh.spaces[SEMANTIC].ids_by_name().get("floor") if SEMANTIC in mesh.spaces else None
    floor = mesh.labels[SEMANTIC][::step] == floor_id if floor_id else np.zeros(len(area), bool)
    if area[floor].sum() > 0:
        axis = int(np.abs(normals[floor]).sum(0).argmax())
        below = np.average(centres[floor, axis], weights=area[floor]) <= np.average(centres[:, axis], weights=area)
        return ("" if below else "-") + "xyz"[axis]

    scores = {
        name: _furnished_score(corners @ matrix[1], np.abs(normals @ matrix[1]), area)
        for name, matrix in WORLD_FROM_FILE.items()
    }
    second, best = sorted(scores, key=scores.__getitem__)[-2:]
    if best in "yz" and scores[best] > max(0, scores[second]) + 0.2:
        return best
    raise MvsegError(f"Cannot tell which way is up in {origin}. Pass --up y or --up z (x, -x, -y and -z also work).")


def _furnished_score(corner_heights: np.ndarray, level_area: np.ndarray, area: np.ndarray) -> float:
    """How much more stands in the lower half than hangs in the upper, if the axis spans one storey with a floor."""
    low, high = corner_heights.min(), corner_heights.max()
    heights = corner_heights.mean(1) - low
    level = level_area > 0.95 * area
    floor_area = area[level & (heights < 0.3)].sum()
    if not 1.9 <= high - low <= 4.5 or floor_area < 0.08 * area.sum():
        return 0.0
    inner = level & (heights > 0.3) & (heights < high - low - 0.3)
    lower, upper = area[inner & (heights < 1.1)].sum(), area[inner & (heights >= 1.1)].sum()
    return float((lower - upper) / (lower + upper + 0.05 * floor_area))
