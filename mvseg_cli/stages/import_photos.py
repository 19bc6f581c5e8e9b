"""Importing unposed photos with masks."""

from collections import Counter
from functools import partial
from pathlib import Path

from mvseg_cli.labels.spaces import ClassList
from mvseg_cli.sources.photos import DMS_HOW_TO_GET, Mismatch, Photo, load_photo, read_dms, read_photo_set
from mvseg_cli.stages.import_settings import ImportSettings
from mvseg_cli.stages.scenes import fill
from mvseg_cli.stages.views import Plan, files_fingerprint, store_views
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import limits
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.settings import fingerprint
from mvseg_cli.support.text import format_table

_PHOTO_SETTINGS = {"format", "classes", "originals"}


class PhotoImport:
    def __init__(self, folder: Path, kind: str, settings: ImportSettings) -> None:
        if unused := sorted(settings.model_dump(exclude_defaults=True).keys() - _PHOTO_SETTINGS):
            raise MvsegError(f"{folder} holds unposed photos, to which --{unused[0].replace('_', '-')} does not apply.")
        self.folder, self.settings, self.is_dms = folder, settings, kind == "dms"
        self.found = read_dms(folder, settings.originals) if self.is_dms else read_photo_set(folder, settings.classes)
        limits.require_at_most(len(self.found.photos), limits.VIEWS, "photos", folder, "Import it in parts.")
        if not self.found.photos:
            cure = (
                f"{DMS_HOW_TO_GET}, then pass --originals DIR." if self.is_dms else "Give each mask its photo's name."
            )
            raise MvsegError(f"{folder} has no photo with a mask. {cure}")

    def store(self, workspace: Workspace, scene: Scene, command: list[str], overwrite: bool) -> int:
        found = self.found
        files = files_fingerprint(workspace, [[photo.image, photo.mask] for photo in found.photos])
        identity = fingerprint(
            files, found.class_list.space, found.class_list.ignored, [(p.source, p.descriptor) for p in found.photos]
        )
        if scene.manifest_path.exists() and scene.contents["views"].fingerprint == identity:
            rejected = scene.contents["views"].summary["rejected"]
        else:
            batches = [found.photos[start : start + 32] for start in range(0, len(found.photos), 32)]
            tasks = [partial(_screen, batch, found.layer, found.class_list, self.is_dms) for batch in batches]
            results = workspace.workers.run(tasks, f"{scene.name}: checking photos", list(map(len, batches)), "photo")
            rejected = {source: reason for result in results for source, reason in result.items()}
        photos = [photo for photo in found.photos if photo.source not in rejected]
        if not photos:
            raise MvsegError(f"No photo in {self.folder} matches its mask: {': '.join(next(iter(rejected.items())))}.")
        skipped = [*found.skipped, *rejected.items()]
        summary = {"rejected": rejected, "skipped": len(skipped), "is_dms": self.is_dms}
        spaces = {found.layer: found.class_list.space}
        plan = Plan(
            str(self.folder),
            identity,
            command,
            self.settings,
            len(photos),
            None,
            spaces,
            [p.split for p in photos],
            summary,
        )

        def write(views: Views, layers: dict[str, Layer], missing: list[int]) -> None:
            if skipped:
                scene.write_side_file(scene.skipped_path, format_table(["file", "reason"], skipped))
            own = {file: [photos[row] for row in views.rows(file)] for file in missing}
            sizes = [path.stat().st_size for batch in own.values() for p in batch for path in (p.image, p.mask)]
            workspace.announce_space(f"{scene.name}: {len(sizes) // 2:,} photos", sum(sizes))
            fill(
                workspace,
                views,
                missing,
                lambda f: partial(_import_file, views, layers, f, own[f], found.layer, found.class_list),
                f"{scene.name}: packing",
                "photo",
            )

        written = store_views(scene, plan, overwrite, write)
        if skipped:
            counts = Counter(
                "missing" if reason.endswith(("missing", "no mask")) else "mismatched" for _, reason in skipped
            )
            say(
                f"{scene.name}: skipped {counts['missing']:,} missing and {counts['mismatched']:,} mismatched, "
                f"listed in {scene.skipped_path}."
            )
        return written


def _screen(photos: list[Photo], layer: str, class_list: ClassList, downloaded: bool) -> dict[str, str]:
    """Why photos cannot be used. Of tens of thousands that were `downloaded`, some are always broken."""
    rejected = {}
    for photo in photos:
        try:
            load_photo(photo, layer, class_list)
        except MvsegError as error:
            if not (isinstance(error, Mismatch) or (downloaded and str(photo.image) in str(error))):
                raise
            rejected[str(photo.source)] = str(error)
    return rejected


def _import_file(
    views: Views, layers: dict[str, Layer], file: int, photos: list[Photo], layer: str, class_list: ClassList
) -> None:
    views.write(file, (load_photo(photo, layer, class_list) for photo in photos), layers)
