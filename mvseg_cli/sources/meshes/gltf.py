"""glTF 2.0 scenes. Nothing that changes the picture is dropped silently: it is drawn, or the file is refused."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mvseg_cli.geometry.camera import transform
from mvseg_cli.rendering.mesh import Material, Part, Texture, Wrap
from mvseg_cli.sources.meshes import loaded
from mvseg_cli.sources.meshes.beside import Textures
from mvseg_cli.sources.meshes.gltf_file import BasisTextures, GltfFile
from mvseg_cli.sources.meshes.gltf_nodes import Json, Placed, placed_meshes, posed_attribute
from mvseg_cli.support.errors import MvsegError, reading

_TRIANGLES, _STRIP, _FAN = 4, 5, 6
_NEAREST = 9728
_WRAPS: dict[int, Wrap] = {10497: "repeat", 33071: "clamp", 33648: "mirror"}
_BASIS = {"KHR_texture_basisu", "GOOGLE_texture_basis"}
_UNDERSTOOD = (
    "KHR_materials_",
    "KHR_lights_",
    "KHR_mesh_quantization",
    "KHR_node_visibility",
    "KHR_texture_transform",
    "EXT_texture_webp",
    "EXT_mesh_gpu_instancing",
    *_BASIS,
)


def _for_display(linear: Any) -> Any:
    """Factors and vertex colours are linear light, while images and textures are sRGB."""
    return np.maximum(linear, 0.0) ** (1 / 2.2)


def load(
    path: Path, textures: Textures = "all", encode: Callable[[np.ndarray], np.ndarray] = _for_display
) -> loaded.MeshScene:
    """`encode` takes vertex colours from linear light to an image's values, both from 0 to 1."""
    with reading(path, "glTF"), np.errstate(invalid="ignore", over="ignore"):
        file = GltfFile(path, textures)
        for extension in file.json.get("extensionsRequired", []):
            if not extension.startswith(_UNDERSTOOD):
                raise MvsegError(
                    f"{path} needs the glTF extension {extension}, which mvseg cannot read. "
                    "Export it again without compression, for instance through Blender."
                )
        placed = list(placed_meshes(file))
        shown = [own for own in placed if own.visible]
        _require_size(file, shown)
        materials = _Materials(file)
        parts, objects = [], []
        for own in shown:
            for primitive in own.mesh["primitives"]:
                part = _read_primitive(file, primitive, own, materials, encode)
                for copy, world_from_mesh in enumerate(own.worlds_from_mesh if part else []):
                    assert part
                    triangles = part.triangles[:, ::-1] if np.linalg.det(world_from_mesh) < 0 else part.triangles
                    vertices = transform(world_from_mesh, part.vertices)
                    parts.append(Part(vertices, triangles, part.material, part.colors, part.uv, dict(part.labels)))
                    objects.append(((own.owner[0], copy), own.owner[1]))
        mesh = loaded.join_named(parts, objects, materials.materials, materials.names, path)
        mesh.baked = all(materials.unlit) or loaded.looks_scanned(parts, materials.materials)
        is_posed = any(any(own.morph_weights) or own.joints is not None or not own.visible for own in placed)
        return loaded.MeshScene(mesh, files=file.beside.files, redrawn=is_posed or mesh.colors is not None)


def _require_size(file: GltfFile, placed: list[Placed]) -> None:
    vertices = triangles = 0
    for own in placed:
        copies = own.worlds_from_mesh
        for primitive in own.mesh["primitives"]:
            if (position := primitive["attributes"].get("POSITION")) is not None:
                vertices += len(copies) * file.item("accessors", position)["count"]
                corners = file.item("accessors", primitive.get("indices", position))["count"]
                triangles += len(copies) * (
                    corners // 3 if primitive.get("mode", _TRIANGLES) == _TRIANGLES else corners
                )
        loaded.require_counts(vertices, triangles, file.path)


def _read_primitive(
    file: GltfFile, primitive: Json, placed: Placed, materials: "_Materials", encode: Callable[[np.ndarray], np.ndarray]
) -> Part | None:
    attributes, mode = primitive["attributes"], primitive.get("mode", _TRIANGLES)
    if mode not in (_TRIANGLES, _STRIP, _FAN) or "POSITION" not in attributes:
        return None
    attribute = partial(posed_attribute, file, primitive, placed)
    vertices = attribute("POSITION")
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

    material, texture_use = materials.get(primitive.get("material"))
    part = Part(vertices, triangles, material)
    if "COLOR_0" in attributes:
        linear = attribute("COLOR_0")[:, [0, 1, 2]]
        linear = linear if linear.dtype.kind == "f" else linear / np.iinfo(linear.dtype).max
        part.colors = loaded.color_bytes(encode(linear.clip(0, 1)))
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

    def __init__(self, file: GltfFile) -> None:
        self._file = file
        self._known: dict[int | None, tuple[int, Json | None]] = {}
        self._textures: dict[tuple[int, int | None], Texture | None] = {}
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
        (red, green, blue), alpha = _for_display(factor[:3]).tolist(), float(factor[3])
        cutoff = material.get("alphaCutoff", 0.5) / max(alpha, 1e-6) if material.get("alphaMode") == "MASK" else 0.0
        texture = self._texture(use["index"]) if use and self._file.beside.textures != "none" else None
        self.materials.append(Material((red, green, blue), texture, cutoff, bool(material.get("doubleSided"))))
        self.names.append(material.get("name") or "")
        self.unlit.append(emits or "KHR_materials_unlit" in extensions)
        return use if texture else None

    def _texture(self, index: int) -> Texture | None:
        texture = self._file.item("textures", index)
        extensions = texture.get("extensions", {})
        if "source" not in texture and _BASIS & set(extensions):
            raise BasisTextures(self._file.path)
        key = extensions.get("EXT_texture_webp", texture)["source"], texture.get("sampler")
        if key not in self._textures:
            sampler = {} if key[1] is None else self._file.item("samplers", key[1])
            wrap = _WRAPS[sampler.get("wrapS", 10497)], _WRAPS[sampler.get("wrapT", 10497)]
            filtered = not sampler.get("magFilter") == sampler.get("minFilter", _NEAREST) == _NEAREST
            pixels = self._file.image(key[0])
            self._textures[key] = None if pixels is None else Texture(pixels, wrap, filtered)
        return self._textures[key]
