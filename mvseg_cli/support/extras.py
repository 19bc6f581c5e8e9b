"""Libraries that only some formats need, and that are not installed unasked."""

import importlib
from types import ModuleType

from mvseg_cli.support.errors import MvsegError


def from_extra(extra: str, module: str, needed_for: object) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MvsegError(
            f"Reading {needed_for} needs {module.partition('.')[0]}. Install it with: pip install 'mvseg[{extra}]'"
        ) from error
