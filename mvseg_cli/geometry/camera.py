"""Pinhole cameras and poses: metres, OpenCV axes, pixel centres at whole coordinates."""

import math
from dataclasses import dataclass

import numpy as np

# Right-multiplying a pose by this turns OpenGL camera axes into OpenCV's, and back.
FLIP_YZ = np.diag([1.0, -1.0, -1.0, 1.0])
# Right-multiplying the pose of a body with x forward, y left and z up gives that of its forward-looking camera.
BODY_FROM_CAMERA = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


@dataclass(frozen=True)
class Camera:
    intrinsics: np.ndarray
    world_from_camera: np.ndarray

    def lift(self, depth_mm: np.ndarray, step: int = 1) -> np.ndarray:
        """World points (rows, columns, 3) of the pixels `[step // 2 :: step]`; NaN where there is no depth."""
        rows, columns = np.ogrid[step // 2 : depth_mm.shape[0] : step, step // 2 : depth_mm.shape[1] : step]
        return self.lift_pixels(depth_mm, rows, columns)

    def lift_pixels(self, depth_mm: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        z = depth_mm[rows, columns] / 1000.0
        z[z == 0] = np.nan
        rays = np.stack(np.broadcast_arrays(columns, rows, 1.0), -1) @ np.linalg.inv(self.intrinsics).T
        return transform(self.world_from_camera, rays * z[..., None])


def pinhole(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], np.float64)


def intrinsics_from_hfov(size: tuple[int, int], hfov_degrees: float) -> np.ndarray:
    width, height = size
    focal = round(width / 2 / math.tan(math.radians(hfov_degrees) / 2), 9)
    return pinhole(focal, focal, (width - 1) / 2, (height - 1) / 2)


def resize_intrinsics(intrinsics: np.ndarray, old_size: tuple[int, int], new_size: tuple[int, int]) -> np.ndarray:
    sx, sy = new_size[0] / old_size[0], new_size[1] / old_size[1]
    return pinhole(sx, sy, (sx - 1) / 2, (sy - 1) / 2) @ intrinsics


def source_pixels(
    size: tuple[int, int], intrinsics: np.ndarray, source: np.ndarray, lens: tuple[float, ...] | None
) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel of a pinhole image, its row and column in a `source` camera with OpenCV's distortion."""
    rows, columns = np.indices(size[::-1])
    x, y = (columns - intrinsics[0, 2]) / intrinsics[0, 0], (rows - intrinsics[1, 2]) / intrinsics[1, 1]
    if lens:
        k1, k2, p1, p2, k3, k4, k5, k6 = (*lens, 0, 0, 0, 0)[:8]
        r2 = x * x + y * y
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        x, y = (
            x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
            y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y,
        )
    return y * source[1, 1] + source[1, 2], x * source[0, 0] + source[0, 2]


def transform(a_from_b: np.ndarray, points_b: np.ndarray) -> np.ndarray:
    return points_b @ a_from_b[:3, :3].T + a_from_b[:3, 3]


def invert(a_from_b: np.ndarray) -> np.ndarray:
    """The inverse of rigid transforms (..., 4, 4)."""
    b_from_a = a_from_b.copy()
    b_from_a[..., :3, :3] = np.swapaxes(a_from_b[..., :3, :3], -1, -2)
    b_from_a[..., :3, 3:] = -b_from_a[..., :3, :3] @ a_from_b[..., :3, 3:]
    return b_from_a


def is_rigid(pose: np.ndarray) -> bool:
    """Finite, with a rotation that is right-handed and orthonormal but for rounding."""
    if not (np.abs(pose) < 1e9).all():
        return False
    rotation = pose[:3, :3]
    orthonormal = np.abs(rotation.T @ rotation - np.eye(3)).max() < 0.03
    return bool(orthonormal and np.linalg.det(rotation) > 0 and np.abs(pose[3] - [0, 0, 0, 1]).max() < 1e-3)


def orthonormalized(pose: np.ndarray) -> np.ndarray:
    """The pose with the nearest orthonormal rotation. An exact one keeps its bits, so round trips are exact."""
    result = pose.astype(np.float64)
    result[3] = [0, 0, 0, 1]
    if np.abs(result[:3, :3].T @ result[:3, :3] - np.eye(3)).max() > 1e-14:
        u, _, vt = np.linalg.svd(result[:3, :3])
        result[:3, :3] = u @ vt
    return result


def level_pose(position: np.ndarray, yaw_degrees: float) -> np.ndarray:
    """A level camera in a Y-up world. Yaw 0 looks along -Z and yaw 90 along -X, as in habitat-sim."""
    sin, cos = (round(f(math.radians(yaw_degrees)), 15) + 0.0 for f in (math.sin, math.cos))
    pose = np.array([[cos, 0, -sin, 0], [0, -1, 0, 0], [-sin, 0, -cos, 0], [0, 0, 0, 1]]) + 0.0
    pose[:3, 3] = position
    return pose


def degrees_between(directions_a: np.ndarray, directions_b: np.ndarray) -> np.ndarray:
    return np.degrees(np.arccos(np.clip((directions_a * directions_b).sum(-1), -1, 1)))


def pixel_maps(
    intrinsics_a: np.ndarray, world_from_a: np.ndarray, intrinsics_b: np.ndarray, world_from_b: np.ndarray
) -> np.ndarray:
    """Matrices (..., 3, 4) taking (column z, row z, z, 1) of view b to the same in view a, with z in millimetres."""
    a_from_b = invert(world_from_a) @ world_from_b
    linear = intrinsics_a @ a_from_b[..., :3, :3] @ np.linalg.inv(intrinsics_b)
    return np.concatenate([linear, intrinsics_a @ a_from_b[..., :3, 3:] * 1000.0], -1)


def pixel_map(a: Camera, b: Camera) -> np.ndarray:
    return pixel_maps(a.intrinsics, a.world_from_camera, b.intrinsics, b.world_from_camera)
