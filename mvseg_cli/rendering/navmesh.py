"""habitat-sim's navigation meshes: Recast/Detour tiles, in Y-up world coordinates."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mvseg_cli.support.errors import reading

_SIDEWAYS_METRES = 0.01
_VERTICAL_METRES = 0.5
_POLYGON = np.dtype(
    [
        ("link", "<u4"),
        ("vertices", "<u2", 6),
        ("neighbours", "<u2", 6),
        ("flags", "<u2"),
        ("count", "u1"),
        ("area", "u1"),
    ]
)
_DETAIL = np.dtype([("vertex", "<u4"), ("triangle", "<u4"), ("vertices", "u1"), ("triangles", "u1"), ("pad", "<u2")])


@dataclass(frozen=True)
class Navmesh:
    triangles: np.ndarray  # (triangles, 3 corners, 3)

    def is_navigable(self, points: np.ndarray) -> np.ndarray:
        """Whether each point is within 1 cm sideways and 0.5 m vertically of the navmesh."""
        navigable = np.zeros(len(points), bool)
        reach = np.array([_SIDEWAYS_METRES, _VERTICAL_METRES, _SIDEWAYS_METRES])
        for corners in self.triangles:
            near = np.flatnonzero(((points >= corners.min(0) - reach) & (points <= corners.max(0) + reach)).all(1))
            offset = np.abs(_closest_from_above(corners, points[near]) - points[near])
            navigable[near] |= (np.hypot(offset[:, 0], offset[:, 2]) <= reach[0]) & (offset[:, 1] <= reach[1])
        return navigable


def _closest_from_above(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The triangle's point over or under each point, or else the nearest on its edges in plan."""
    edges = np.roll(corners, -1, 0) - corners
    offsets = (points[:, None] - corners)[..., ::2]
    along = np.clip((offsets * edges[:, ::2]).sum(-1) / np.maximum((edges[:, ::2] ** 2).sum(-1), 1e-20), 0, 1)
    on_edges = corners + along[..., None] * edges
    closest = on_edges[np.arange(len(points)), ((on_edges - points[:, None])[..., ::2] ** 2).sum(-1).argmin(1)]
    areas = edges[:, 0] * offsets[..., 1] - edges[:, 2] * offsets[..., 0]
    inside = (areas > 0).all(1) | (areas < 0).all(1)
    closest[inside] = areas[inside] / areas[inside].sum(1, keepdims=True) @ np.roll(corners, 1, 0)
    return closest


def read_navmesh(path: Path) -> Navmesh:
    with reading(path, "a navmesh", "Replace it, or pass --no-navmesh."), np.errstate(invalid="ignore"):
        data = path.read_bytes()
        magic, version, tile_count = struct.unpack_from("<4sii", data)
        if magic != b"TESM" or version not in (1, 2):
            raise ValueError("not a Detour navmesh of version 1 or 2")
        offset, triangles = 40 if version == 1 else 96, []
        for _ in range(tile_count):
            _, size = struct.unpack_from("<Ii", data, offset)
            if not 100 <= size <= len(data) - offset - 8:
                raise ValueError("a tile is cut short")
            triangles += _tile_triangles(data[offset + 8 : offset + 8 + size])
            offset += 8 + size
        corners = np.concatenate(triangles).astype(np.float64)
        if not np.isfinite(corners).all():
            raise ValueError("a vertex is not a number")
        return Navmesh(corners)


def _tile_triangles(tile: bytes) -> list[np.ndarray]:
    magic, *_, polygon_count, vertex_count, links, details, detail_vertex_count, detail_triangle_count = (
        struct.unpack_from("<4s11I", tile)
    )
    if magic != b"VAND":
        raise ValueError("a tile has no header")
    offset, sections = 100, []
    point = np.dtype(("<f4", 3))
    for dtype, count in (
        (point, vertex_count),
        (_POLYGON, polygon_count),
        (np.dtype("V12"), links),
        (_DETAIL, details),
        (point, detail_vertex_count),
        (np.dtype(("u1", 4)), detail_triangle_count),
    ):
        sections.append(np.frombuffer(tile, dtype, count, offset))
        offset += dtype.itemsize * count
    vertices, polygons, _, detail_meshes, detail_vertices, detail_triangles = sections
    triangles = []
    # Off-mesh links follow the polygons, and have no detail mesh.
    for polygon, detail in zip(polygons, detail_meshes, strict=False):
        if polygon["flags"] & 1:
            own = vertices[polygon["vertices"][: polygon["count"]]]
            corners = np.concatenate([own, detail_vertices[detail["vertex"] :][: detail["vertices"]]])
            triangles.append(corners[detail_triangles[detail["triangle"] :][: detail["triangles"], :3]])
    return triangles
