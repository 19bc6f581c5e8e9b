"""Where cameras stand: on every storey's floor, indoors, and clear of all surfaces."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mvseg_cli.geometry.camera import level_pose
from mvseg_cli.rendering.floors import Floor, Footholds
from mvseg_cli.rendering.navmesh import Navmesh
from mvseg_cli.rendering.probes import SurroundingsProbe, is_clear
from mvseg_cli.rendering.rasterizer import Rasterizer

HEADINGS = 8
_NO_CEILING_SHARE = 0.2
_LEAST_FILLED = 0.5
_LEAST_WALLED = (0.55, 0.75)
# A wardrobe or a shower shows less floor than this, in square metres.
_LEAST_AREA = 1.3
_LEAST_HEIGHT = 0.1
_LEAST_HEADROOM = 1.3


@dataclass(frozen=True)
class Rules:
    grid: float = 0.5
    height: float = 1.5
    clearance: float = 0.2
    outdoors: bool = False
    # The world Y of the camera, or of the base that stands `height` below it. Either picks one storey.
    camera_y: float | None = None
    base_y: float | None = None


@dataclass(frozen=True)
class Placement:
    positions: np.ndarray
    storey: np.ndarray
    floor_y: np.ndarray
    # How many floor points each rule dropped.
    dropped: dict[str, int]

    def poses(self, more: Callable[[np.ndarray, float], list[np.ndarray]] | None = None) -> np.ndarray:
        """Point by point. `more` gives further ones for a position and its floor's Y."""
        poses = []
        for position, floor_y in zip(self.positions, self.floor_y, strict=True):
            poses += [level_pose(position, 360 / HEADINGS * turn) for turn in range(HEADINGS)]
            poses += more(position, floor_y) if more else []
        return np.array(poses)


def place_cameras(rasterizer: Rasterizer, navmesh: Navmesh | None, rules: Rules) -> Placement:
    # A low camera still needs a person's room above it, or the space under a table would pass for a floor.
    footholds = Footholds(rasterizer, rules.grid, max(rules.height, _LEAST_HEADROOM))
    if rules.outdoors:
        return _choose(rasterizer, navmesh, rules, footholds.floor(roofed_only=False))[0]
    indoors, _ = _choose(rasterizer, navmesh, rules, footholds.floor(roofed_only=True))
    if len(indoors.positions) and footholds.roofed.mean() >= _NO_CEILING_SHARE:
        return indoors
    # Few roofed points mean a scan with no ceiling, or a house in a large garden. A garden's points have no walls.
    anywhere, roofed = _choose(rasterizer, navmesh, rules, footholds.floor(roofed_only=False))
    count = len(indoors.positions)
    return indoors if count and count >= _NO_CEILING_SHARE * (count + np.count_nonzero(~roofed)) else anywhere


def _choose(
    rasterizer: Rasterizer, navmesh: Navmesh | None, rules: Rules, floor: Floor
) -> tuple[Placement, np.ndarray]:
    positions = floor.points + [0, rules.height, 0]
    kept = np.ones(len(positions), bool)
    dropped: Counter[str] = Counter()

    def require(reason: str, passes: np.ndarray) -> None:
        dropped[reason] += int(np.count_nonzero(~passes))
        kept[kept] = passes

    fixed_y = rules.camera_y if rules.base_y is None else rules.base_y + rules.height
    if fixed_y is not None:
        positions[:, 1] = fixed_y
        below = floor.points[:, 1] <= fixed_y - _LEAST_HEIGHT
        require("on another storey", below & (floor.storey == floor.storey[below].max(initial=-1)))
    if navmesh:
        require("off the navmesh", navmesh.is_navigable(floor.points[kept]))
    else:
        require("against a wall or furniture", floor.inner[kept])
    require(
        f"within {rules.clearance:g} m of a surface",
        np.array([is_clear(rasterizer, point, rules.clearance) for point in positions[kept]], bool),
    )
    if kept.any():
        filled, walled, area, backs = np.array(list(map(SurroundingsProbe(rasterizer), positions[kept]))).T
        # Back faces mark the inside of a solid only where the mesh's winding can be trusted.
        inside = (area < _LEAST_AREA) | ((backs > 0.6) & (np.median(backs) < 0.3))
        # A set with a missing wall is judged against its own best-walled points.
        least_walled = 0 if rules.outdoors else np.clip(0.85 * walled.max(), *_LEAST_WALLED)
        indoors = (filled >= (0.25 if rules.outdoors else _LEAST_FILLED)) & (walled >= least_walled)
        require("inside a wall or furniture", ~inside)
        require("outdoors or with mostly empty views", indoors[~inside])

    chosen = np.flatnonzero(kept)
    chosen = chosen[np.argsort(floor.storey[chosen], kind="stable")]
    storey = np.unique(floor.storey[chosen], return_inverse=True)[1]
    return Placement(positions[chosen], storey, floor.points[chosen, 1], dict(+dropped)), floor.roofed[chosen]
