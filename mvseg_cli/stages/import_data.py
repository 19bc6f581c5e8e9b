"""The import stage: recognise a path, and store its scan or photos."""

from dataclasses import dataclass
from pathlib import Path

from mvseg_cli.settings.data import ImportSettings
from mvseg_cli.sources import photos
from mvseg_cli.sources.scans import FORMATS
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.import_photos import PhotoImport
from mvseg_cli.stages.import_scan import ScanImport
from mvseg_cli.stages.scenes import for_each
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace, check_name
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import folders_in


@dataclass(frozen=True)
class _Found:
    name: str
    path: Path
    kind: str


@takes(ImportSettings)
def import_data(workspace: Workspace, settings: ImportSettings) -> list[Scene]:
    """Import a scan, a photo set, or a folder of them."""

    def import_one(found: _Found) -> Scene:
        job = (ScanImport if found.kind in FORMATS else PhotoImport)(found.path, found.kind, settings)
        scene = workspace.scene_slot(found.name)
        with scene.locked():
            job.store(workspace, scene, settings.words(path=found.path, name=found.name))
        return scene

    return for_each(workspace, _recognize(workspace, Path(settings.path), settings.name, settings.format), import_one)


def _recognize(workspace: Workspace, path: Path, name: str | None, kind: str | None) -> list[_Found]:
    recognizers = {name: module.recognizes for name, module in FORMATS.items()}
    recognizers |= {"dms": photos.is_dms, "photos": photos.is_photo_set}
    if name is not None:
        check_name(name, "scene")
    if kind and kind not in recognizers:
        raise MvsegError(f"Unknown format {kind!r}. The formats are {', '.join(recognizers)}.")
    if not path.exists():
        raise MvsegError(f"{path} does not exist. Check the path.")

    def kind_of(candidate: Path) -> str | None:
        return next((own for own in ([kind] if kind else recognizers) if recognizers[own](candidate)), None)

    candidates = [path] if kind_of(path) else folders_in(path)
    kinds = {candidate: own for candidate in candidates if (own := kind_of(candidate))}
    if not kinds and path.is_file():
        raise MvsegError(f"{path} is a file. Name a scan's folder, or for a mesh use `mvseg render --scene FILE`.")
    if not kinds:
        raise MvsegError(
            f"{path} is not {f'a {kind} folder' if kind else 'in a layout that mvseg knows'}. "
            "The simplest for a scan is rgb/, depth/, poses.txt and intrinsics.txt; "
            "for photos it is images/, masks/ and classes.csv."
        )
    found = [_Found(name or workspace.default_name(own.name, own), own, kinds[own]) for own in kinds]
    if len({own.name for own in found}) < len(found):
        raise MvsegError(
            f"{path} holds {len(kinds)} scenes, which cannot share a name. Import one at a time with --name."
        )
    return found
