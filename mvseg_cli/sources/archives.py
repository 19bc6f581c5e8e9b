"""ZIP files, which are unpacked inside the workspace for as long as a command reads them."""

import lzma
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from mvseg_cli.support import limits
from mvseg_cli.support.console import byte_size, progress
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import cannot_write, stays_inside
from mvseg_cli.support.fingerprint import fingerprint

ARCHIVE_SUFFIXES = frozenset({".zip", ".r3d"})
# zipfile raises the last two for a password and for an unknown method.
_ERRORS = zipfile.BadZipFile, lzma.LZMAError, RuntimeError, NotImplementedError


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in ARCHIVE_SUFFIXES and path.is_file()


@contextmanager
def unpacked(path: Path, workspace: Path) -> Iterator[Path]:
    """The folder of an archive's files, or any other path as it is. Messages name the archive, and not that folder."""
    if not is_archive(path):
        yield path
        return
    # The name is the same each time, so the next run clears what a killed one left.
    folder = workspace / ".unpacked" / fingerprint(str(path))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        try:
            shutil.rmtree(folder, ignore_errors=True)
            _unpack(path, folder)
            yield folder
        except MvsegError as error:
            error.args = (str(error).replace(str(folder), str(path)),)
            raise
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _unpack(path: Path, folder: Path) -> None:
    with reading(path, "a ZIP archive", also=_ERRORS), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
        _require_harmless(path, members, folder.parent)
        folder.mkdir()
        with progress(f"unpacking {path.name}", len(members), "file") as bar:
            for member in members:
                # zipfile writes no links, and no more bytes than a member declares.
                member.filename = member.filename.replace("\\", "/")
                try:
                    archive.extract(member, folder)
                except OSError as error:
                    if error.errno is None:
                        raise
                    raise cannot_write(folder.parent, error) from error
                bar.update()


def _require_harmless(path: Path, members: list[zipfile.ZipInfo], scratch: Path) -> None:
    cure = "If you trust it, unpack it and name the folder."
    size, most = sum(member.file_size for member in members), limits.ARCHIVE_RATIO * path.stat().st_size
    limits.require_at_most(len(members), limits.ARCHIVE_FILES, "files", path, cure)
    limits.require_at_most(size, max(limits.ARCHIVE_BYTES, most), "bytes when unpacked", path, cure)
    for name in (member.filename for member in members if not stays_inside(member.filename)):
        raise MvsegError(f"{path} holds {name!r}, which would lie outside its folder. Pack it again without that.")
    if size > (free := shutil.disk_usage(scratch).free):
        raise MvsegError(f"Unpacking {path} takes {byte_size(size)}, and {byte_size(free)} is free. Free some space.")
