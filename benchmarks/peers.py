"""The plain ways to do each job, which the speed benchmark measures mvseg against."""

import functools

import numpy as np
import torch
from embreex import mesh_construction, rtcore_scene
from scipy.spatial import KDTree

from mvseg_cli.geometry.camera import Camera


class EmbreeCaster:
    """Visibility only: one ray a pixel into a prebuilt hierarchy."""

    def __init__(
        self, vertices: np.ndarray, triangles: np.ndarray, intrinsics: np.ndarray, size: tuple[int, int]
    ) -> None:
        self._scene = rtcore_scene.EmbreeScene()
        mesh_construction.TriangleMesh(self._scene, vertices.astype(np.float32), triangles.astype(np.int32))
        self._rays = np.ascontiguousarray(_rays(size[::-1], tuple(intrinsics.ravel()), np.float32).T)
        self._origins, self._shape = np.empty_like(self._rays), size[::-1]

    def triangles_seen(self, pose: np.ndarray) -> np.ndarray:
        self._origins[:] = pose[:3, 3]
        return self._scene.run(self._origins, self._rays @ pose[:3, :3].T.astype(np.float32)).reshape(self._shape)


class NumpyView:
    """A depth map with its pixels' rays made once. With `keep_points`, its lifted points are kept between pairs too."""

    def __init__(self, depth_mm: np.ndarray, camera: Camera, dtype: type, keep_points: bool = False) -> None:
        self.depth = (depth_mm / 1000).astype(dtype)
        self.pose, self.projection = (
            camera.world_from_camera,
            camera.intrinsics @ np.linalg.inv(camera.world_from_camera)[:3],
        )
        self._rays = _rays(depth_mm.shape, tuple(camera.intrinsics.ravel()), dtype)
        self._kept = self._lift() if keep_points else None

    def _lift(self) -> tuple[np.ndarray, np.ndarray]:
        pixels = np.flatnonzero(self.depth > 0)
        return pixels, self._rays.take(pixels, 1) * self.depth.take(pixels)

    def project(self, other: "NumpyView") -> tuple[np.ndarray, ...]:
        """The other's pixels with depth, which of those land here, where, and whether they are visible."""
        height, width = self.depth.shape
        pixels, points = other._kept or other._lift()
        matrix = (self.projection @ other.pose).astype(points.dtype)
        x, y, z = matrix[:, :3] @ points + matrix[:, 3:]
        with np.errstate(divide="ignore", invalid="ignore"):
            u, v = np.rint(x / z), np.rint(y / z)
        landed = np.flatnonzero((z > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height))
        index = (v[landed] * width + u[landed]).astype(np.intp)
        found = self.depth.take(index)
        agrees = (found > 0) & (np.abs(z[landed] - found) <= 0.02 + 0.02 * found)
        return pixels, landed, index, agrees

    def projection_into(self, other: "NumpyView") -> np.ndarray:
        pixels, landed, index, agrees = other.project(self)
        projection = np.full(self.depth.shape, -1, np.int32)
        projection.put(pixels[landed[agrees]], index[agrees])
        return projection


@functools.cache
def _rays(shape: tuple[int, int], intrinsics: tuple[float, ...], dtype: type) -> np.ndarray:
    rows, columns = np.indices(shape).reshape(2, -1)
    return (np.linalg.inv(np.reshape(intrinsics, (3, 3))) @ [columns, rows, np.ones_like(rows)]).astype(dtype)


def _iou(x: float, y: float) -> float:
    return x * y / (x + y - x * y) if x and y else 0.0


def numpy_iou(a: NumpyView, b: NumpyView) -> float:
    return _iou(*(np.count_nonzero(agrees) / len(pixels) for pixels, *_, agrees in (a.project(b), b.project(a))))


def kdtree_iou(a: KDTree, b: KDTree) -> float:
    """A point counts as shared if the other cloud has one within 3 cm. That ignores the frustum, so it runs high."""
    return _iou(
        *(np.isfinite(one.query(other.data, distance_upper_bound=0.03)[0]).mean() for one, other in ((a, b), (b, a)))
    )


def torch_overlaps(warped: torch.Tensor, regions: torch.Tensor) -> dict[tuple[int, int], float]:
    """The procedure of RegConsist's Figure 2, with its slips corrected and exact integer pairing."""
    ids_a, counts_a = torch.unique(warped, return_counts=True)
    ids_b, counts_b = torch.unique(regions, return_counts=True)
    total = warped + regions
    codes, counts = torch.unique(total * (total + 1) // 2 + regions, return_counts=True)
    overlaps = {}
    for code, shared in zip(codes.tolist(), counts, strict=True):
        diagonal = (int((8 * code + 1) ** 0.5) - 1) // 2
        b = code - diagonal * (diagonal + 1) // 2
        if a := diagonal - b:
            overlaps[a, b] = float(shared / (counts_a[ids_a == a] + counts_b[ids_b == b] - shared))
    return overlaps
