"""PLY meshes, ASCII or binary, with any mix of polygons, colours, textures and labels."""

import re
import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mvseg_cli.rendering.mesh import Material, Mesh, Texture
from mvseg_cli.sources.meshes import loaded
from mvseg_cli.sources.meshes.beside import Beside, Textures
from mvseg_cli.sources.meshes.polygons import triangulate
from mvseg_cli.support.errors import reading

_TYPES = {"char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16", "int": "int32", "uint": "uint32"}
_TYPES |= {"float": "float32", "double": "float64"}
_TYPES |= {name: name for name in _TYPES.values()}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_LONGEST_HEADER = 1 << 16


@dataclass
class _Element:
    count: int
    # Name, stored type, stored type of the length for a list, and declared type.
    properties: list[tuple[str, np.dtype, np.dtype | None, str]] = field(default_factory=list)
    values: dict[str, np.ndarray] = field(default_factory=dict)
    lengths: dict[str, np.ndarray] = field(default_factory=dict)

    def columns(self, *choices: str) -> np.ndarray | None:
        """The first of the space-separated groups of properties that is present, side by side."""
        for names in map(str.split, choices):
            if all(name in self.values for name in names):
                return np.stack([self.values[name] for name in names], 1)
        return None


def load(path: Path, textures: Textures = "all") -> loaded.MeshScene:
    with reading(path, "a PLY mesh"), np.errstate(invalid="ignore", over="ignore"):
        elements, texture_names = _read(path)
        vertex, face = elements["vertex"], elements.get("face", _Element(0))
        vertices = np.stack([vertex.values[axis] for axis in "xyz"], 1)
        key = "vertex_indices" if "vertex_indices" in face.lengths else "vertex_index"
        lengths, indices = face.lengths.get(key, np.empty(0, int)), face.values.get(key, np.empty(0, int))
        loaded.require_counts(len(vertices), len(indices) - 2 * len(lengths), path)
        indices = indices.astype(np.int32)
        loaded.check_geometry(vertices, indices if (lengths > 2).any() else indices[:0], path)
        corners, polygon, any_concave = triangulate(lengths, indices, vertices)
        triangles = indices[corners]

        mesh = Mesh(vertices, triangles)
        for layer, labels in loaded.label_properties(vertex.values, path).items():
            mesh.labels[layer] = loaded.labels_of_triangles(labels, triangles)
        mesh.labels |= {layer: labels[polygon] for layer, labels in loaded.label_properties(face.values, path).items()}
        loaded.name_by_number(mesh)

        color_names = "red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b"
        colors, face_colors = vertex.columns(*color_names), face.columns(*color_names)
        uv = vertex.columns("s t", "u v", "texture_u texture_v") if texture_names else None
        corner_uv = bool(texture_names) and "texcoord" in face.values
        if corner_uv or (colors is None and uv is None and face_colors is not None):
            # What belongs to a face's corners needs vertices of the face's own.
            mesh.vertices, mesh.triangles = vertices[indices], corners
            colors = None if face_colors is None else np.repeat(face_colors, lengths, 0)
            uv = face.values["texcoord"].reshape(len(indices), 2) if corner_uv else None
        beside = Beside(path, textures)
        files = [beside.appearance(name, path) for name in texture_names if uv is not None]
        if uv is not None and any(files):
            mesh.uv = (uv * [1, -1] + [0, 1]).astype(np.float32)
            mesh.materials = [Material(texture=Texture(loaded.read_texture(f, path)) if f else None) for f in files]
            if "texnumber" in face.values:
                mesh.material_of = np.arange(len(files))[face.values["texnumber"]][polygon]
        elif colors is not None:
            mesh.colors = loaded.color_bytes(
                colors >> 8 if colors.dtype == np.uint16 and colors.max() > 255 else colors
            )
        else:
            mesh.baked = False
        return loaded.MeshScene(mesh, up=None, files=beside.files, redrawn=any_concave)


def _read(path: Path) -> tuple[dict[str, _Element], list[str]]:
    with path.open("rb") as file:
        head = file.read(_LONGEST_HEADER)
        # The first line shows how lines end, as binary data may itself start with a line feed.
        header = re.match(rb"ply[ \t]*(?:\r(?!\n).*?end_header[ \t]*\r|.*?end_header[ \t\r]*\n)", head, re.DOTALL)
        if not header:
            raise ValueError("no PLY header")
        end = header.end()
        elements, texture_names, is_ascii = _parse_header(head[:end].decode(errors="replace"))
        loaded.require_counts(elements["vertex"].count, elements.get("face", _Element(0)).count, path)
        file.seek(end)
        # Text is read as if it were a binary file of doubles.
        body = np.fromfile(file, np.float64, sep=" ").tobytes() if is_ascii else file.read()
    offset = 0
    for element in elements.values():
        if not 0 <= element.count * len(element.properties) <= len(body) - offset:
            raise ValueError("it is shorter than its header says")
        if element.count and element.properties:
            offset = _read_uniform(element, body, offset) or _read_varying(element, body, offset)
            element.values = {name: element.values[name].astype(kind) for name, _, _, kind in element.properties}
    return elements, texture_names


def _parse_header(text: str) -> tuple[dict[str, _Element], list[str], bool]:
    elements: dict[str, _Element] = {}
    texture_names, order = [], ""

    def stored(name: str) -> np.dtype:
        return np.dtype(np.float64) if order == "=" else np.dtype(_TYPES[name]).newbyteorder(order)  # type: ignore[arg-type]

    for line in text.splitlines():
        match line.lower().split():
            case ["format", encoding, _]:
                order = _BYTE_ORDERS[encoding]
            case ["comment", "texturefile", _, *_]:
                texture_names.append(line.split(None, 2)[2].strip())
            case ["element", name, count]:
                elements[name] = element = _Element(int(count))
            case ["property", "list", length, kind, name] if elements:
                element.properties.append((name, stored(kind), stored(length), _TYPES[kind]))
            case ["property", kind, name] if elements:
                element.properties.append((name, stored(kind), None, _TYPES[kind]))
    return elements, texture_names, order == "="


def _read_uniform(element: _Element, body: bytes, start: int) -> int | None:
    """Read in one go if every row's lists are as long as the first row's. Returns the end."""
    fields: list[tuple] = []
    for name, dtype, length_type, _ in element.properties:
        if length_type is None:
            fields.append((name, dtype))
        else:
            length = int(np.frombuffer(body, length_type, 1, start + np.dtype(fields).itemsize)[0])
            fields += [(f"{name} length", length_type), (name, dtype, (length,))]
    row = np.dtype(fields)
    lists = [name for name, _, length_type, _ in element.properties if length_type is not None]
    end = start + row.itemsize * element.count
    if end > len(body):
        if lists:
            return None
        raise ValueError("it is shorter than its header says")
    rows = np.frombuffer(body, row, element.count, start)
    if any((rows[f"{name} length"] != rows[name].shape[1]).any() for name in lists):
        return None
    element.values = {name: rows[name].ravel() for name, *_ in element.properties}
    element.lengths = {name: rows[f"{name} length"].astype(np.int32) for name in lists}
    return end


def _read_varying(element: _Element, body: bytes, offset: int) -> int:
    steps = [
        (dtype.itemsize, None if length is None else struct.Struct(length.str[0].replace("|", "=") + length.char))
        for _, dtype, length, _ in element.properties
    ]
    spans = np.empty((element.count, len(steps), 2), np.int64)
    for row in spans:
        for column, (size, length_reader) in enumerate(steps):
            length = 1
            if length_reader:
                length = int(length_reader.unpack_from(body, offset)[0])
                offset += length_reader.size
            row[column] = offset, length
            offset += length * size
            if length < 0 or offset > len(body):
                raise ValueError("it is shorter than its header says")
    for (name, dtype, length_type, _), (starts, lengths) in zip(
        element.properties, spans.transpose(1, 2, 0), strict=True
    ):
        within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        at_any_byte = np.ndarray((len(body) - dtype.itemsize + 1,), dtype, body, strides=(1,))
        element.values[name] = at_any_byte[np.repeat(starts, lengths) + within * dtype.itemsize]
        if length_type is not None:
            element.lengths[name] = lengths
    return offset
