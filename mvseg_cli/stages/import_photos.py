"""Importing unposed photos with masks."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from mvseg_cli.settings.data import ImportSettings
from mvseg_cli.sources.photos import DMS_HOW_TO_GET, Mismatch, Photo, load_photo, read_dms, read_photo_set
from mvseg_cli.stages.scenes import fill
from mvseg_cli.stages.split import ViewList
from mvseg_cli.stages.views import Plan, read_through, store_views, stored_views
from mvseg_cli.store.identity import distinct
from mvseg_cli.store.records import ViewsRecord
from mvseg_cli.store.scene import SKIPPED_PHOTOS, Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint
from mvseg_cli.support.text import format_table

_PHOTO_SETTINGS = {"format", "classes", "originals", "exif", "id_offset"}
_PHOTOS_PER_TASK = 32


class PhotoImport:
    def __init__(self, folder: Path, kind: str, settings: ImportSettings, origin: Path) -> None:
        if unused := sorted(settings.changed() - _PHOTO_SETTINGS):
            raise MvsegError(f"{folder} holds unposed photos, to which --{unused[0].replace('_', '-')} does not apply.")
        self.folder, self.origin, self.settings, self.is_dms = folder, origin, settings, kind == "dms"
        originals = Path(settings.originals) if settings.originals else None
        if self.is_dms:
            self.found = read_dms(folder, originals, settings.id_offset)
        else:
            self.found = read_photo_set(folder, settings.classes, settings.id_offset)
        self.found.photos = [replace(photo, follows_exif=settings.exif) for photo in self.found.photos]
        limits.require_at_most(len(self.found.photos), limits.VIEWS, "photos", folder, "Import it in parts.")
        if not self.found.photos:
            cure = (
                f"{DMS_HOW_TO_GET}, then pass --originals DIR."
                if self.is_dms
                else "Give each mask its photo's name, and each shape an outline."
            )
            why = "".join(f" {name} is skipped: {reason}." for name, reason in self.found.skipped[:1])
            raise MvsegError(f"{folder} has no photo with a mask.{why} {cure}")

    def store(self, workspace: Workspace, scene: Scene, command: list[str]) -> None:
        found = self.found
        files, pictures = read_through(workspace, [[photo.image, photo.mask.content] for photo in found.photos])
        described = [(photo.source, photo.descriptor) for photo in found.photos]
        reading = sorted(
            (name, getattr(self.settings, name)) for name in self.settings.changed() & {"exif", "id_offset"}
        )
        views_fingerprint = fingerprint(files, found.space, found.ignored, described, *reading)
        old = stored_views(scene)
        is_known = old and old.fingerprint == views_fingerprint
        rejected, turned = (old.rejected, set()) if old and is_known else self._screened(workspace, scene)
        kept = [
            (photo, *own) for photo, own in zip(found.photos, pictures, strict=True) if photo.source not in rejected
        ]
        photos = [photo for photo, _, _ in kept]
        tags = {view: tag for view, (photo, _, tag) in enumerate(kept) if photo.source in turned}
        if not photos:
            raise MvsegError(f"No photo in {self.folder} matches its mask: {': '.join(next(iter(rejected.items())))}.")
        skipped = [(name.replace(str(self.folder), str(self.origin)), why) for name, why in found.skipped]
        skipped += rejected.items()
        record = ViewsRecord(
            fingerprint=views_fingerprint,
            rows=len(photos),
            command=command,
            settings=self.settings.stored(),
            rejected=rejected,
            turned=old.turned if old and is_known else tags,
            skipped=len(skipped),
            is_dms=self.is_dms,
        )
        plan = Plan(
            source=str(self.origin),
            record=record,
            size=None,
            layers={found.layer: found.space},
            ids=distinct(picture for _, picture, _ in kept),
            views=ViewList([photo.source for photo in photos], None),
            splits=[photo.split for photo in photos],
        )

        def write(views: Views, layers: dict[str, Layer], missing: list[int]) -> None:
            if skipped:
                scene.side_files().write(SKIPPED_PHOTOS, format_table(["file", "reason"], skipped))
            own = {file: [photos[row] for row in views.rows(file)] for file in missing}
            sizes = [photo.image.stat().st_size for batch in own.values() for photo in batch]
            workspace.announce_space(f"{scene.name}: {len(sizes):,} photos", sum(sizes))

            def task(file: int) -> partial[None]:
                return partial(_import_file, views, layers, file, own[file], found.layer)

            fill(workspace, views, missing, task, f"{scene.name}: packing", "photo")

        store_views(scene, plan, self.settings, write)

    def _screened(self, workspace: Workspace, scene: Scene) -> tuple[dict[str, str], set[str]]:
        found = self.found
        starts = range(0, len(found.photos), _PHOTOS_PER_TASK)
        batches = [found.photos[start : start + _PHOTOS_PER_TASK] for start in starts]
        tasks = [partial(_screen, batch, found.layer, self.is_dms) for batch in batches]
        results = workspace.workers.run(tasks, f"{scene.name}: checking photos", list(map(len, batches)), "photo")
        rejected = {source: reason for own, _ in results for source, reason in own.items()}
        return rejected, {source for _, turned in results for source in turned}


def _screen(photos: list[Photo], layer: str, downloaded: bool) -> tuple[dict[str, str], list[str]]:
    """Why photos cannot be used, and which are turned. Of thousands that were `downloaded`, some are always broken."""
    rejected, turned = {}, []
    for photo in photos:
        try:
            if load_photo(photo, layer)[1]:
                turned.append(photo.source)
        except MvsegError as error:
            if not (isinstance(error, Mismatch) or (downloaded and str(photo.image) in str(error))):
                raise
            rejected[photo.source] = str(error)
    return rejected, turned


def _import_file(views: Views, layers: dict[str, Layer], file: int, photos: list[Photo], layer: str) -> None:
    views.write(file, (load_photo(photo, layer)[0] for photo in photos), layers)
