"""Joining colour, depth and poses that were recorded on different clocks."""

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from mvseg_cli.sources.matrices import is_pose
from mvseg_cli.support.errors import MvsegError

MATCH_SECONDS = 0.02
LONGEST_GAP_SECONDS = 0.25


def as_seconds(times: np.ndarray) -> np.ndarray:
    """Unix times in milli-, micro- or nanoseconds are told by their size."""
    typical = float(np.median(times)) if len(times) else 0.0
    return times / next((unit for unit in (1e9, 1e6, 1e3) if typical > 1e8 * unit), 1.0)


def associate(first: np.ndarray, second: np.ndarray, within: float = MATCH_SECONDS) -> np.ndarray:
    """For each time in `first`, its partner's index in `second` or -1: closest first, each used once."""
    order = np.argsort(second, kind="stable")
    starts, stops = (np.searchsorted(second[order], first + side * within) for side in (-1, 1))
    options = [(abs(first[i] - second[j]), i, j) for i in range(len(first)) for j in order[starts[i] : stops[i]]]
    partner, taken = np.full(len(first), -1), set()
    for _, i, j in sorted(options):
        if partner[i] < 0 and j not in taken:
            partner[i] = j
            taken.add(j)
    return partner


class Trajectory:
    """Poses at times in seconds. Quaternions are x, y, z, w."""

    def __init__(self, times: np.ndarray, positions: np.ndarray, quaternions: np.ndarray, origin: object) -> None:
        known = is_pose(positions, quaternions) & (np.abs(times) < 1e30)
        if not known.any():
            raise MvsegError(f"{origin} has no pose with a unit quaternion. Check that tracking had started.")
        self.times, first = np.unique(times[known], return_index=True)
        self._positions, self._rotations = positions[known][first], Rotation.from_quat(quaternions[known][first])

    def poses_at(self, times: np.ndarray, longest_gap: float = LONGEST_GAP_SECONDS) -> np.ndarray:
        """Interpolated poses; NaN outside the trajectory and inside its gaps, unless a sample is within 20 ms."""
        known = self.times
        after = np.searchsorted(known, times).clip(0, len(known) - 1)
        before = (after - 1).clip(0)
        nearest = np.where(np.abs(known[before] - times) < np.abs(known[after] - times), known[before], known[after])
        bridged = (known[before] <= times) & (times <= known[after]) & (known[after] - known[before] <= longest_gap)
        at = np.where(bridged, times, nearest)
        poses = np.tile(np.eye(4), (len(times), 1, 1))
        poses[:, :3, :3] = (Slerp(known, self._rotations)(at) if len(known) > 1 else self._rotations).as_matrix()
        poses[:, :3, 3] = np.stack([np.interp(at, known, axis) for axis in self._positions.T], 1)
        poses[~bridged & (np.abs(nearest - times) > MATCH_SECONDS)] = np.nan
        return poses
