"""Render settings, and what `--scene` names: a preset, a config, a mesh file or a folder."""

import os
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from mvseg_cli.sources import meshes
from mvseg_cli.sources.meshes import MeshSource
from mvseg_cli.stages.views import SplitSettings
from mvseg_cli.store.workspace import check_name, safe_name
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.settings import ImageSize, NonNegative, Positive, Seed, Settings, given, read_toml

_PATH_KEYS = ("poses", "split", "data")


class RenderSettings(Settings):
    size: ImageSize = (640, 480)
    hfov: Annotated[float, Field(ge=5, le=170)] = 90.0
    grid: Annotated[float, Field(ge=0.02, le=100)] = 0.5
    height: Positive = 1.5
    clearance: NonNegative = 0.2
    camera_y: float | None = None
    base_y: float | None = None
    outdoors: bool = False
    navmesh: bool = True
    up: Literal["x", "y", "z", "-x", "-y", "-z"] | None = None
    scale: Positive | None = None
    cull_backfaces: bool = False
    shading: Literal["auto", "baked", "lit"] = "auto"
    renderer: Literal["builtin", "habitat"] = "builtin"
    poses: Path | None = None
    classes: str | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.camera_y is not None and self.base_y is not None:
            raise ValueError("Give camera-y or base-y, not both.")
        if self.renderer == "habitat" and self.scale not in (None, 1):
            raise ValueError("--renderer habitat cannot scale a scene. Use the built-in renderer.")
        return self


@dataclass(frozen=True)
class RenderJob:
    name: str
    # None for the built-in scene.
    source: MeshSource | None
    settings: RenderSettings


def data_root(data: Path | str | None) -> Path:
    return Path(data or os.environ.get("MVSEG_DATA") or "data").absolute()


def absolute_paths(options: dict[str, Any], base: Path, keys: tuple[str, ...]) -> dict[str, Any]:
    """`classes` is a path only if it has an extension; otherwise it names a public list."""
    keys += ("classes",) if "." in str(options.get("classes")) else ()
    return options | {
        key: os.path.abspath(base / os.path.expanduser(str(options[key]))) for key in keys if options.get(key)
    }


def resolve_jobs(scene: str | Path, options: dict[str, Any]) -> tuple[list[RenderJob], SplitSettings]:
    """The command line's options win over a config's."""
    preset_name, _, only = str(scene).partition("/")
    preset = Path(str(resources.files("mvseg_cli.scene_configs"))) / f"{preset_name}.toml"
    config, source, base = {}, str(scene), Path.cwd()
    is_preset = isinstance(scene, str) and preset.is_file() and not (only and Path(scene).exists())
    if is_preset or Path(scene).suffix.lower() == ".toml":
        path = preset if is_preset else Path(scene).absolute()
        config, base = absolute_paths(read_toml(path), path.parent, _PATH_KEYS), path.parent
        RenderSettings.parse(
            {k: v for k, v in config.items() if k not in ("source", "name", "data", *SplitSettings.model_fields)}, path
        )
        if not config.get("source"):
            raise MvsegError(f'{path} needs a line such as source = "room.glb", naming a mesh, a folder or a preset.')
        source = str(config.pop("source")) + (f"/{only}" if is_preset and only else "")
    if given(options).keys() & SplitSettings.model_fields.keys():
        config = {key: value for key, value in config.items() if key not in SplitSettings.model_fields}
    options = config | absolute_paths(given(options), Path.cwd(), _PATH_KEYS)
    name, root = options.pop("name", None), data_root(options.pop("data", None))
    split = SplitSettings.parse({key: options.pop(key, None) for key in SplitSettings.model_fields})
    settings = RenderSettings.parse(options)
    name = None if name is None else check_name(str(name), "scene")

    head, _, only = source.partition("/")
    path = Path(os.path.abspath(base / os.path.expanduser(source)))
    by_name = is_preset or not path.exists()
    if source == "demo" and by_name:
        if settings.renderer == "habitat":
            raise MvsegError("The built-in scene has no file for habitat-sim to open. Leave out --renderer.")
        return [RenderJob(name or "demo", None, settings)], split
    if head in meshes.DATA_SETS and by_name:
        sources = meshes.under_data_root(head, only, root)
    elif path.exists() or (root / source).exists():
        sources = meshes.at_path(path if path.exists() else root / source)
    else:
        raise MvsegError(
            f"{path} does not exist. --scene takes demo, replica, hm3d, a .toml config, a mesh file or a folder."
        )
    names = [name or safe_name(found.name) for found in sources]
    if len(set(names)) < len(names):
        raise MvsegError(
            f"{source} holds {len(sources)} scenes, which cannot share a name. Render one at a time with --name."
        )
    return [RenderJob(own, found, settings) for own, found in zip(names, sources, strict=True)], split
