"""More cameras at each grid point, of other heights, headings, pitches and rolls."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from mvseg_cli.geometry.camera import level_pose
from mvseg_cli.rendering.probes import is_clear
from mvseg_cli.rendering.rasterizer import Rasterizer

_STEP_METRES = 0.05
_HEIGHT_SHARES = 0.5, 1.1
Range = tuple[float, float]


@dataclass(frozen=True)
class Variation:
    count: int
    # Metres above the floor. With None they go by the grid's height.
    heights: Range | None
    # Degrees, upwards and clockwise.
    pitches: Range
    rolls: Range
    clearance: float
    seed: int

    def poses(self, rasterizer: Rasterizer, position: np.ndarray, floor_y: float) -> list[np.ndarray]:
        """They depend on the point's place and not on its number, so a larger count or grid keeps the earlier ones."""
        generator = np.random.default_rng([self.seed, *np.round(position * 1000).astype(np.int64).view(np.uint64)])
        wanted = np.add(self.heights or np.multiply(_HEIGHT_SHARES, position[1] - floor_y), floor_y)
        lowest, highest = (self._free_until(rasterizer, position, y) for y in wanted)
        ranges = np.array([(lowest, highest), (0, 360), self.pitches, self.rolls])
        drawn = generator.uniform(ranges[:, 0], ranges[:, 1], (self.count, len(ranges)))
        return [tilted_pose(np.array([position[0], y, position[2]]), *angles) for y, *angles in drawn]

    def _free_until(self, rasterizer: Rasterizer, position: np.ndarray, y: float) -> float:
        """How far towards that height the camera can move. It never passes through a table or the ceiling."""
        # With this much room at each step, the way between them is clear too.
        radius, reached = math.hypot(self.clearance, _STEP_METRES / 2), position[1]
        for own in np.linspace(position[1], y, math.ceil(abs(y - position[1]) / _STEP_METRES) + 1):
            if not is_clear(rasterizer, np.array([position[0], own, position[2]]), radius):
                break
            reached = own
        return float(reached)


def tilted_pose(position: np.ndarray, yaw: float, pitch: float, roll: float) -> np.ndarray:
    pose = level_pose(position, yaw)
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("XZ", [pitch, roll], degrees=True).as_matrix()
    return pose
