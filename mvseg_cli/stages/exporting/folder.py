"""Bringing an export's folder up to date. Only what is missing or has changed is written, so an export resumes."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mvseg_cli.stages.scenes import fill
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import remove_unfinished
from mvseg_cli.support.fingerprint import digest
from mvseg_cli.support.outputs import OutputFolder, ledgers_in

_TABLES = "tables"
_MARKER = ".mvseg-export"

# By name, the version of each file and what makes its content, whole or in pieces.
Wanted = dict[str, tuple[str, Callable[[], bytes | Iterable[bytes]]]]


@dataclass(frozen=True)
class Plan:
    views: int
    # The files that are for the whole scene. They are written last.
    tables: Wanted
    # For a file of views, what lists their files. That goes to a worker.
    of_views: Callable[[int], Callable[[], Wanted]] | None = None
    subfolders: Collection[str] = ()


def small_files(files: dict[str, bytes]) -> Wanted:
    return {name: (digest(data), partial(bytes, data)) for name, data in files.items()}


def carry_out(workspace: Workspace, scene: Scene, plan: Plan, folder: Path, kind: str, overwrite: bool) -> None:
    views, tables = scene.views, OutputFolder(folder, _TABLES)
    version = f"{views.fingerprint} {kind}"
    marker: Wanted = {_MARKER: (version, version.encode)}

    earlier = tables.version(_MARKER)
    if earlier and earlier != version and not overwrite:
        other = "in another format" if earlier.startswith(views.fingerprint) else "of other views"
        raise MvsegError(f"{folder} holds an export {other}. Pass --overwrite, or choose another folder.")
    if not ledgers_in(folder):
        _require_unused(folder, plan.subfolders, plan.tables)
    _write_outdated(tables, marker)

    files = views.files() if plan.of_views else []
    if of_views := plan.of_views:
        workspace.announce_space(f"{scene.name}: the export", 1.2 * views.size_on_disk() * plan.views / len(scene))
        label = f"{scene.name}: exporting"
        fill(workspace, views, files, lambda file: partial(_update, folder, _ledger(file), of_views(file)), label)
    for ledger in set(ledgers_in(folder)) - {_TABLES, *map(_ledger, files)}:
        _update(folder, ledger, dict)
    _update(folder, _TABLES, lambda: marker | plan.tables)
    remove_unfinished(folder)
    # Readers take a folder that an earlier export has left empty for a split or a layer.
    for path in sorted(folder.glob("[!.]*/**/"), reverse=True):
        if not (path.is_symlink() or any(path.iterdir())):
            path.rmdir()


def _require_unused(folder: Path, subfolders: Collection[str], tables: Wanted) -> None:
    """A reader would take anything else in the folder for part of the export."""
    for path in folder.glob("[!.]*"):
        is_same_table = path.name in tables and path.read_bytes() == tables[path.name][1]()
        if not (is_same_table or path.name in subfolders):
            raise MvsegError(
                f"{folder} holds files that mvseg did not write, such as {path}. Export to another folder."
            )


def _ledger(file: int) -> str:
    return f"views-{file:05d}"


def _update(path: Path, ledger: str, listing: Callable[[], Wanted]) -> None:
    """Delete what an earlier export wrote and is no longer wanted, and write what is missing or out of date."""
    folder, wanted = OutputFolder(path, ledger), listing()
    unwanted = [name for name in folder.names() if name not in wanted]
    # An edited file that stayed would pass for part of this export.
    folder.require_free(unwanted)
    for name in unwanted:
        folder.remove(name)
    _write_outdated(folder, wanted)


def _write_outdated(folder: OutputFolder, wanted: Wanted) -> None:
    for name, (version, content) in wanted.items():
        if folder.version(name) != version:
            folder.write(name, content(), version)
