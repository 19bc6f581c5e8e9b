"""glTF 2.0 scenes. Nothing that changes the picture is dropped silently: it is drawn, or the file is refused."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from mvseg_cli.geometry.camera import transform
from mvseg_cli.labels.names import class_name
from mvseg_cli.rendering.mesh import Material, Part, Texture, Wrap
from mvseg_cli.sources.meshes import loaded
from mvseg_cli.sources.meshes.gltf_file import BasisTextures, GltfFile
from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError, reading

_TRIANGLES, _STRIP, _FAN = 4, 5, 6
_NEAREST = 9728
_WRAPS: dict[int, Wrap] = {10497: "repeat", 33071: "clamp", 33648: "mirror"}
_BASIS = {"KHR_texture_basisu", "GOOGLE_texture_basis"}
_UNDERSTOOD = (
    "KHR_materials_",
    "KHR_lights_",
    "KHR_mesh_quantization",
    "KHR_texture_transform",
    "EXT_texture_webp",
    "EXT_mesh_gpu_instancing",
    *_BASIS,
)

Json = dict[str, Any]


def load(path: Path, textures: bool = True) -> loaded.MeshScene:
    with reading(path, "glTF"), np.errstate(invalid="ignore", over="ignore"):
        file = GltfFile(path)
        for extension in file.json.get("extensionsRequired", []):
            if not extension.startswith(_UNDERSTOOD):
                raise MvsegError(
                    f"{path} needs the glTF extension {extension}, which mvseg cannot read. "
                    "Export it again without compression, for instance through Blender."
                )
        placed = list(_placed_meshes(file))
        _require_size(file, placed)
        materials = _Materials(file, textures)
        parts, objects = [], []
        for mesh_index, worlds_from_mesh, owner in placed:
            for primitive in file.item("meshes", mesh_index)["primitives"]:
                part = _read_primitive(file, primitive, materials)
                for copy, world_from_mesh in enumerate(worlds_from_mesh if part else []):
                    assert part
                    triangles = part.triangles[:, ::-1] if np.linalg.det(world_from_mesh) < 0 else part.triangles
                    vertices = transform(world_from_mesh, part.vertices)
                    parts.append(Part(vertices, triangles, part.material, part.colors, part.uv, dict(part.labels)))
                    objects.append(((owner[0], copy), owner[1]))
        mesh = loaded.join_named(parts, objects, materials.materials, materials.names, path)
        mesh.baked = all(materials.unlit) or loaded.looks_scanned(parts, materials.materials)
        return loaded.MeshScene(mesh, files=file.files)


def _placed_meshes(file: GltfFile) -> Iterator[tuple[int, np.ndarray, tuple[int, str]]]:
    """Each use of a mesh: its index, its transforms, and the index and name of the node that is its object."""
    nodes = file.json.get("nodes", [])
    if file.json.get("scenes"):
        roots = file.item("scenes", file.json.get("scene", 0)).get("nodes", [])
    else:
        roots = sorted(set(range(len(nodes))) - {child for node in nodes for child in node.get("children", [])})
    pending = [(index, np.eye(4), (-1, "")) for index in reversed(roots)]
    visited = set()
    while pending:
        index, world_from_parent, owner = pending.pop()
        if index in visited:
            raise ValueError(f"node {index} has two parents")
        visited.add(index)
        node = file.item("nodes", index)
        name = node.get("name") or ""
        # `sofa_012.3` and `Mesh_7` are pieces of a parent `sofa_012`, while `cushion_001` is an object of its own.
        is_piece = not class_name(name) or name.startswith(tuple(owner[1] + mark for mark in "._-"))
        if not (class_name(owner[1]) and is_piece):
            owner = index, name
        local = np.array(node["matrix"], float).reshape(4, 4).T if "matrix" in node else _from_trs(node)[0]
        world_from_node = world_from_parent @ local
        if "mesh" in node:
            instancing = node.get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes", {})
            for accessor in instancing.values():
                count = file.item("accessors", accessor)["count"]
                limits.require_at_most(count, limits.LABEL_ID, "objects", file.path, "Merge some.")
            copies = _from_trs({key.lower(): file.accessor(accessor) for key, accessor in instancing.items()})
            named = owner if class_name(owner[1]) else (index, file.item("meshes", node["mesh"]).get("name") or "")
            yield node["mesh"], world_from_node @ copies, named
        pending += [(child, world_from_node, owner) for child in reversed(node.get("children", []))]


def _from_trs(fields: Json) -> np.ndarray:
    """Transforms (copies, 4, 4) from one translation, rotation and scale, or from rows of them."""
    linear = Rotation.from_quat(np.array(fields.get("rotation", [0, 0, 0, 1]), float, ndmin=2)).as_matrix()
    linear = linear * np.reshape(fields.get("scale", [1, 1, 1]), (-1, 1, 3))
    translation = np.reshape(fields.get("translation", [0, 0, 0]), (-1, 3))
    matrices = np.tile(np.eye(4), (max(len(linear), len(translation)), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = linear, translation
    return matrices


def _require_size(file: GltfFile, placed: list[tuple[int, np.ndarray, tuple[int, str]]]) -> None:
    vertices = triangles = 0
    for mesh_index, copies, _ in placed:
        for primitive in file.item("meshes", mesh_index)["primitives"]:
            if (position := primitive["attributes"].get("POSITION")) is not None:
                vertices += len(copies) * file.item("accessors", position)["count"]
                corners = file.item("accessors", primitive.get("indices", position))["count"]
                triangles += len(copies) * (
                    corners // 3 if primitive.get("mode", _TRIANGLES) == _TRIANGLES else corners
                )
        loaded.require_counts(vertices, triangles, file.path)


def _read_primitive(file: GltfFile, primitive: Json, materials: "_Materials") -> Part | None:
    attributes, mode = primitive["attributes"], primitive.get("mode", _TRIANGLES)
    if mode not in (_TRIANGLES, _STRIP, _FAN) or "POSITION" not in attributes:
        return None
    vertices = file.accessor(attributes["POSITION"])
    indices = (
        file.accessor(primitive["indices"]).ravel().astype(np.int64)
        if "indices" in primitive
        else np.arange(len(vertices))
    )
    if len(indices) < 3:
        return None
    if mode == _TRIANGLES:
        triangles = indices.reshape(-1, 3)
    else:
        i = np.arange(len(indices) - 2)
        triangles = indices[np.stack([i, i + 1 + i % 2, i + 2 - i % 2] if mode == _STRIP else [0 * i, i + 1, i + 2], 1)]
    loaded.check_geometry(vertices, triangles, file.path)

    def attribute(name: str) -> np.ndarray:
        values = file.accessor(attributes[name])
        if len(values) != len(vertices):
            raise ValueError(f"{name} and POSITION differ in length")
        return values

    material, texture_use = materials.get(primitive.get("material"))
    part = Part(vertices, triangles, material)
    if "COLOR_0" in attributes:
        part.colors = loaded.color_bytes(attribute("COLOR_0")[:, [0, 1, 2]])
    if texture_use:
        change = texture_use.get("extensions", {}).get("KHR_texture_transform", {})
        uv = attribute(f"TEXCOORD_{change.get('texCoord', texture_use.get('texCoord', 0))}") * change.get(
            "scale", [1, 1]
        )
        cos, sin = np.cos(change.get("rotation", 0)), np.sin(change.get("rotation", 0))
        part.uv = (uv @ np.array([[cos, -sin], [sin, cos]]) + change.get("offset", 0)).astype(np.float32)
    custom = {name[1:].lower(): attribute(name) for name in attributes if name.startswith("_")}
    for layer, labels in loaded.label_properties(custom, file.path).items():
        part.labels[layer] = loaded.labels_of_triangles(labels, triangles)
    return part


class _Materials:
    """The materials in use, each read once. Materials share the textures that they have in common."""

    def __init__(self, file: GltfFile, with_textures: bool) -> None:
        self._file, self._with_textures = file, with_textures
        self._known: dict[int | None, tuple[int, Json | None]] = {}
        self._textures: dict[tuple[int, int | None], Texture] = {}
        self.materials: list[Material] = []
        self.names: list[str] = []
        self.unlit: list[bool] = []

    def get(self, index: int | None) -> tuple[int, Json | None]:
        """The material's index in `materials`, and how it uses its texture."""
        if index not in self._known:
            self._known[index] = (
                len(self.materials),
                self._add({} if index is None else self._file.item("materials", index)),
            )
        return self._known[index]

    def _add(self, material: Json) -> Json | None:
        extensions, base = material.get("extensions", {}), material.get("pbrMetallicRoughness", {})
        factor, use = base.get("baseColorFactor", [1] * 4), base.get("baseColorTexture")
        if glossy := extensions.get("KHR_materials_pbrSpecularGlossiness"):
            factor, use = glossy.get("diffuseFactor", [1] * 4), glossy.get("diffuseTexture")
        # Some scanners store their photographs as light that a black surface emits.
        emits = not any(factor[:3]) and any(material.get("emissiveFactor", []))
        if emits:
            factor, use = [*material["emissiveFactor"], factor[3]], material.get("emissiveTexture")
        use = use if self._with_textures else None
        # Factors are linear light, while images and textures are sRGB.
        (red, green, blue), alpha = (max(0.0, float(value)) ** (1 / 2.2) for value in factor[:3]), float(factor[3])
        cutoff = material.get("alphaCutoff", 0.5) / max(alpha, 1e-6) if material.get("alphaMode") == "MASK" else 0.0
        texture = self._texture(use["index"]) if use else None
        self.materials.append(Material((red, green, blue), texture, cutoff, bool(material.get("doubleSided"))))
        self.names.append(material.get("name") or "")
        self.unlit.append(emits or "KHR_materials_unlit" in extensions)
        return use

    def _texture(self, index: int) -> Texture:
        texture = self._file.item("textures", index)
        extensions = texture.get("extensions", {})
        if "source" not in texture and _BASIS & set(extensions):
            raise BasisTextures(self._file.path)
        key = extensions.get("EXT_texture_webp", texture)["source"], texture.get("sampler")
        if key not in self._textures:
            sampler = {} if key[1] is None else self._file.item("samplers", key[1])
            wrap = _WRAPS[sampler.get("wrapS", 10497)], _WRAPS[sampler.get("wrapT", 10497)]
            filtered = not sampler.get("magFilter") == sampler.get("minFilter", _NEAREST) == _NEAREST
            self._textures[key] = Texture(self._file.image(key[0]), wrap, filtered)
        return self._textures[key]
