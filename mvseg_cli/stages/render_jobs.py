"""What `--scene` names: a preset, a config, a mesh file or a folder."""

import os
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from mvseg_cli.settings.base import read_toml
from mvseg_cli.settings.data import RenderSettings
from mvseg_cli.sources import meshes
from mvseg_cli.sources.meshes import MeshSource
from mvseg_cli.store.workspace import Workspace, check_name
from mvseg_cli.support.errors import MvsegError

_DEMO = "demo"
_ALTERNATIVES = {"holdout", "split"}, {"hfov", "intrinsics"}


@dataclass(frozen=True)
class RenderJob:
    name: str
    # None for the built-in scene.
    source: MeshSource | None
    settings: RenderSettings

    @property
    def origin(self) -> str:
        return str(self.source.path) if self.source else _DEMO


def data_root(data: Path | str | None) -> Path:
    return Path(data or os.environ.get("MVSEG_DATA") or "data").absolute()


def resolve_jobs(workspace: Workspace, settings: RenderSettings) -> list[RenderJob]:
    scene = settings.scene
    preset_name, _, only = str(scene).partition("/")
    preset = Path(str(resources.files("mvseg_cli.scene_configs"))) / f"{preset_name}.toml"
    is_preset = isinstance(scene, str) and preset.is_file() and not (only and Path(scene).exists())
    source, base = str(scene), Path.cwd()
    if is_preset or Path(scene).suffix.lower() == ".toml":
        path = preset if is_preset else Path(scene).absolute()
        source, settings = _with_config(settings, path)
        source, base = source + (f"/{only}" if is_preset and only else ""), path.parent
    if {"hfov", "intrinsics"} <= settings.given.keys():
        raise MvsegError("Give hfov or intrinsics, not both.")
    name = None if settings.name is None else check_name(settings.name, "scene")

    path = Path(os.path.abspath(base / os.path.expanduser(source)))
    by_name = is_preset or not path.exists()
    if source == _DEMO and by_name:
        return [RenderJob(name or _DEMO, None, settings)]
    sources = _mesh_sources(source, path, by_name, data_root(settings.data))
    names = [name or workspace.default_name(found.name, found.path) for found in sources]
    if len(set(names)) < len(names):
        raise MvsegError(
            f"{source} holds {len(sources)} scenes, which cannot share a name. Render one at a time with --name."
        )
    return [RenderJob(own, found, settings) for own, found in zip(names, sources, strict=True)]


def _with_config(settings: RenderSettings, path: Path) -> tuple[str, RenderSettings]:
    """The config's source, and its settings, over which the caller's win."""
    config = read_toml(path)
    source = config.pop("source", None)
    from_file = RenderSettings.parse(config | {"scene": settings.scene}, path).given
    if not source:
        raise MvsegError(f'{path} needs a line such as source = "room.glb", naming a mesh, a folder or a preset.')
    for alternatives in _ALTERNATIVES:
        if settings.given.keys() & alternatives:
            from_file = {key: value for key, value in from_file.items() if key not in alternatives}
    return str(source), RenderSettings.parse(from_file | settings.given)


def _mesh_sources(source: str, path: Path, by_name: bool, root: Path) -> list[MeshSource]:
    data_set, _, only = source.partition("/")
    if data_set in meshes.DATA_SETS and by_name:
        return meshes.under_data_root(data_set, only, root)
    for candidate in (path, root / source):
        if candidate.exists():
            return meshes.at_path(candidate)
    raise MvsegError(
        f"{path} does not exist. --scene takes demo, replica, hm3d, a .toml config, a mesh file or a folder."
    )
