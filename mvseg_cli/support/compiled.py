"""The one way that hot loops are compiled: cached between runs, and releasing the GIL."""

import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from mvseg_cli.support.console import say

Function = TypeVar("Function", bound=Callable[..., Any])


class _FirstCompilation(event.Listener):
    """Explains the pause on a first run."""

    said = False

    def on_start(self, _: event.Event) -> None:
        if not self.said:
            say("Compiling for this processor. This takes up to a minute, and happens once.")
        self.said = True

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _FirstCompilation())


@functools.cache
def _sources_digest(module: str) -> str:
    """Of a module, and of all the modules of its package that it imports, directly or not."""
    package = module.partition(".")[0]
    imports = re.compile(rf"^from ({package}[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
    sources: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name not in sources and (path := getattr(sys.modules.get(name), "__file__", None)):
            sources[name] = Path(path).read_text(encoding="utf-8")
            for parent, names in imports.findall(sources[name]):
                pending += [parent, *(f"{parent}.{own}" for own in re.findall(r"\w+", names))]
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


def kernel(function: Function) -> Function:
    dispatcher: Any = numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    # numba would notice changes only in the kernel's own file, and not in the helpers and constants that it imports.
    dispatcher._cache._cache_file._source_stamp = _sources_digest(function.__module__)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """A kernel's helper. It cannot allocate, and so needs no reference counting of its array arguments."""
    options: Any = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))
