"""The import stage: recognise a folder, and store its scan or photos."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvseg_cli.sources import photos
from mvseg_cli.sources.scans import FORMATS
from mvseg_cli.stages.import_photos import PhotoImport
from mvseg_cli.stages.import_scan import ScanImport
from mvseg_cli.stages.import_settings import ImportSettings
from mvseg_cli.stages.render_settings import absolute_paths
from mvseg_cli.stages.scenes import for_each
from mvseg_cli.stages.views import SplitSettings, apply_split, describe
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import WorkspaceLike, as_workspace, check_name, safe_name
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import folders_in

_RECOGNIZERS = {name: module.recognizes for name, module in FORMATS.items()} | {
    "dms": photos.is_dms,
    "photos": photos.is_photo_set,
}


@dataclass(frozen=True)
class _Found:
    name: str
    folder: Path
    kind: str


def import_data(
    workspace: WorkspaceLike,
    path: str | Path,
    *,
    name: str | None = None,
    overwrite: bool = False,
    check: bool = True,
    **options: Any,
) -> list[Scene]:
    """Import a scan, a photo set, or a folder of them. `options` are those of `mvseg import`."""
    workspace = as_workspace(workspace)
    options = absolute_paths(options, Path.cwd(), ("mount", "originals", "split"))
    split = SplitSettings.parse({key: options.pop(key, None) for key in SplitSettings.model_fields})
    settings = ImportSettings.parse(options)

    def import_one(found: _Found) -> Scene:
        job: PhotoImport | ScanImport
        if found.kind in FORMATS:
            job = ScanImport(found.folder, found.kind, settings, check)
        else:
            job = PhotoImport(found.folder, found.kind, settings)
        command = ["import", str(found.folder), "--name", found.name, *settings.flags(), *["--no-check"] * (not check)]
        scene = workspace.scene_slot(found.name)
        with scene.locked():
            written = job.store(workspace, scene, command, overwrite)
            apply_split(scene, split)
        describe(scene, "imported", written)
        return scene

    return for_each(workspace, _recognize(Path(os.path.abspath(path)), name, settings.format), import_one)


def _recognize(path: Path, name: str | None, kind: str | None) -> list[_Found]:
    if name is not None:
        check_name(name, "scene")
    if kind and kind not in _RECOGNIZERS:
        raise MvsegError(f"Unknown format {kind!r}. The formats are {', '.join(_RECOGNIZERS)}.")
    if not path.is_dir():
        problem = (
            "is a file. Name a scan's folder, or for a mesh use `mvseg render --scene`"
            if path.exists()
            else "does not exist. Check the path"
        )
        raise MvsegError(f"{path} {problem}.")

    def kind_of(folder: Path) -> str | None:
        return next((k for k in ([kind] if kind else _RECOGNIZERS) if _RECOGNIZERS[k](folder)), None)

    kinds = (
        {path: own} if (own := kind_of(path)) else {child: own for child in folders_in(path) if (own := kind_of(child))}
    )
    if not kinds:
        raise MvsegError(
            f"{path} is not {f'a {kind} folder' if kind else 'in a layout that mvseg knows'}. "
            "The simplest for a scan is "
            "rgb/, depth/, poses.txt and intrinsics.txt; for photos it is images/, masks/ and classes.csv."
        )
    if name and len(kinds) > 1:
        raise MvsegError(
            f"{path} holds {len(kinds)} scenes, which cannot share a name. Import one at a time with --name."
        )
    return [_Found(name or safe_name(folder.name), folder, own) for folder, own in kinds.items()]
