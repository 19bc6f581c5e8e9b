"""The plain ways to do each job, which the speed benchmark measures mvseg against."""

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
        rows, columns = np.indices(size[::-1]).reshape(2, -1)
        self._rays = (np.stack([columns, rows, np.ones_like(rows)], 1) @ np.linalg.inv(intrinsics).T).astype(np.float32)
        self._origins, self._shape = np.empty_like(self._rays), size[::-1]

    def triangles_seen(self, pose: np.ndarray) -> np.ndarray:
        self._origins[:] = pose[:3, 3]
        return self._scene.run(self._origins, self._rays @ pose[:3, :3].T.astype(np.float32)).reshape(self._shape)


class NumpyView:
    """A view with all its pixels lifted once, so that a pair costs two matrix products and two look-ups."""

    def __init__(self, depth_mm: np.ndarray, camera: Camera, dtype: type) -> None:
        self.depth = (depth_mm / 1000).astype(dtype)
        self.pixels = np.flatnonzero(depth_mm)
        self.points = np.ascontiguousarray(camera.lift(depth_mm).reshape(-1, 3)[self.pixels].T, dtype)
        self.projection = (camera.intrinsics @ np.linalg.inv(camera.world_from_camera)[:3]).astype(dtype)

    def sees(self, other: "NumpyView") -> tuple[np.ndarray, np.ndarray]:
        """The other's visible points, and the flat pixels here that they land on."""
        height, width = self.depth.shape
        x, y, z = self.projection[:, :3] @ other.points + self.projection[:, 3:]
        with np.errstate(divide="ignore", invalid="ignore"):
            u, v = np.rint(x / z), np.rint(y / z)
        landed = np.flatnonzero((z > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height))
        index = (v[landed] * width + u[landed]).astype(np.intp)
        found = self.depth.ravel()[index]
        agrees = (found > 0) & (np.abs(z[landed] - found) <= 0.02 + 0.02 * found)
        return landed[agrees], index[agrees]

    def projection_into(self, other: "NumpyView") -> np.ndarray:
        points, index = other.sees(self)
        projection = np.full(self.depth.size, -1, np.int32)
        projection[self.pixels[points]] = index
        return projection.reshape(self.depth.shape)


def _iou(x: float, y: float) -> float:
    return x * y / (x + y - x * y) if x and y else 0.0


def numpy_iou(a: NumpyView, b: NumpyView) -> float:
    return _iou(len(a.sees(b)[0]) / len(b.pixels), len(b.sees(a)[0]) / len(a.pixels))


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
