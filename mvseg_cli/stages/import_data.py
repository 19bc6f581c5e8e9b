"""The import stage: recognise a path, and store its scan or photos."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mvseg_cli.settings.data import ImportSettings
from mvseg_cli.sources import photos
from mvseg_cli.sources.archives import ARCHIVE_SUFFIXES, is_archive, unpacked
from mvseg_cli.sources.masks.places import COLOR_FOLDERS, is_subset
from mvseg_cli.sources.ros.bag_file import BAG_SUFFIXES
from mvseg_cli.sources.scans import FORMATS, folders
from mvseg_cli.sources.scans.scan import OPEN_SOURCES, require_parts
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.import_photos import PhotoImport
from mvseg_cli.stages.import_scan import ScanImport
from mvseg_cli.stages.scenes import for_each
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace, check_name
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import files_in, find, folders_in

_VIDEO_SUFFIXES = {".mp4", ".mov", ".avi", ".mkv"}
_SIMPLEST = (
    "The simplest layout for a scan is rgb/, depth/, poses.txt and intrinsics.txt; "
    "for photos it is images/, masks/ and classes.csv."
)


@dataclass(frozen=True)
class _Found:
    name: str
    path: Path
    # Empty for an archive.
    kind: str


@takes(ImportSettings)
def import_data(workspace: Workspace, settings: ImportSettings) -> list[Scene]:
    """Import a scan, a photo set, or a folder of them."""
    if settings.name is not None:
        check_name(settings.name, "scene")
    if settings.format and settings.format not in _recognizers():
        raise MvsegError(f"Unknown format {settings.format!r}. The formats are {', '.join(_recognizers())}.")
    return for_each(workspace, _find(workspace, Path(settings.path), settings), partial(_import, workspace, settings))


def _import(workspace: Workspace, settings: ImportSettings, found: _Found) -> Scene:
    with unpacked(found.path, workspace.root) as folder:
        try:
            folder, kind = (folder, found.kind) if found.kind else _only_scene(folder, settings.format)
            job = (ScanImport if kind in FORMATS else PhotoImport)(folder, kind, settings, found.path)
            scene = workspace.scene_slot(found.name)
            with scene.locked():
                job.store(workspace, scene, settings.words(path=found.path, name=found.name))
            return scene
        finally:
            OPEN_SOURCES.clear()


def _find(workspace: Workspace, path: Path, settings: ImportSettings) -> list[_Found]:
    if not path.exists():
        raise MvsegError(f"{path} does not exist. Check the path.")
    archives = [path] if is_archive(path) else files_in(path, ARCHIVE_SUFFIXES)
    kinds = _scenes_at(path, settings.format) or dict.fromkeys(archives, "")
    if not kinds:
        raise _unknown(path, settings.format)
    names = {
        own: settings.name or workspace.default_name(own.stem if own.is_file() else own.name, own) for own in kinds
    }
    if len(set(names.values())) < len(names):
        raise MvsegError(
            f"{path} holds {len(kinds)} scenes, which cannot share a name. Import one at a time with --name."
        )
    return [_Found(names[own], own, kind) for own, kind in kinds.items()]


def _recognizers() -> dict[str, Callable[[Path], bool]]:
    recognizers = {name: module.recognizes for name, module in FORMATS.items()}
    return recognizers | {"dms": photos.is_dms, "photos": photos.is_photo_set}


def _scenes_at(path: Path, kind: str | None) -> dict[Path, str]:
    """The format of the path itself, or else of each thing in it."""
    recognizers = _recognizers()

    def kinds_of(candidates: list[Path]) -> dict[Path, str]:
        kinds = [kind] if kind else recognizers
        return {own: found for own in candidates if (found := next((k for k in kinds if recognizers[k](own)), None))}

    own = kinds_of([path])
    if own and (own[path] != "photos" or find(path, *COLOR_FOLDERS)):
        return own
    inside = kinds_of(folders_in(path)) or kinds_of(files_in(path, BAG_SUFFIXES))
    # train/ and test/ are one set of photos, unless they are scans.
    is_one_set = own and all(kind not in FORMATS and is_subset(folder) for folder, kind in inside.items())
    return own if is_one_set else inside


def _only_scene(folder: Path, kind: str | None) -> tuple[Path, str]:
    """In an unpacked archive, which may wrap it in folders."""
    while not (kinds := _scenes_at(folder, kind)) and len(folders_in(folder)) == 1 and not find(folder, *COLOR_FOLDERS):
        (folder,) = folders_in(folder)
    if len(kinds) > 1:
        raise MvsegError(f"{folder} holds {len(kinds)} scenes. Unpack it, and import the folder.")
    if not kinds:
        raise _unknown(folder, kind)
    return next(iter(kinds.items()))


def _unknown(path: Path, kind: str | None) -> MvsegError:
    """A capture that only lacks a part is told which."""
    is_video = path.suffix.lower() in _VIDEO_SUFFIXES or files_in(path, _VIDEO_SUFFIXES)
    is_album = files_in(path, {".jpg", ".jpeg"}) and not files_in(path, {".png"}) and not folders_in(path)
    if not kind and (is_video or is_album or find(path, *COLOR_FOLDERS)):
        depth, poses = find(path, "depth", "depths"), folders.has_poses(path) or find(path, "sparse")
        require_parts(path, depth, poses, f"A scan needs both, and photos need masks. {_SIMPLEST}")
    if path.is_file():
        return MvsegError(
            f"{path} is no bag or ZIP file. Name a scan's folder, or for a mesh use `mvseg render --scene FILE`."
        )
    return MvsegError(f"{path} is not {f'a {kind} folder' if kind else 'in a layout that mvseg knows'}. {_SIMPLEST}")
