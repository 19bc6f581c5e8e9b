"""Collects labelled objects into one mesh."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from mvseg_cli.labels.layers import INSTANCE, MATERIAL, SEMANTIC
from mvseg_cli.labels.spaces import known_space, name_key
from mvseg_cli.rendering.mesh import Material, Mesh, Part, join_parts
from mvseg_cli.sources.demo import shapes
from mvseg_cli.sources.demo.finishes import Finish, make_finishes
from mvseg_cli.sources.demo.shapes import Triple


class Builder:
    def __init__(self, seed: int) -> None:
        self.generator = np.random.default_rng(seed)
        self.named_finishes = make_finishes(self.generator)
        self.parts: list[Part] = []
        self.finishes: dict[Finish, int] = {}
        self.object_count = 0
        self.spaces = {SEMANTIC: known_space("replica"), MATERIAL: known_space("dms")}
        self.ids = {layer: space.ids_by_name() for layer, space in self.spaces.items()}

    def place(self, class_name: str, x: float, z: float, yaw: float = 0, y: float = 0) -> "Item":
        """A new object standing at x, y, z. With no yaw its front faces +Z; with 90 degrees, +X."""
        self.object_count += 1
        return Item(self, class_name, np.array([x, y, z]), yaw)

    def mesh(self) -> Mesh:
        mesh = join_parts(self.parts, [Material(finish.color, finish.texture) for finish in self.finishes])
        mesh.spaces = self.spaces
        return mesh

    def glowing(self) -> np.ndarray:
        """Which materials give light and take no shade."""
        return np.array([finish.glows for finish in self.finishes])


class Item:
    """One object, with coordinates of its own."""

    def __init__(self, builder: Builder, class_name: str, position: np.ndarray, yaw: float) -> None:
        self.builder, self.generator = builder, builder.generator
        self._position, self._yaw = position, yaw
        self._turn = Rotation.from_euler("y", yaw, degrees=True).as_matrix()
        self._labels = {INSTANCE: builder.object_count, SEMANTIC: builder.ids[SEMANTIC][name_key(class_name)]}

    def place(self, class_name: str, at: Triple, yaw: float = 0) -> "Item":
        """Another object, on or beside this one."""
        x, y, z = self._position + self._turn @ at
        return self.builder.place(class_name, x, z, self._yaw + yaw, y)

    def box(self, finish: str, size: Triple, at: Triple = (0, 0, 0), radius: float = 0.0, tilt: float = 0) -> None:
        """`at` is the middle of its underside."""
        self.add(finish, [face + [0, size[1] / 2, 0] for face in shapes.box(size, radius)], at, tilt)

    def rod(
        self, finish: str, radius: float, height: float, at: Triple = (0, 0, 0), tilt: float = 0, yaw: float = 0
    ) -> None:
        self.add(finish, [shapes.rod(radius, radius, height)], at, tilt, yaw)

    def lathe(
        self, finish: str, profile: Sequence[tuple[float, float]], at: Triple = (0, 0, 0), stretch: float = 1
    ) -> None:
        self.add(finish, [shapes.lathe(profile) * [1, 1, stretch]], at)

    def legs(self, finish: str, width: float, depth: float, height: float) -> None:
        for x in (-width / 2, width / 2):
            for z in (-depth / 2, depth / 2):
                self.add(finish, [shapes.rod(0.014, 0.026, height)], (x, 0, z))

    def panel(self, finish: str | Finish, width: float, height: float, at: Triple) -> None:
        """Upright, facing the front, with `at` in the middle of its lower edge."""
        self.add(finish, [shapes.sheet((-width / 2, 0, 0), (width, 0, 0), (0, height, 0))], at)

    def add(
        self, finish: str | Finish, grids: list[np.ndarray], at: Triple = (0, 0, 0), tilt: float = 0, yaw: float = 0
    ) -> None:
        """`tilt` leans the top towards the front, before `yaw` turns it."""
        builder = self.builder
        finish = builder.named_finishes[finish] if isinstance(finish, str) else finish
        material = builder.finishes.setdefault(finish, len(builder.finishes))
        labels: dict[str, int | np.ndarray] = {
            **self._labels,
            MATERIAL: builder.ids[MATERIAL][name_key(finish.material)],
        }
        turn = Rotation.from_euler("xy", [tilt, yaw], degrees=True).as_matrix()
        for grid in grids:
            points = (grid @ turn.T + at).reshape(-1, 3) @ self._turn.T + self._position
            index = np.arange(len(points)).reshape(grid.shape[:2])
            quads = np.stack([index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]], -1).reshape(-1, 4)
            triangles = quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
            builder.parts.append(
                Part(points, triangles, material, uv=_unrolled(grid + at, finish.metres), labels=labels)
            )


def _unrolled(grid: np.ndarray, metres: float) -> np.ndarray:
    """Texture coordinates by distance along the surface, offset so that the pieces of one wall join up."""
    lines = grid[len(grid) // 2], grid[:, grid.shape[1] // 2]
    u, v = (np.append(0, np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()) for line in lines)
    u, v = ((u + grid[0, 0, 0]) / metres, (v + grid[0, 0, 1]) / metres) if metres else (u / u[-1], v / v[-1])
    return np.stack(np.broadcast_arrays(u[None, :], 1 - v[:, None]), -1).reshape(-1, 2)
