"""Joining colour, depth and poses that were recorded on different clocks."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from mvseg_cli.sources.scans.scan import Trajectory
from mvseg_cli.support.errors import MvsegError

_MATCH_SECONDS = 0.02
_LONGEST_GAP_SECONDS = 0.25


def as_seconds(times: np.ndarray) -> np.ndarray:
    """Unix times in milli-, micro- or nanoseconds are told by their size."""
    typical = float(np.median(times)) if len(times) else 0.0
    return times / next((unit for unit in (1e9, 1e6, 1e3) if typical > 1e8 * unit), 1.0)


def associate(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each time in `first`, its partner's index in `second` or -1: within 20 ms, closest first, each used once."""
    order = np.argsort(second, kind="stable")
    starts, stops = (np.searchsorted(second[order], first + side * _MATCH_SECONDS) for side in (-1, 1))
    options = [(abs(first[i] - second[j]), i, j) for i in range(len(first)) for j in order[starts[i] : stops[i]]]
    partner, taken = np.full(len(first), -1), set()
    for _, i, j in sorted(options):
        if partner[i] < 0 and j not in taken:
            partner[i] = j
            taken.add(j)
    return partner


def trajectory_from_rows(rows: list[list[float]], origin: Path) -> Trajectory:
    if {len(row) for row in rows} != {8}:
        raise MvsegError(f"{origin} must have 8 numbers on every line: timestamp tx ty tz qx qy qz qw.")
    table = np.array(rows)
    table = table[(np.abs(table) < 1e30).all(1)]
    table = table[np.abs(np.linalg.norm(table[:, 4:], axis=1) - 1) < 0.05]
    if not len(table):
        raise MvsegError(f"{origin} has no unit quaternion. Its columns must be timestamp tx ty tz qx qy qz qw.")
    times, first = np.unique(as_seconds(table[:, 0]), return_index=True)
    return Trajectory(times, table[first, 1:4], table[first, 4:])


def poses_at(trajectory: Trajectory, times: np.ndarray) -> np.ndarray:
    """Interpolated poses; NaN outside the trajectory and inside its gaps, unless a sample is within 20 ms."""
    known = trajectory.times
    after = np.searchsorted(known, times).clip(0, len(known) - 1)
    before = (after - 1).clip(0)
    nearest = np.where(np.abs(known[before] - times) < np.abs(known[after] - times), known[before], known[after])
    bridged = (
        (known[before] <= times) & (times <= known[after]) & (known[after] - known[before] <= _LONGEST_GAP_SECONDS)
    )
    at = np.where(bridged, times, nearest)
    rotations = Rotation.from_quat(trajectory.quaternions)
    poses = np.tile(np.eye(4), (len(times), 1, 1))
    poses[:, :3, :3] = (Slerp(known, rotations)(at) if len(known) > 1 else rotations).as_matrix()
    poses[:, :3, 3] = np.stack([np.interp(at, known, axis) for axis in trajectory.positions.T], 1)
    poses[~bridged & (np.abs(nearest - times) > _MATCH_SECONDS)] = np.nan
    return poses
