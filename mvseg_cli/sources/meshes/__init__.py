"""Mesh formats. A new one is a module with `load`, and a line in `FILE_FORMATS` or `DATA_SETS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from mvseg_cli.sources.meshes import gltf, hm3d, obj, ply, replica
from mvseg_cli.sources.meshes.beside import Textures
from mvseg_cli.sources.meshes.loaded import MeshScene
from mvseg_cli.support.console import some_of
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import files_in, search_folders

FILE_FORMATS: dict[str, Callable[[Path, Textures], MeshScene]] = {
    ".glb": gltf.load,
    ".gltf": gltf.load,
    ".obj": obj.load,
    ".ply": ply.load,
}
DATA_SETS: dict[str, ModuleType] = {"replica": replica, "hm3d": hm3d}
_SEARCH_DEPTH = 5


@dataclass(frozen=True)
class MeshSource:
    name: str
    path: Path
    data_set: str | None = None

    def load(self, textures: Textures = "all") -> MeshScene:
        load = DATA_SETS[self.data_set].load if self.data_set else FILE_FORMATS[self.path.suffix.lower()]
        return load(self.path, textures)


def data_set_scenes(data_set: str, root: Path) -> list[MeshSource]:
    mesh_in = DATA_SETS[data_set].mesh_in
    # HM3D's minival repeats scenes of its val.
    folders = {
        folder.name: folder for folder in reversed(search_folders(root, lambda f: bool(mesh_in(f)), _SEARCH_DEPTH))
    }
    return [MeshSource(name, mesh_in(folder), data_set) for name, folder in sorted(folders.items())]


def under_data_root(data_set: str, only: str, root: Path) -> list[MeshSource]:
    scenes = data_set_scenes(data_set, root)
    if not scenes:
        module = DATA_SETS[data_set]
        raise MvsegError(
            f"No {data_set} scene under {root} (looked for {module.LAYOUT}). {module.HOW_TO_GET}, "
            "and name its folder with --data or MVSEG_DATA. `--scene demo` needs no download."
        )
    chosen = [
        scene for scene in scenes if not only or only in (scene.name, *scene.name.split("-", 1), scene.path.parts[-3])
    ]
    if not chosen:
        raise MvsegError(f"No {data_set} scene {only!r} under {root}. It has {some_of([s.name for s in scenes], 20)}.")
    return chosen


def at_path(path: Path) -> list[MeshSource]:
    """The scenes that a mesh file, a scene's folder or a folder of scenes stands for."""
    if path.is_file():
        if path.suffix.lower() not in FILE_FORMATS:
            raise MvsegError(f"{path} is not a mesh that mvseg reads. Use {', '.join(FILE_FORMATS)} or a .toml config.")
        for data_set, module in DATA_SETS.items():
            for folder in path.parents[:2]:
                main = module.mesh_in(folder)
                if main and main.parent == path.parent and main.name.split(".")[0] == path.name.split(".")[0]:
                    return [MeshSource(folder.name, main, data_set)]
        return [MeshSource(path.stem, path)]
    if scenes := [scene for data_set in DATA_SETS for scene in data_set_scenes(data_set, path)]:
        return scenes
    if path.name == "habitat" and (main := replica.mesh_in(path.parent)):
        return at_path(main)
    if files := files_in(path, FILE_FORMATS):
        return [MeshSource(path.name if len(files) == 1 else file.stem, file) for file in files]
    raise MvsegError(
        f"{path} holds no mesh ({', '.join(FILE_FORMATS)}). For a scan or photos, use `mvseg import PATH`."
    )
