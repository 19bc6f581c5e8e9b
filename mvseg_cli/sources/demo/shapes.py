"""Surfaces as grids of points (rows, columns, 3), whose front faces the viewer when columns run right and rows up."""

from collections.abc import Sequence

import numpy as np

# Light is baked into vertices, so they must be about this close.
_SPACING = 0.09

Triple = Sequence[float]


def _steps(length: float) -> np.ndarray:
    return np.linspace(0, 1, int(np.ceil(length / _SPACING)) + 1)


def sheet(corner: Triple, across: Triple, up: Triple) -> np.ndarray:
    columns, rows = _steps(float(np.linalg.norm(across))), _steps(float(np.linalg.norm(up)))
    return np.array(corner) + columns[None, :, None] * across + rows[:, None, None] * up


def box(size: Triple, radius: float = 0.0) -> list[np.ndarray]:
    """Six faces around the origin, with edges rounded by `radius`."""
    half = np.array(size) / 2
    radius = min(radius, half.min() * 0.999)
    rim = radius * np.array([0, 0.25, 0.6] if radius > 0.015 else [0] if radius else [])
    ticks = [np.concatenate([rim - h, (2 * _steps(2 * (h - radius)) - 1) * (h - radius), h - rim[::-1]]) for h in half]
    faces = []
    for axis, (across, up) in enumerate([(2, 1), (0, 2), (0, 1)]):
        for side in (1, -1):
            face = np.empty((len(ticks[up]), len(ticks[across]), 3))
            face[..., axis], face[..., up] = side * half[axis], ticks[up][:, None]
            face[..., across] = ticks[across][:: side if axis == 2 else -side]
            if radius:
                core = face.clip(radius - half, half - radius)
                face = core + (face - core) * radius / np.linalg.norm(face - core, axis=-1, keepdims=True)
            faces.append(face)
    return faces


def lathe(profile: Sequence[tuple[float, float]]) -> np.ndarray:
    """A profile of (radius, height), from the bottom up, turned about the Y axis."""
    radii, heights = np.array(profile).T[:, :, None]
    angles = np.linspace(0, 2 * np.pi, 11 if radii.max() < 0.04 else 25)
    return np.stack(np.broadcast_arrays(radii * np.sin(angles), heights, radii * np.cos(angles)), -1)


def rod(bottom_radius: float, top_radius: float, height: float) -> np.ndarray:
    side = [(bottom_radius + (top_radius - bottom_radius) * t, height * t) for t in _steps(height / 2)]
    return lathe([(0, 0), (bottom_radius * 0.97, 0), *side, (top_radius * 0.97, height), (0, height)])


def pillow(width: float, height: float, thickness: float) -> list[np.ndarray]:
    v, u = np.meshgrid(*[np.sin(np.linspace(-np.pi / 2, np.pi / 2, 11))] * 2, indexing="ij")
    bulge = np.sqrt((1 - u**2).clip(0) * (1 - v**2).clip(0)) * thickness / 2
    front = np.stack([u * width / 2 * (0.93 + 0.07 * v**2), v * height / 2 * (0.93 + 0.07 * u**2), bulge], -1)
    return [front, front[:, ::-1] * [1, 1, -1]]


def drape(width: float, height: float) -> np.ndarray:
    y, x = np.meshgrid(_steps(height / 3) * height, np.linspace(-width / 2, width / 2, int(width * 70)), indexing="ij")
    return np.stack([x, y, 0.035 * np.sin(x * 48 + np.sin(y * 1.5 + x * 9)) * (1.1 - 0.2 * y)], -1)


def leaf(length: float, width: float, droop: float) -> np.ndarray:
    """Rises from the origin and arches towards +Z."""
    t, across = np.meshgrid(np.linspace(0, 1, 10), [-1.0, 0, 1], indexing="ij")
    half = width / 2 * (0.06 + np.sin(np.pi * ((t - 0.3) / 0.7).clip(0) ** 0.8))
    rise, reach = np.sin(droop * t) / droop, (1 - np.cos(droop * t)) / droop
    return np.stack([across * half, length * rise + 0.3 * half * across**2, length * reach], -1)
