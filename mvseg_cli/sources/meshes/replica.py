"""Replica: <scene>/habitat/{mesh_semantic.ply, info_semantic.json, mesh_semantic.navmesh}."""

from pathlib import Path

import numpy as np
from typing_extensions import TypedDict

from mvseg_cli.labels.layers import INSTANCE, SEMANTIC
from mvseg_cli.labels.spaces import ID_COUNT, LabelSpace, known_space, name_key
from mvseg_cli.rendering.habitat import HabitatScene
from mvseg_cli.sources.meshes import ply
from mvseg_cli.sources.meshes.beside import Textures
from mvseg_cli.sources.meshes.loaded import MeshScene
from mvseg_cli.support.console import some_of
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import find
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_json

LAYOUT = "<scene>/habitat/mesh_semantic.ply"
HOW_TO_GET = "Download it with the script at https://github.com/facebookresearch/Replica-Dataset"


class _Class(TypedDict):
    id: int
    name: str


class _Info(TypedDict):
    id_to_label: list[int]
    classes: list[_Class]


def mesh_in(folder: Path) -> Path | None:
    return find(find(folder, "habitat"), "mesh_semantic.ply")


def load(path: Path, textures: Textures = "all") -> MeshScene:
    info_path = find(path.parent, "info_semantic.json") or path.with_name("info_semantic.json")
    with reading(info_path, "Replica's class list"):
        info = shaped(_Info, read_json(info_path))
        class_of_instance = np.zeros(ID_COUNT, np.uint16)
        class_of_instance[: len(info["id_to_label"])] = [max(0, label) for label in info["id_to_label"]]
        space = _label_space({entry["id"]: entry["name"] for entry in info["classes"]})
    if unknown := sorted(set(class_of_instance.tolist()) - {0, *space.classes}):
        raise MvsegError(
            f"{info_path} uses the class ids {some_of(unknown)}, which have no name. Add them to `classes`."
        )
    loaded = ply.load(path, textures)
    mesh = loaded.mesh.one_sided()
    if INSTANCE not in mesh.labels:
        raise MvsegError(f"{path} has no object_id on its faces. Use the mesh_semantic.ply that Replica ships.")
    mesh.labels[SEMANTIC], mesh.spaces[SEMANTIC] = class_of_instance[mesh.labels[INSTANCE]], space
    navmesh = find(path.parent, "mesh_semantic.navmesh")
    habitat = HabitatScene(path, None, class_of_instance)
    return MeshScene(mesh, "z", navmesh, habitat=habitat, files=[info_path], redrawn=loaded.redrawn)


def _label_space(classes: dict[int, str]) -> LabelSpace:
    """Replica's own list, unless this is another data set in its layout."""
    replica = known_space("replica")
    agreeing = sum(name_key(replica.classes.get(i, "")) == name_key(name) for i, name in classes.items())
    if agreeing >= 0.9 * len(classes):
        return LabelSpace(name="replica", classes=classes | replica.classes)
    return LabelSpace(classes={i: name for i, name in classes.items() if i > 0})
