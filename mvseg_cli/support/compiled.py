"""The one way that hot loops are compiled: cached between runs, and releasing the GIL."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from mvseg_cli.support.console import say

Function = TypeVar("Function", bound=Callable[..., Any])


class _FirstCompilation(event.Listener):
    """Explains the pause on a first run to someone who is watching."""

    said = False

    def on_start(self, _: event.Event) -> None:
        if not self.said and sys.stderr.isatty():
            say("Compiling for this processor. This takes up to half a minute, and happens once.")
        self.said = True

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _FirstCompilation())


def kernel(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """A kernel's helper. It cannot allocate, and so needs no reference counting of its array arguments."""
    options: Any = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))
