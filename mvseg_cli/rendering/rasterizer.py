"""The built-in renderer: a mesh prepared once, then any number of frames from any number of threads."""

from dataclasses import dataclass, replace

import numpy as np

from mvseg_cli.geometry.camera import Camera, invert, pinhole
from mvseg_cli.rendering.clusters import build_clusters
from mvseg_cli.rendering.mesh import Mesh
from mvseg_cli.rendering.shading import depth_millimetres, shade
from mvseg_cli.rendering.textures import pack_textures
from mvseg_cli.rendering.visibility import MASKED, ONE_SIDED, Surfaces, rasterize

NEAR_METRES = 0.01


@dataclass(frozen=True)
class Frame:
    color: np.ndarray
    depth: np.ndarray
    labels: dict[str, np.ndarray]


class Rasterizer:
    def __init__(self, mesh: Mesh) -> None:
        self.low, self.high = mesh.vertices.min(0).astype(np.float64), mesh.vertices.max(0).astype(np.float64)
        # Vertices are kept as float32 about this point, so that survey coordinates lose nothing.
        self.origin = np.round((self.low + self.high) / 2)
        vertices = np.ascontiguousarray(mesh.vertices - self.origin, np.float32)
        triangles = np.ascontiguousarray(mesh.triangles, np.int32)
        self.clusters = build_clusters(vertices, triangles)

        textures = {m.texture: None for m in mesh.materials if m.texture is not None and mesh.uv is not None}
        index_of = {texture: index for index, texture in enumerate(textures)}
        self._pool = pack_textures(list(textures))
        texture_of = [-1 if m.texture is None else index_of.get(m.texture, -1) for m in mesh.materials]
        flags = [
            ONE_SIDED * (not material.double_sided) + MASKED * (material.alpha_cutoff > 0 and texture >= 0)
            for material, texture in zip(mesh.materials, texture_of, strict=True)
        ]
        material_of = np.ascontiguousarray(mesh.material_indices(), np.int32)
        self.surfaces = Surfaces(
            vertices,
            triangles,
            np.empty((0, 3), np.uint8) if mesh.colors is None else np.array(mesh.colors, np.uint8, order="C"),
            np.empty((0, 2), np.float32) if mesh.uv is None else np.array(mesh.uv, np.float32, order="C"),
            material_of,
            np.array([material.color for material in mesh.materials], np.float64),
            np.array(texture_of, np.int64),
            np.array([255.0 * material.alpha_cutoff for material in mesh.materials]),
            np.array(flags, np.uint8)[material_of[self.clusters.triangle]],
        )
        self._layers = list(mesh.labels)
        self._labels = np.empty((len(triangles), len(mesh.labels)), np.uint16)
        for column, labels in enumerate(mesh.labels.values()):
            self._labels[:, column] = labels
        self._lit = not mesh.baked

    def render(self, camera: Camera, size: tuple[int, int], near: float = NEAR_METRES) -> Frame:
        inverse_z, seen = self.visibility(camera, size, near)
        color, layers = shade(self.surfaces, self._pool, self._labels, self._projection(camera), self._lit, seen)
        layers = layers[:, : seen.size].reshape(-1, *seen.shape)
        return Frame(color, depth_millimetres(inverse_z), dict(zip(self._layers, layers, strict=True)))

    def smoothed(self, frame: Frame, camera: Camera) -> Frame:
        """A camera's pixel gathers light over its area. So half of each one's colour comes from its four corners."""
        height, width = frame.depth.shape
        at_corners = Camera(pinhole(1, 1, 0.5, 0.5) @ camera.intrinsics, camera.world_from_camera)
        corners = self.render(at_corners, (width + 1, height + 1)).color
        across = np.add(corners[:, 1:], corners[:, :-1], dtype=np.uint16)
        total = across[1:] + across[:-1] + np.multiply(frame.color, 4, dtype=np.uint16)
        return replace(frame, color=((total + 4) >> 3).astype(np.uint8))

    def visibility(
        self, camera: Camera, size: tuple[int, int], near: float = NEAR_METRES, surfaces: Surfaces | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Per pixel, 1/z (0 for none) and the triangle seen (-1 for none)."""
        inverse_z, seen = np.empty(size[::-1], np.float32), np.empty(size[::-1], np.int32)
        rasterize(self.clusters, surfaces or self.surfaces, self._pool, self._projection(camera), near, inverse_z, seen)
        return inverse_z, seen

    def _projection(self, camera: Camera) -> np.ndarray:
        pose = camera.world_from_camera.copy()
        pose[:3, 3] -= self.origin
        return camera.intrinsics @ invert(pose)[:3]
