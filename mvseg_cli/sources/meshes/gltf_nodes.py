"""Where a glTF scene's tree of nodes puts its meshes, and how it poses them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from mvseg_cli.labels.names import class_name
from mvseg_cli.sources.meshes.gltf_file import GltfFile
from mvseg_cli.support import limits

Json = dict[str, Any]


@dataclass(frozen=True)
class Placed:
    """One use of a mesh."""

    mesh: Json
    worlds_from_mesh: np.ndarray
    # The index and the name of the node that is its object.
    owner: tuple[int, str]
    morph_weights: list[float]
    # Of a skinned mesh, what each joint does to its vertices.
    joints: np.ndarray | None
    visible: bool


@dataclass(frozen=True)
class _Reached:
    world_from_node: np.ndarray
    owner: tuple[int, str]
    visible: bool


def placed_meshes(file: GltfFile) -> Iterator[Placed]:
    reached = _walk(file)
    for index, own in reached.items():
        node = file.item("nodes", index)
        if "mesh" not in node:
            continue
        mesh = file.item("meshes", node["mesh"])
        instancing = node.get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes", {})
        for accessor in instancing.values():
            count = file.item("accessors", accessor)["count"]
            limits.require_at_most(count, limits.LABEL_ID, "objects", file.path, "Merge some.")
        copies = _from_trs({key.lower(): file.accessor(accessor) for key, accessor in instancing.items()})
        owner = own.owner if class_name(own.owner[1]) else (index, mesh.get("name") or "")
        joints = _joints(file, file.item("skins", node["skin"]), reached) if "skin" in node else None
        # Its joints alone place a skinned mesh.
        worlds = own.world_from_node @ copies if joints is None else copies
        yield Placed(mesh, worlds, owner, node.get("weights", mesh.get("weights", [])), joints, own.visible)


def _walk(file: GltfFile) -> dict[int, _Reached]:
    nodes = file.json.get("nodes", [])
    if file.json.get("scenes"):
        roots = file.item("scenes", file.json.get("scene", 0)).get("nodes", [])
    else:
        roots = sorted(set(range(len(nodes))) - {child for node in nodes for child in node.get("children", [])})
    pending = [(index, _Reached(np.eye(4), (-1, ""), True)) for index in reversed(roots)]
    reached: dict[int, _Reached] = {}
    while pending:
        index, parent = pending.pop()
        if index in reached:
            raise ValueError(f"node {index} has two parents")
        node, owner = file.item("nodes", index), parent.owner
        name = node.get("name") or ""
        # `sofa_012.3` and `Mesh_7` are pieces of a parent `sofa_012`, while `cushion_001` is an object of its own.
        is_piece = not class_name(name) or name.startswith(tuple(owner[1] + mark for mark in "._-"))
        if not (class_name(owner[1]) and is_piece):
            owner = index, name
        local = np.array(node["matrix"], float).reshape(4, 4).T if "matrix" in node else _from_trs(node)[0]
        visible = node.get("extensions", {}).get("KHR_node_visibility", {}).get("visible", True)
        reached[index] = _Reached(parent.world_from_node @ local, owner, parent.visible and visible)
        pending += [(child, reached[index]) for child in reversed(node.get("children", []))]
    return reached


def _joints(file: GltfFile, skin: Json, reached: dict[int, _Reached]) -> np.ndarray:
    if not skin["joints"] or not reached.keys() >= set(skin["joints"]):
        raise ValueError("a skin's joints are not in the scene")
    worlds = np.array([reached[joint].world_from_node for joint in skin["joints"]])
    if "inverseBindMatrices" not in skin:
        return worlds
    return worlds @ file.accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4).mT[: len(worlds)]


def _from_trs(fields: Json) -> np.ndarray:
    """Transforms (copies, 4, 4) from one translation, rotation and scale, or from rows of them."""
    linear = Rotation.from_quat(np.array(fields.get("rotation", [0, 0, 0, 1]), float, ndmin=2)).as_matrix()
    linear = linear * np.reshape(fields.get("scale", [1, 1, 1]), (-1, 1, 3))
    translation = np.reshape(fields.get("translation", [0, 0, 0]), (-1, 3))
    matrices = np.tile(np.eye(4), (max(len(linear), len(translation)), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = linear, translation
    return matrices


def posed_attribute(file: GltfFile, primitive: Json, placed: Placed, name: str) -> np.ndarray:
    """An attribute's values, after the morph targets and the skin."""
    attributes = primitive["attributes"]
    values = file.accessor(attributes[name])
    if len(values) != file.item("accessors", attributes["POSITION"])["count"]:
        raise ValueError(f"{name} and POSITION differ in length")
    for weight, target in zip(placed.morph_weights, primitive.get("targets", []), strict=False):
        if weight and name in target:
            values = values + weight * file.accessor(target[name])
    if name != "POSITION" or placed.joints is None:
        return values
    points, moved = np.column_stack([values, np.ones(len(values))]), np.zeros((len(values), 3))
    for number in range(max(1, sum(key.startswith("JOINTS_") for key in attributes))):
        joints, weights = (file.accessor(attributes[f"{kind}_{number}"]) for kind in ("JOINTS", "WEIGHTS"))
        for joint, weight in zip(joints.T.astype(int), weights.T, strict=True):
            moved += weight[:, None] * np.einsum("vij,vj->vi", placed.joints[joint, :3], points)
    return moved
