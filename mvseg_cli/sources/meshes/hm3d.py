"""HM3D: <NNNNN>-<ID>/<ID>.{basis.glb, glb, basis.navmesh, semantic.glb, semantic.txt}."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from mvseg_cli.labels.layers import SEMANTIC
from mvseg_cli.labels.spaces import ID_COUNT, LabelSpace
from mvseg_cli.rendering.habitat import HabitatScene
from mvseg_cli.rendering.mesh import Material, Mesh, Texture
from mvseg_cli.sources.meshes import gltf
from mvseg_cli.sources.meshes.beside import Textures
from mvseg_cli.sources.meshes.loaded import LabelMesh, MeshScene, labels_of_triangles
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import files_in, find
from mvseg_cli.support.text import read_text

LAYOUT = "<split>/<NNNNN>-<ID>/<ID>.basis.glb"
HOW_TO_GET = "Request it at https://aihabitat.org/datasets/hm3d/"
_ROW = re.compile(r'\s*(\d{1,5})\s*[,;\t]\s*"?#?([0-9a-fA-F]{6})"?\s*[,;\t](.*?)([,;\t]\s*-?\d+)?[\s,;]*')


def mesh_in(folder: Path) -> Path | None:
    """The plain mesh if there is one, as its textures can be decoded."""
    if match := re.fullmatch(r"\d{5}-(\w+)", folder.name):
        return find(folder, f"{match[1]}.glb", f"{match[1]}.basis.glb")
    basis = [path for path in files_in(folder, {".glb"}) if path.name.lower().endswith(".basis.glb")]
    return find(folder, f"{_scene_id(basis[0])}.glb", basis[0].name) if len(basis) == 1 else None


def load(path: Path, textures: Textures = "all") -> MeshScene:
    def beside(*endings: str) -> Path | None:
        return find(path.parent, *(_scene_id(path) + ending for ending in endings))

    mesh = replace(gltf.load(path, textures).mesh.one_sided(), labels={}, spaces={}, baked=True)
    habitat = HabitatScene(beside(".basis.glb") or path)
    scene = MeshScene(mesh, "z", beside(".basis.navmesh", ".navmesh"), habitat=habitat)
    label_path, table_path = beside(".semantic.glb"), beside(".semantic.txt")
    if label_path is None and table_path is None:
        return scene
    if label_path is None or table_path is None:
        raise MvsegError(f"{path.parent} has only one of its .semantic.glb and .semantic.txt. Download the other.")
    instances, colors, names = _read_table(table_path)
    mesh.spaces[SEMANTIC] = space = LabelSpace.of_mesh(names)
    class_of_instance = np.zeros(ID_COUNT, np.uint16)
    class_of_instance[instances] = space.ids_of(names)
    instance_of_color = np.zeros(1 << 24, np.uint16)
    instance_of_color[colors] = instances
    painted = gltf.load(label_path, encode=_srgb)
    scene.label_mesh = LabelMesh(_painted_with_ids(painted.mesh, instance_of_color), class_of_instance)
    scene.redrawn = painted.redrawn
    scene.habitat = replace(habitat, dataset_config=_dataset_config(path), class_of_instance=class_of_instance)
    scene.files = [label_path, table_path]
    return scene


def _srgb(linear: np.ndarray) -> np.ndarray:
    """The exact curve, by which habitat-sim matches vertex colours to the table."""
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def _scene_id(path: Path) -> str:
    return path.name.partition(".")[0]


def _dataset_config(path: Path) -> Path | None:
    """The nearest one above the scene that names the labels' mesh. With any other, habitat-sim gives wrong labels."""
    configs = [c for folder in path.parents[:3] for c in sorted(folder.glob("[!.]*.scene_dataset_config.json"))]
    return next((config for config in configs if re.search(r'"semantic_asset"\s*:\s*"[^"]', read_text(config))), None)


def _read_table(path: Path) -> tuple[list[int], list[int], list[str]]:
    instances, colors, names = [], [], []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if (match := _ROW.fullmatch(line[:1000])) and int(match[1]) < ID_COUNT:
            instances.append(int(match[1]))
            colors.append(int.from_bytes(bytes.fromhex(match[2]), "little"))
            names.append(" ".join(match[3].replace('"', "").split()))
        elif line.strip()[:1].isdigit():
            raise MvsegError(f'{path}, line {number} is not id,RRGGBB,"name",region. Correct it.')
    if not instances:
        raise MvsegError(f"{path} lists no objects. Download it again.")
    return instances, colors, names


def _painted_with_ids(mesh: Mesh, instance_of_color: np.ndarray) -> Mesh:
    """Colours are matched exactly, and texels are never blended."""

    def instances(colors: np.ndarray) -> np.ndarray:
        return instance_of_color[
            colors[..., 0] | colors[..., 1].astype(np.uint32) << 8 | colors[..., 2].astype(np.uint32) << 16
        ]

    def as_color(ids: np.ndarray) -> np.ndarray:
        return ids.astype("<u4")[..., None].view(np.uint8)

    if mesh.uv is None:
        # The first release of the annotations coloured vertices, not texels.
        ids = np.zeros(len(mesh.vertices), np.uint16) if mesh.colors is None else instances(mesh.colors)
        corner_colors = np.repeat(as_color(labels_of_triangles(ids, mesh.triangles))[:, :3], 3, 0)
        triangles = np.arange(len(corner_colors)).reshape(-1, 3)
        return Mesh(mesh.vertices[mesh.triangles.ravel()], triangles, colors=corner_colors).one_sided()
    painted = {
        texture: Material(texture=Texture(as_color(instances(texture.pixels)), texture.wrap, filtered=False))
        for texture in {material.texture for material in mesh.materials}
        if texture
    }
    materials = [painted[material.texture] if material.texture else Material((0, 0, 0)) for material in mesh.materials]
    return Mesh(mesh.vertices, mesh.triangles, materials, mesh.material_of, uv=mesh.uv).one_sided()
