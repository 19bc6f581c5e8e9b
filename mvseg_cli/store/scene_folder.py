"""A scene's records on disk: loading them, telling what is up to date, and changing them safely."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from mvseg_cli.store import format1
from mvseg_cli.store.annotations import Annotations
from mvseg_cli.store.json_files import Damaged, TwoCopies
from mvseg_cli.store.locks import excluding_readers, locked
from mvseg_cli.store.manifest import Manifest
from mvseg_cli.store.records import (
    MASKS,
    SPLIT,
    VIEWS,
    Record,
)
from mvseg_cli.store.recovery import Recovered, recover
from mvseg_cli.support.console import command_line, say
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import is_writable
from mvseg_cli.support.fingerprint import fingerprint
from mvseg_cli.support.outputs import OutputFolder
from mvseg_cli.support.shapes import shaped

AnyRecord = TypeVar("AnyRecord", bound=Record)


class SceneFolder:
    """It treats all types of contents alike. `Scene` adds the ways to read each."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.workspace_root = folder.parent.parent
        self.annotations_folder = folder / "annotations"
        self.manifest_file = TwoCopies(folder / "scene.json")
        # It is saved at every click, and Python indents JSON slowly.
        self.annotations_file = TwoCopies(self.annotations_folder / "index.json", indent=None)
        # The contents that were written through this object, so that a command can say what it did.
        self.built: set[str] = set()
        # Set while a migrated or recovered scene is in memory only.
        self.unsaved: Recovered | None = None

    def exists(self) -> bool:
        return self.manifest_file.exists()

    def has_view_files(self) -> bool:
        return any((self.folder / VIEWS).glob("*.h5"))

    @property
    def writable(self) -> bool:
        return is_writable(self.folder)

    @functools.cached_property
    def manifest(self) -> Manifest:
        manifest = self._read_manifest()
        if self.unsaved and self.writable:
            # Failing that, the next command tries again, and until then the scene reads the same from memory.
            with suppress(TimeoutError, MvsegError), self.locked(wait=False):
                pass
        return self.manifest if "manifest" in vars(self) else manifest

    @functools.cached_property
    def annotations(self) -> Annotations:
        """They outlast the manifest, so a scene that is built anew finds them."""
        with suppress(Damaged):
            if self.manifest and self.unsaved:
                return self.unsaved.annotations
        return self._read_annotations() if self.annotations_file.exists() else Annotations()

    @property
    def contents(self) -> dict[str, Record]:
        return self.manifest.contents

    def record(self, name: str, kind: type[AnyRecord]) -> AnyRecord | None:
        """The record of this name in any state, if it is of this kind."""
        record = self.contents.get(name)
        return record if isinstance(record, kind) else None

    def current(self, name: str, kind: type[AnyRecord]) -> AnyRecord:
        """The record of this name, which must be whole and up to date."""
        record = self.record(name, kind)
        if record and self.has(name):
            return record
        if record is None and self.has(VIEWS):
            raise MvsegError(f"{self.folder} has no {name!r} data. `mvseg status` lists what it holds.")
        name = name if self.has(VIEWS) else VIEWS
        repair = self.command_line(self.contents[name].command)
        raise MvsegError(f"{self.folder}: its {name!r} data is {self.state(name)}. Run: {repair}")

    def fingerprints(self, *names: str) -> dict[str, str]:
        """Of contents, the split or the masks, to record as the inputs of something derived."""
        return {name: self._fingerprint_of(name) for name in names}

    def state(self, name: str) -> str:
        """`absent`, `unfinished`, `stale` or `current`, going by the manifest."""
        record = self.contents.get(name)
        if record is None:
            return "absent"
        if self._is_stale(record):
            return "stale"
        return "current" if record.complete else "unfinished"

    def has(self, name: str) -> bool:
        return self.state(name) == "current"

    def variant(self, wanted: AnyRecord, thorough: bool) -> AnyRecord | None:
        """The stored record with this one's fingerprint, current or not, if all its files are whole."""
        record = self._same_as(wanted)
        usable = record and record.complete and not self._is_stale(record)
        return record if usable and not wanted.files(self.folder).faults(thorough) else None

    def kept_variants(self) -> list[Record]:
        """The replaced contents that may be wanted again."""
        kept: list[Record] = []
        for record in self.manifest.variants:
            has_room = sum(other.name == record.name for other in kept) < record.KEPT_VARIANTS
            if has_room and record.complete and not self._is_stale(record):
                kept.append(record)
        return kept

    def command_line(self, words: list[str]) -> str:
        return command_line(*words, "-w", self.workspace_root)

    def side_files(self) -> OutputFolder:
        """The pictures and tables beside scene.json, which people open and may edit."""
        return OutputFolder(self.folder, in_workspace=True)

    @contextmanager
    def locked(self, wait: bool = True) -> Iterator[None]:
        """Hold this for every change. Another command may have changed the scene first, so it is read afresh."""
        with locked(self.workspace_root, self.folder, wait=wait):
            for cached in ("manifest", "annotations", "cameras"):
                vars(self).pop(cached, None)
            with suppress(Damaged):
                self.manifest = self._read_manifest()
            if self.unsaved:
                self.unsaved.write_files(self.annotations_folder, self.side_files())
                self.save()
                self.unsaved = None
            yield
            if "manifest" in vars(self):
                self._tidy(thorough=True)

    def save(self) -> None:
        """The manifest goes last, as it is derived from the annotations."""
        self.annotations_file.write(self.annotations)
        self.manifest_file.write(self.manifest)

    def begin(self, *records: Record) -> list[int]:
        """Start or continue these records, which share their row count. Returns the files still to write."""
        for record in records:
            # A repair does not make whole data unfinished, which would let it be replaced unasked.
            earlier = self._same_as(record)
            record.complete = earlier is not None and earlier.complete
        self._make_current(records)
        files = sorted({file for record in records for file in record.files(self.folder).faults(thorough=True)})
        if files:
            self.built.update(record.name for record in records)
        return files

    def finish(self, *records: Record) -> None:
        for record in records:
            record.complete = True
        self._make_current(records)

    def withdraw(self, name: str) -> None:
        """Take a record out of the contents, with all that was derived from it."""
        self.manifest.variants.insert(0, self.contents.pop(name))
        while derived := next((other for other, record in self.contents.items() if name in record.inputs), None):
            self.withdraw(derived)

    def _make_current(self, records: tuple[Record, ...]) -> None:
        for record in records:
            replaced = [self.contents[record.name]] if record.name in self.contents else []
            self.contents[record.name] = record
            self.manifest.variants = [old for old in replaced + self.manifest.variants if not old.is_same_as(record)]
        self._tidy(thorough=False)

    def _tidy(self, thorough: bool) -> None:
        """Save, then make the files lie as the manifest says, and delete those that are neither wanted nor read."""
        self.save()
        kept = [record for record in self.kept_variants() if not record.files(self.folder).faults(thorough)]
        if unwanted := [record for record in self.manifest.variants if record not in kept]:
            with excluding_readers(self.workspace_root) as alone:
                if alone:
                    for record in unwanted:
                        record.files(self.folder).delete()
                    self.manifest.variants = kept
                    self.save()
        for record in self.manifest.variants:
            record.files(self.folder).put_aside()
        for record in self.contents.values():
            record.files(self.folder).bring_back()

    def _same_as(self, wanted: AnyRecord) -> AnyRecord | None:
        records = (*self.contents.values(), *self.manifest.variants)
        return next((r for r in records if isinstance(r, type(wanted)) and r.is_same_as(wanted)), None)

    def _is_stale(self, record: Record) -> bool:
        sources_current = all(name in (SPLIT, *MASKS.values()) or self.has(name) for name in record.inputs)
        return not sources_current or record.inputs != self.fingerprints(*record.inputs)

    def _fingerprint_of(self, name: str) -> str:
        if name == SPLIT:
            return fingerprint(self.manifest.split("train"))
        for subject, own in MASKS.items():
            if name == own:
                return self.annotations.drawn(subject).masks_fingerprint()
        return self.contents[name].fingerprint

    def _read_manifest(self) -> Manifest:
        cure = "Render or import the scene again with --overwrite; its masks and split are kept."
        self.unsaved = None
        try:
            content = self.manifest_file.read()
        except Damaged as error:
            raise Damaged(f"{error}. {cure}") from None
        with reading(self.manifest_file.path, "a scene's manifest", cure):
            if content["format_version"] == 1:
                self.unsaved = format1.migrate_scene(content, self.folder)
                return self.unsaved.manifest
            manifest = shaped(Manifest, content)
        try:
            self.annotations = self._read_annotations()
        except Damaged as error:
            say(f"{error}, and so is its spare copy; working the masks and the split back out of the scene.")
            self.unsaved = recover(manifest, self.folder, {})
        return manifest

    def _read_annotations(self) -> Annotations:
        with reading(self.annotations_file.path, "a scene's annotations"):
            return shaped(Annotations, self.annotations_file.read())
