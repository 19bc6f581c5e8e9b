"""One text file with all of a scan's poses, as matrices or as quaternions, and which image each is for."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mvseg_cli.sources.matrices import is_pose, poses_from_quaternions, poses_from_rows
from mvseg_cli.sources.scans import clocks
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan, frame_number, frames_with_poses, match_files
from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.text import is_number, read_number_rows

POSE_FILES = ("poses.txt", "poses.csv", "pose.txt", "traj.txt", "trajectory.txt", "groundtruth.txt")
# By the number of columns, where the position and the quaternion may start, the likeliest first.
_STARTS = {7: [(0, 3), (4, 0)], 8: [(1, 4), (5, 1), (0, 3)], 9: [(1, 4), (2, 5), (5, 1)]}


class _Table(NamedTuple):
    positions: np.ndarray
    quaternions: np.ndarray
    # The other columns: a time, a frame's number, both or neither.
    keys: list[np.ndarray]


def read_posed_frames(colors: list[Path], depths: list[Path], path: Path) -> Scan:
    rows = read_number_rows(path)
    if len(rows[0]) not in _STARTS:
        if {len(row) for row in rows} in ({13}, {17}):
            rows = [row[1:] for row in rows]
        return Scan(frames_with_poses(colors, depths, poses_from_rows(rows, path), path))
    table = _split(rows, path)
    poses, numbers = poses_from_quaternions(table.positions, table.quaternions), _numbers(colors)
    ids = _frame_ids(table, numbers)
    if not table.keys or _counts_apart(table, numbers):
        scan = Scan(frames_with_poses(colors, depths, poses, path))
    elif ids is not None:
        by_id = dict(zip(ids.tolist(), poses, strict=True))
        scan = Scan(frames_with_poses(colors, depths, np.array([by_id.get(n, NO_POSE) for n in numbers]), path))
    else:
        scan = _timed(colors, depths, table, path)
    scan.has_quaternions = True
    return scan


def read_trajectory(path: Path) -> clocks.Trajectory:
    table = _split(read_number_rows(path), path)
    if not table.keys:
        raise MvsegError(f"{path} has no timestamps. Its columns must be timestamp tx ty tz qx qy qz qw.")
    return clocks.Trajectory(_times(table), table.positions, table.quaternions, path)


def _split(rows: list[list[float]], origin: Path) -> _Table:
    """The quaternion is told by its length."""
    widths = {len(row) for row in rows}
    if len(widths) > 1 or len(rows[0]) not in _STARTS:
        raise MvsegError(
            f"{origin} has lines of {' and '.join(map(str, sorted(widths)))} numbers. Every line must have the same "
            "columns, such as timestamp tx ty tz qx qy qz qw."
        )
    limits.require_at_most(len(rows), limits.TRANSFORMS, "poses", origin, "Use fewer.")
    columns, options = np.array(rows), []
    for position, quaternion in _STARTS[len(rows[0])]:
        used = np.r_[position : position + 3, quaternion : quaternion + 4]
        table = _Table(columns[:, used[:3]], columns[:, used[3:]], list(np.delete(columns, used, 1).T))
        if (known := is_pose(table.positions, table.quaternions)).any():
            exact = np.abs(np.linalg.norm(table.quaternions[known], axis=1) - 1) < 0.002
            options.append(((exact.sum(), known.sum()), table))
    if not options:
        raise MvsegError(f"{origin} has no unit quaternion. Its columns must be like timestamp tx ty tz qx qy qz qw.")
    return max(options, key=lambda option: option[0])[1]


def _numbers(paths: list[Path]) -> np.ndarray:
    names = (frame_number(path) or "" for path in paths)
    return np.array([float(name) if is_number(name) else np.nan for name in names])


def _frame_ids(table: _Table, numbers: np.ndarray) -> np.ndarray | None:
    """Beside a time, the column that the images are named by, as RTAB-Map's node ids."""
    ids = [key for key in table.keys[::-1] if len(table.keys) > 1 and _is_whole(key) and np.isin(key, numbers).any()]
    return max(ids, key=lambda key: np.isin(key, numbers).sum(), default=None)


def _counts_apart(table: _Table, numbers: np.ndarray) -> bool:
    """Whether the file counts its lines from 1 and the images count from 0, or the other way round."""
    columns = [key for key in table.keys if len(key) == len(numbers) and _is_whole(key)]
    shifts = [np.unique(key - numbers).tolist() for key in columns]
    return [0] not in shifts and ([1] in shifts or [-1] in shifts)


def _is_whole(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all() and not (values % 1).any())


def _times(table: _Table) -> np.ndarray:
    return clocks.as_seconds(max(table.keys, key=lambda key: (not _is_whole(key), np.median(key))))


def _timed(colors: list[Path], depths: list[Path], table: _Table, origin: Path) -> Scan:
    """A SLAM trajectory, for images that are named by their timestamps or have one line each."""
    line_times = _times(table)
    # RTAB-Map ends its file with landmarks, whose ids are negative.
    own = table.keys[-1] >= 0 if len(table.keys) > 1 else np.ones(len(line_times), bool)
    trajectory = clocks.Trajectory(line_times[own], table.positions[own], table.quaternions[own], origin)
    times, depth_times = (clocks.as_seconds(_numbers(paths)) for paths in (colors, depths))
    same_clock = abs(np.median(times) - np.median(trajectory.times)) <= np.ptp(trajectory.times) + 60
    numbered = _is_whole(times) and not _is_whole(trajectory.times)
    if own.sum() == len(colors) and (numbered or not same_clock):
        times, partners = line_times[own], match_files(colors, depths)
    elif (numbered and times.max() < 1e8) or np.isnan(times).any():
        raise MvsegError(
            f"{origin} has {own.sum()} poses for {len(colors)} images. Name the images by their timestamps."
        )
    else:
        partners = [depths[j] if j >= 0 else None for j in clocks.associate(times, depth_times)]
    frames = [Frame(color, depth, NO_POSE, time=t) for color, depth, t in zip(colors, partners, times, strict=True)]
    return Scan(frames, trajectory=trajectory.poses_at)
