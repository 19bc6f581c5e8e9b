"""One writer at a time in a scene or a run. The operating system frees the lock of a killed process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mvseg_cli.support.console import say
from mvseg_cli.support.files import cannot_write, remove_unfinished


@contextmanager
def locked(workspace_root: Path, folder: Path, tidy: bool = True) -> Iterator[None]:
    """May be nested within one thread. With `tidy`, it clears what killed writers left under the folder."""
    path = workspace_root / ".locks" / "-".join(folder.relative_to(workspace_root).parts)
    lock = FileLock(path, is_singleton=True)
    outermost = not lock.is_locked
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            say(f"Waiting for another mvseg command that is writing to {folder}.")
            lock.acquire()
    except OSError as error:
        raise cannot_write(folder, error) from error
    try:
        yield
    finally:
        if outermost and tidy:
            remove_unfinished(folder)
        lock.release()
