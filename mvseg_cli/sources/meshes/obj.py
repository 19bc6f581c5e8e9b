"""Wavefront OBJ meshes with their MTL materials."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mvseg_cli.labels.names import class_name
from mvseg_cli.rendering.mesh import Material, Part, Texture
from mvseg_cli.sources.meshes import loaded
from mvseg_cli.sources.meshes.beside import Beside, Textures
from mvseg_cli.sources.meshes.polygons import triangulate
from mvseg_cli.support.errors import reading
from mvseg_cli.support.images import resize_nearest

_MAP_OPTION = re.compile(r"-(\w+)((?:\s+(?:-?[\d.]+|on|off|[rgbmlz])(?=\s))+)\s+")


@dataclass
class _Faces:
    corners: array = field(default_factory=lambda: array("q"))  # vertex, then texture coordinate or -1
    lengths: array = field(default_factory=lambda: array("i"))


def _statements(path: Path) -> Iterator[tuple[str, str]]:
    # Exporters write their comments in any encoding, and those must not stop the mesh.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in file:
            while line.endswith("\\\n"):
                line = line[:-2] + " " + next(file, "")
            keyword, _, rest = line.replace("\t", " ").strip().partition(" ")
            yield keyword.lower(), rest.strip()


def load(path: Path, textures: Textures = "all") -> loaded.MeshScene:
    with reading(path, "an OBJ mesh"):
        vertices, colors, coordinates = array("d"), array("f"), array("f")
        groups: dict[tuple[str, str, str], _Faces] = {}
        library = _Library(path, textures)
        names = {"o": "", "g": "", "usemtl": ""}
        corner_count = 0
        for keyword, rest in _statements(path):
            words = rest.partition("#")[0].split()
            if keyword == "v":
                vertices.extend((float(words[0]), float(words[1]), float(words[2])))
                colors.extend(map(float, words[3:6]) if len(words) >= 6 else (np.nan,) * 3)
            elif keyword == "vt":
                coordinates.extend((float(words[0]), float(words[1]) if len(words) > 1 else 0.0))
            elif keyword == "f" and len(words) > 2:
                key = names["o"], names["g"], names["usemtl"]
                faces = groups.get(key) or groups.setdefault(key, _Faces())
                faces.lengths.append(len(words))
                for word in words:
                    first, second, *_ = (word + "/").split("/")
                    vertex, coordinate = int(first), int(second or 0)
                    # Negative indices count back from the latest.
                    faces.corners.append(vertex - 1 if vertex >= 0 else len(vertices) // 3 + vertex)
                    faces.corners.append(coordinate - 1 if coordinate >= 0 else len(coordinates) // 2 + coordinate)
                corner_count += len(words) - 2
                loaded.require_counts(len(vertices) // 3, corner_count, path)
            elif keyword in names:
                names |= {keyword: rest} | ({"g": ""} if keyword == "o" else {})
            elif keyword == "mtllib":
                library.read(rest)

        all_vertices, all_colors = np.reshape(vertices, (-1, 3)), np.reshape(colors, (-1, 3))
        colored = ~np.isnan(all_colors[:, 0])
        color_bytes = np.where(colored[:, None], loaded.color_bytes(all_colors), 255)
        material_names = list(dict.fromkeys(name for _, _, name in groups))
        materials = [library.material(name) for name in material_names]
        parts, objects, any_concave = [], [], False
        for (object_name, group_name, material_name), faces in groups.items():
            corners = np.reshape(faces.corners, (-1, 2))
            loaded.check_geometry(np.zeros((len(all_vertices), 0)), corners[:, 0], path)
            index = material_names.index(material_name)
            textured = materials[index].texture is not None and corners[:, 1].min() >= 0
            _, first_use, inverse = np.unique(
                corners @ [len(coordinates) + 1, textured], return_index=True, return_inverse=True
            )
            used = corners[first_use]
            triangles = triangulate(np.array(faces.lengths), corners[:, 0], all_vertices)
            any_concave |= triangles.any_concave
            part = Part(all_vertices[used[:, 0]], inverse[triangles.corners], index)
            if textured:
                scale, offset = library.placement(material_name)
                part.uv = (np.reshape(coordinates, (-1, 2))[used[:, 1]] * scale + offset) * [1, -1] + [0, 1]
            elif colored[used[:, 0]].any():
                part.colors = color_bytes[used[:, 0]]
            parts.append(part)
            name = object_name if class_name(object_name) else group_name
            objects.append(((object_name, name), name))
        mesh = loaded.join_named(parts, objects, materials, material_names, path)
        mesh.baked = loaded.looks_scanned(parts, materials)
        return loaded.MeshScene(mesh, up=None, files=library.beside.files, redrawn=any_concave)


class _Library:
    def __init__(self, mesh_path: Path, textures: Textures) -> None:
        self._mesh_path = mesh_path
        self._entries: dict[str, tuple[Path, dict[str, str]]] = {}
        self._textures: dict[tuple[Path | None, ...], Texture] = {}
        self.beside = Beside(mesh_path, textures)

    def read(self, reference: str) -> None:
        """One statement names one file with spaces in its name, or several without."""
        for name in re.split(r"(?<=\.mtl)\s+", reference.replace('"', ""), flags=re.IGNORECASE):
            path = self.beside.appearance(name, self._mesh_path)
            if path is None:
                continue
            fields: dict[str, str] = {}
            for keyword, rest in _statements(path):
                if keyword == "newmtl":
                    fields = {}
                    self._entries[rest] = path, fields
                fields[keyword] = rest

    def material(self, name: str) -> Material:
        path, fields = self._entries.get(name, (self._mesh_path, {}))
        red, green, blue = (list(map(float, fields.get("kd", "1").split()[:3])) * 3)[:3]
        material = Material((red, green, blue))
        color, alpha = (self._map_file(path, fields.get(key)) for key in ("map_kd", "map_d"))
        # Exporters leave any grey or black in Kd beside a texture, and viewers show the texture as it is.
        if fields.get("map_kd") and (color or red == green == blue):
            material = Material()
        if color is None and alpha is None:
            return material
        if (color, alpha) not in self._textures:
            self._textures[color, alpha] = Texture(_combine(color, alpha, path))
        return replace(material, texture=self._textures[color, alpha], alpha_cutoff=0.5 if alpha else 0.0)

    def placement(self, name: str) -> tuple[list[float], list[float]]:
        """The scale and offset of a material's texture coordinates."""
        options = dict(_MAP_OPTION.findall(self._entries[name][1].get("map_kd", "")))
        scale, offset = (
            [*map(float, options.get(key, "").split()), rest, rest][:2] for key, rest in (("s", 1.0), ("o", 0.0))
        )
        return scale, offset

    def _map_file(self, library: Path, statement: str | None) -> Path | None:
        if not statement:
            return None
        while option := _MAP_OPTION.match(statement):
            statement = statement[option.end() :]
        return self.beside.appearance(statement.strip('"'), library)


def _combine(color: Path | None, alpha: Path | None, origin: Path) -> np.ndarray:
    pixels = np.array(loaded.read_texture(color, origin)) if color else None
    if alpha is None:
        assert pixels is not None
        return pixels
    mask = loaded.read_texture(alpha, origin)
    pixels = np.full_like(mask, 255) if pixels is None else pixels
    pixels[..., 3] = resize_nearest(mask[..., 3 if mask[..., 3].min() < 255 else 0], (pixels.shape[1], pixels.shape[0]))
    return pixels
