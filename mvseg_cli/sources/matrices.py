"""Poses and intrinsics in text files."""

from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import pinhole
from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_json, read_number_rows


def poses_from_rows(rows: list[list[float]], origin: Path) -> np.ndarray:
    """Matrices (poses, 4, 4) from lines of 16 or 12 numbers, or from 4 lines of 4 each."""
    widths = {len(row) for row in rows}
    if widths == {12} or (widths == {4} and len(rows) == 3):
        rows = [[*row, 0, 0, 0, 1] for row in np.reshape(rows, (-1, 12))]
    elif widths != {16} and not (widths == {4} and len(rows) % 4 == 0):
        found = " and ".join(map(str, sorted(widths)))
        raise MvsegError(
            f"{origin} has {len(rows)} lines of {found} numbers. A pose is 16 numbers, on one line or four."
        )
    poses = np.reshape(rows, (-1, 4, 4))
    limits.require_at_most(len(poses), limits.VIEWS, "poses", origin, "Use fewer.")
    return poses


def read_poses(path: Path) -> np.ndarray:
    return poses_from_rows(read_number_rows(path), path)


def read_pose(path: Path) -> np.ndarray:
    poses = read_poses(path)
    if len(poses) != 1:
        raise MvsegError(f"{path} holds {len(poses)} poses. It must hold one 4x4 matrix.")
    return poses[0]


def read_intrinsics(path: Path) -> np.ndarray:
    """A 3x3 or 4x4 matrix, `fx fy cx cy`, or Open3D's JSON."""
    if path.suffix.lower() == ".json":
        content = read_json(path)
        with reading(path, "Open3D intrinsics"):
            by_column = shaped(list[float], shaped(dict[str, object], content)["intrinsic_matrix"])
            return checked_intrinsics(np.reshape(by_column, (3, 3)).T, path)
    numbers = np.concatenate(read_number_rows(path))
    if len(numbers) not in (4, 9, 12, 16):
        raise MvsegError(f"{path} has {len(numbers)} numbers. Intrinsics are a 3x3 matrix, or fx fy cx cy.")
    matrix = pinhole(*numbers) if len(numbers) == 4 else numbers.reshape(-1, 3 if len(numbers) == 9 else 4)[:3, :3]
    return checked_intrinsics(matrix, path)


def checked_intrinsics(matrix: np.ndarray, origin: object) -> np.ndarray:
    finite = (np.abs(matrix) < 1e6).all()
    if not (finite and min(matrix[0, 0], matrix[1, 1]) > 1 and np.allclose([matrix[1, 0], *matrix[2]], [0, 0, 0, 1])):
        raise MvsegError(f"{origin} is not a camera matrix. It must read `fx 0 cx`, `0 fy cy`, `0 0 1`, in pixels.")
    return matrix


def format_matrix(matrix: np.ndarray) -> bytes:
    """With every digit, so that it reads back exactly."""
    return "".join(" ".join(map(repr, row)) + "\n" for row in matrix.tolist()).encode()
