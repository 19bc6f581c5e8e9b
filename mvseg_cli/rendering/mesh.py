"""The triangle mesh that every mesh source yields."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from mvseg_cli.labels.spaces import LabelSpace

Wrap = Literal["repeat", "clamp", "mirror"]


@dataclass(frozen=True, eq=False)
class Texture:
    pixels: np.ndarray  # (rows, columns, 4) uint8; v = 0 is the top row
    wrap: tuple[Wrap, Wrap] = ("repeat", "repeat")
    filtered: bool = True


@dataclass(frozen=True)
class Material:
    color: tuple[float, float, float] = (1.0, 1.0, 1.0)
    texture: Texture | None = None
    # Texels whose alpha is below this cut a hole.
    alpha_cutoff: float = 0.0
    double_sided: bool = True


@dataclass
class Mesh:
    """Front faces wind counter-clockwise. Colour is the product of material, texture and vertex colour."""

    vertices: np.ndarray  # (vertices, 3) float
    triangles: np.ndarray  # (triangles, 3) int32
    materials: list[Material] = field(default_factory=lambda: [Material()])
    material_of: np.ndarray | None = None  # (triangles,) int32
    colors: np.ndarray | None = None  # (vertices, 3) uint8
    uv: np.ndarray | None = None  # (vertices, 2) float32
    labels: dict[str, np.ndarray] = field(default_factory=dict)  # by layer, (triangles,) uint16
    spaces: dict[str, LabelSpace] = field(default_factory=dict)
    # Whether the colours already hold the lighting, as a scan's do.
    baked: bool = True

    def transformed(self, linear: np.ndarray) -> "Mesh":
        return replace(self, vertices=self.vertices @ linear.T)

    def one_sided(self) -> "Mesh":
        return replace(self, materials=[replace(material, double_sided=False) for material in self.materials])

    def material_indices(self) -> np.ndarray:
        return np.zeros(len(self.triangles), np.int32) if self.material_of is None else self.material_of


@dataclass
class Part:
    """A piece of a mesh with one material and one name of each kind."""

    vertices: np.ndarray
    triangles: np.ndarray
    material: int
    colors: np.ndarray | None = None
    uv: np.ndarray | None = None
    labels: dict[str, int | np.ndarray] = field(default_factory=dict)


def join_parts(parts: Sequence[Part], materials: list[Material]) -> Mesh:
    starts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    sizes = [len(part.triangles) for part in parts]

    def per_vertex(values: list[np.ndarray | None], default: np.ndarray) -> np.ndarray | None:
        if all(value is None for value in values):
            return None
        filled = [
            np.tile(default, (len(p.vertices), 1)) if v is None else v for v, p in zip(values, parts, strict=True)
        ]
        return np.concatenate(filled).astype(default.dtype)

    return Mesh(
        np.concatenate([part.vertices for part in parts]),
        np.concatenate([(part.triangles + start).astype(np.int32) for part, start in zip(parts, starts, strict=False)]),
        materials,
        np.repeat(np.array([part.material for part in parts], np.int32), sizes),
        per_vertex([part.colors for part in parts], np.full(3, 255, np.uint8)),
        per_vertex([part.uv for part in parts], np.zeros(2, np.float32)),
        {
            layer: np.concatenate([np.full(len(p.triangles), p.labels.get(layer, 0), np.uint16) for p in parts])
            for layer in sorted({layer for part in parts for layer in part.labels})
        },
    )
