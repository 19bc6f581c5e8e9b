"""What a mesh format yields, and the pieces that the readers share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mvseg_cli.labels.layers import INSTANCE, MATERIAL, SEMANTIC
from mvseg_cli.labels.names import class_name
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.rendering.habitat import HabitatScene
from mvseg_cli.rendering.mesh import Material, Mesh, Part, join_parts
from mvseg_cli.support import images, limits
from mvseg_cli.support.errors import MvsegError

_LABEL_PROPERTIES = {
    INSTANCE: ("object_id", "objectid", "instance_id", "instance"),
    SEMANTIC: ("label", "class_id", "class", "semantic_id", "semantic", "category_id", "scalar_label"),
}


@dataclass
class LabelMesh:
    """A second mesh whose rendered colour, as red + 256 * green, is the instance id."""

    mesh: Mesh
    class_of_instance: np.ndarray


@dataclass
class MeshScene:
    mesh: Mesh
    # The file's up axis, or None if its format does not say.
    up: str | None = "y"
    navmesh: Path | None = None
    label_mesh: LabelMesh | None = None
    habitat: HabitatScene | None = None
    # Textures and other files read beside the main one.
    files: list[Path] = field(default_factory=list)
    # Whether it has concave faces, or a glTF's vertex colours, poses or hidden nodes. Format 1 drew those wrongly.
    redrawn: bool = False


def require_counts(vertices: float, triangles: float, origin: Path) -> None:
    limits.require_at_most(vertices, limits.VERTICES, "vertices", origin, "Simplify the mesh.")
    limits.require_at_most(triangles, limits.TRIANGLES, "triangles", origin, "Simplify the mesh.")


def check_geometry(vertices: np.ndarray, triangles: np.ndarray, origin: Path) -> None:
    if not len(triangles):
        raise MvsegError(f"{origin} has no faces. mvseg needs a surface mesh; mesh a point cloud first.")
    if triangles.min() < 0 or triangles.max() >= len(vertices):
        raise MvsegError(f"{origin} has faces that refer to vertices it lacks. Export it again.")
    if not (np.abs(vertices) < 1e12).all():
        raise MvsegError(f"{origin} has vertices that are NaN or infinite. Remove them and export it again.")


def read_texture(source: Path | bytes, origin: object) -> np.ndarray:
    name = source if isinstance(source, Path) else f"A texture in {origin}"
    image = images.decode(source, name, limits.TEXTURE_PIXELS)
    return np.asarray((images.to_rgb(image) if image.mode.startswith("I") else image).convert("RGBA"))


def color_bytes(values: np.ndarray) -> np.ndarray:
    """Vertex colours as uint8, from bytes or from floats that reach 1."""
    values = np.nan_to_num(values)
    if values.dtype.kind == "f" and values.max(initial=0) <= 1.001:
        values = values * 255 + 0.5
    return values.clip(0, 255).astype(np.uint8)


def label_properties(properties: Mapping[str, np.ndarray], origin: Path) -> dict[str, np.ndarray]:
    """The properties that hold labels, by layer. Negative ids are unlabelled."""
    found = {}
    for layer, names in _LABEL_PROPERTIES.items():
        if name := next((name for name in names if name in properties), None):
            found[layer] = images.as_label_ids(np.maximum(properties[name].ravel(), 0), f"{origin} ({name})")
    return found


def labels_of_triangles(vertex_labels: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """The label that two corners share, or else the first corner's."""
    a, b, c = vertex_labels[triangles].T
    return np.where(b == c, b, a)


def name_by_number(mesh: Mesh) -> None:
    if SEMANTIC in mesh.labels:
        mesh.spaces[SEMANTIC] = LabelSpace(
            classes={i: f"class {i}" for i in np.unique(mesh.labels[SEMANTIC]).tolist() if i}
        )


def join_named(
    parts: Sequence[Part],
    objects: Sequence[tuple[object, str]],
    materials: list[Material],
    material_names: Sequence[str],
    origin: Path,
) -> Mesh:
    """Join parts, labelling them by the names of their materials and their objects, given as (key, name) per part.

    Labels that the parts carry already take precedence.
    """
    if not parts:
        raise MvsegError(f"{origin} has no faces. mvseg needs a surface mesh; mesh a point cloud first.")
    numbered = {layer for part in parts for layer in part.labels}
    instance_of = {key: number for number, key in enumerate(dict.fromkeys(key for key, _ in objects), 1)}
    limits.require_at_most(len(instance_of), limits.LABEL_ID, "objects", origin, "Merge some.")
    names = {
        SEMANTIC: [class_name(name) for _, name in objects],
        MATERIAL: [class_name(material_names[part.material]) for part in parts],
    }
    spaces = {layer: LabelSpace.of_mesh(names[layer]) for layer in names if layer not in numbered}
    spaces = {layer: space for layer, space in spaces.items() if space.classes}
    ids = {layer: space.ids_of(names[layer]).tolist() for layer, space in spaces.items()}
    if INSTANCE not in numbered:
        ids[INSTANCE] = [instance_of[key] for key, _ in objects]
    for index, part in enumerate(parts):
        part.labels |= {layer: values[index] for layer, values in ids.items()}
    mesh = join_parts(parts, materials)
    name_by_number(mesh)
    mesh.spaces |= spaces
    check_geometry(mesh.vertices, mesh.triangles, origin)
    return mesh


def looks_scanned(parts: Sequence[Part], materials: Sequence[Material]) -> bool:
    """A scan has photographed colour everywhere, and its textures are atlases that never repeat."""

    def photographed(part: Part) -> bool:
        if materials[part.material].texture is None or part.uv is None:
            # Modelling programs often export plain white vertex colours.
            return part.colors is not None and bool(part.colors.min() < 255)
        return bool(np.abs(part.uv - 0.5).max() < 0.51)

    return all(map(photographed, parts))
