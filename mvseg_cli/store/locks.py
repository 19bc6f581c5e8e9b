"""One writer at a time in a scene or a run, and any number of readers. A killed process's locks free themselves."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mvseg_cli.support.console import say
from mvseg_cli.support.files import cannot_write, is_writable, remove_unfinished

_LOCKS = ".locks"


@contextmanager
def locked(workspace_root: Path, folder: Path, tidy: bool = True, wait: bool = True) -> Iterator[None]:
    """May be nested within one thread. With `tidy`, it clears what killed writers left under the folder.

    Without `wait`, it raises TimeoutError where another command is writing.
    """
    path = workspace_root / _LOCKS / "-".join(folder.relative_to(workspace_root).parts)
    lock = FileLock(path, is_singleton=True)
    outermost = not lock.is_locked
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if not wait:
                raise
            say(f"Waiting for another mvseg command that is writing to {folder}.")
            lock.acquire()
    except Timeout:
        raise
    except OSError as error:
        raise cannot_write(folder, error) from error
    try:
        yield
    finally:
        if outermost and tidy:
            remove_unfinished(folder)
        lock.release()


@contextmanager
def keeping_files(workspace_root: Path) -> Iterator[None]:
    """While any command holds this, no other deletes the data that it has replaced."""
    with ExitStack() as stack:
        # A user who cannot write to the workspace can still read it.
        with suppress(OSError):
            if is_writable(workspace_root):
                fcntl.flock(stack.enter_context(_readers_file(workspace_root)), fcntl.LOCK_SH)
        yield


@contextmanager
def excluding_readers(workspace_root: Path) -> Iterator[bool]:
    """Gives whether no command holds `keeping_files`. If so, none can take it until this is left."""
    with _readers_file(workspace_root) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        except BlockingIOError:
            alone = False
        yield alone


@contextmanager
def _readers_file(workspace_root: Path) -> Iterator[int]:
    (workspace_root / _LOCKS).mkdir(exist_ok=True)
    descriptor = os.open(workspace_root / _LOCKS / "readers", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
