"""Poses and intrinsics in text files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import is_rigid, orthonormalized, pinhole
from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_json, read_number_rows

_LAST_ROW = (0, 0, 0, 1)


def poses_from_rows(rows: list[list[float]], origin: Path) -> np.ndarray:
    """Matrices (poses, 4, 4) from lines of 16, 12 or 7 numbers, or from 4 lines of 4 each."""
    widths = {len(row) for row in rows}
    if widths == {7}:
        rows = poses_from_quaternions(*np.hsplit(np.array(rows), [3])).reshape(-1, 16).tolist()
    elif widths == {12} or (widths == {4} and len(rows) == 3):
        by_row, by_column = np.reshape(rows, (-1, 3, 4)), np.reshape(rows, (-1, 4, 3)).mT
        likelier = max(
            by_row, by_column, key=lambda poses: sum(is_rigid(np.vstack([p, _LAST_ROW])) for p in poses[:99])
        )
        rows = [[*pose.ravel(), *_LAST_ROW] for pose in likelier]
    elif widths != {16} and not (widths == {4} and len(rows) % 4 == 0):
        found = " and ".join(map(str, sorted(widths)))
        raise MvsegError(
            f"{origin} has {len(rows)} lines of {found} numbers. A pose is 16 numbers, on one line or four."
        )
    poses = np.reshape(rows, (-1, 4, 4))
    limits.require_at_most(len(poses), limits.VIEWS, "poses", origin, "Use fewer.")
    return poses


def poses_from_quaternions(positions: np.ndarray, quaternions: np.ndarray) -> np.ndarray:
    """Quaternions are x, y, z, w. A row that holds no unit one, as where tracking was lost, gives no pose."""
    from scipy.spatial.transform import Rotation  # slow to import

    poses, known = np.full((len(positions), 4, 4), np.nan), is_pose(positions, quaternions)
    if known.any():
        poses[known] = np.eye(4)
        poses[known, :3, :3], poses[known, :3, 3] = Rotation.from_quat(quaternions[known]).as_matrix(), positions[known]
    return poses


def is_pose(positions: np.ndarray, quaternions: np.ndarray) -> np.ndarray:
    return (np.abs(positions) < 1e30).all(1) & (np.abs(np.linalg.norm(quaternions.clip(-9, 9), axis=1) - 1) < 0.05)


def as_rigid(poses: np.ndarray) -> np.ndarray:
    """Matrices that may all be written column by column, or all hold one scale. NaN for those that are no poses."""
    poses = np.where((np.abs(poses) < 1e9).all((1, 2), keepdims=True), poses, np.nan)
    if (np.abs(poses[:, 3, :3]) > 1e-3).sum() > (np.abs(poses[:, :3, 3]) > 1e-3).sum():
        poses = poses.mT
    scales = np.linalg.norm(poses[:, 0, :3], axis=1)
    if sum(map(is_rigid, poses)) < (scales > 1e-9).sum() / 2:
        poses[:, :3] /= np.median(scales[scales > 1e-9])
    return np.array([orthonormalized(pose) if is_rigid(pose) else np.full((4, 4), np.nan) for pose in poses])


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
    """One that was written column by column is turned. fy may be negative, as ICL-NUIM's is."""
    if not matrix[:2, 2].any():
        matrix = matrix.T
    finite = (np.abs(matrix) < 1e6).all()
    if not (
        finite and min(matrix[0, 0], abs(matrix[1, 1])) > 1 and np.allclose([matrix[1, 0], *matrix[2]], [0, 0, 0, 1])
    ):
        raise MvsegError(f"{origin} is not a camera matrix. It must read `fx 0 cx`, `0 fy cy`, `0 0 1`, in pixels.")
    return matrix


def checked_lens(values: Sequence[float], model: str, origin: object) -> tuple[float, ...] | None:
    """OpenCV's coefficients for an ordinary lens, or None for one that bends nothing."""
    is_other_model = any(word in model.lower() for word in ("fisheye", "equi", "kannala"))
    if is_other_model or any(values[8:]) or not all(abs(value) < 1e6 for value in values):
        raise MvsegError(
            f"{origin} has a lens that mvseg cannot undo ({model or 'unnamed'}). Rectify the images first."
        )
    return tuple(map(float, [*values, 0, 0, 0, 0][: 8 if any(values[5:]) else 5])) if any(values) else None


def format_matrix(matrix: np.ndarray) -> bytes:
    """With every digit, so that it reads back exactly."""
    return "".join(" ".join(map(repr, row)) + "\n" for row in matrix.tolist()).encode()
