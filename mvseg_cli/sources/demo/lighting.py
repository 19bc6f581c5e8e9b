"""Soft light and shadow baked into vertex colours, and so the same from every view."""

from dataclasses import dataclass

import numpy as np

from mvseg_cli.geometry.camera import Camera, intrinsics_from_hfov, invert, level_pose
from mvseg_cli.rendering.mesh import Mesh
from mvseg_cli.rendering.rasterizer import Rasterizer
from mvseg_cli.support.compiled import kernel

_MAP_SIZE = (96, 96)
_AMBIENT = 0.2
_UP = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


@dataclass(frozen=True)
class Light:
    """A box of `samples` point lights."""

    centre: np.ndarray
    spread: np.ndarray
    color: tuple[float, float, float]
    samples: int


def bake_lighting(mesh: Mesh, lights: list[Light], glowing_materials: np.ndarray) -> np.ndarray:
    rasterizer = Rasterizer(Mesh(mesh.vertices, mesh.triangles))
    corners = mesh.vertices[mesh.triangles]
    face_normals = np.repeat(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), 3, 0)
    normals = np.stack([np.bincount(mesh.triangles.ravel(), axis, len(mesh.vertices)) for axis in face_normals.T], 1)
    normals = normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30)
    intrinsics = intrinsics_from_hfov(_MAP_SIZE, 90)
    turns = np.array([level_pose(np.zeros(3), yaw) for yaw in (0, 90, 180, 270)])
    turns = np.concatenate([turns, [turns[0] @ _UP, turns[0] @ _UP.T]])
    pixel_from_offset = intrinsics @ invert(turns)[:, :3, :3]

    generator = np.random.default_rng(0)
    received = np.full(mesh.vertices.shape, _AMBIENT)
    for light in lights:
        strength = np.zeros(len(mesh.vertices))
        strata = generator.permuted(np.tile(np.linspace(-1, 1, light.samples), (3, 1)), axis=1).T
        for position in light.centre + light.spread * strata:
            turns[:, :3, 3] = position
            shadows = np.array([rasterizer.visibility(Camera(intrinsics, pose), _MAP_SIZE)[0] for pose in turns])
            _add_light(mesh.vertices, normals, position, pixel_from_offset, shadows, strength)
        received += strength[:, None] * light.color / light.samples
    colors = (1 - np.exp(-1.6 * received)) ** 0.9 * 1.18
    colors[mesh.triangles[glowing_materials[mesh.material_indices()]]] = 1
    return (colors.clip(0, 1) * 255).astype(np.uint8)


@kernel
def _add_light(
    vertices: np.ndarray,
    normals: np.ndarray,
    position: np.ndarray,
    m: np.ndarray,
    inverse_z: np.ndarray,
    strength: np.ndarray,
) -> None:
    last = inverse_z.shape[1] - 1
    for i in range(len(vertices)):
        # Lifting the point off its surface keeps the surface from shading itself.
        x = vertices[i, 0] + 0.04 * normals[i, 0] - position[0]
        y = vertices[i, 1] + 0.04 * normals[i, 1] - position[1]
        z = vertices[i, 2] + 0.04 * normals[i, 2] - position[2]
        depth = max(abs(x), abs(y), abs(z))
        face = 1 + int(np.sign(z)) if depth == abs(z) else 2 + int(np.sign(x)) if depth == abs(x) else 4 + int(y < 0)
        column = min(max(int((m[face, 0, 0] * x + m[face, 0, 1] * y + m[face, 0, 2] * z) / depth + 0.5), 0), last)
        row = min(max(int((m[face, 1, 0] * x + m[face, 1, 1] * y + m[face, 1, 2] * z) / depth + 0.5), 0), last)
        if inverse_z[face, row, column] * depth < 1.025:
            squared = x * x + y * y + z * z
            facing = -(x * normals[i, 0] + y * normals[i, 1] + z * normals[i, 2]) / np.sqrt(squared)
            strength[i] += max(0.0, 0.25 + 0.75 * facing) / (1 + 0.07 * squared)
