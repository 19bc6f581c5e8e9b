"""Finding the files that a mesh refers to. None is ever read from outside the mesh's folder."""

import functools
import os
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Literal

from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import folders_in, named_inside, stays_inside

# Which textures to load: every one, those that are not missing, or none.
Textures = Literal["all", "present", "none"]
_SEARCH_DEPTH = 3


class Beside:
    def __init__(self, mesh: Path, textures: Textures) -> None:
        self._mesh, self.textures = mesh, textures
        # Those asked for. A missing one is listed too, as the mesh changes when it is put there.
        self.files: list[Path] = []

    def required(self, reference: str) -> Path:
        path = self._find(reference, self._mesh)
        if not path.is_file():
            raise MvsegError(f"{self._missing(reference, self._mesh)}.")
        return path

    def appearance(self, reference: str, origin: Path) -> Path | None:
        """A texture or a file of materials that `origin` names. None if the mesh is to do without."""
        path = self._find(reference, origin)
        if path.is_file():
            return path
        if self.textures == "all":
            cure = "pass --skip-missing-textures to render it untextured"
            raise MvsegError(f"{self._missing(reference, origin)}, or {cure}.")
        return None

    def _missing(self, reference: str, origin: Path) -> str:
        problem = "which is missing" if stays_inside(reference) else "outside its folder"
        return f"{origin} needs {reference!r}, {problem}. Put that file in {self._mesh.parent}"

    def _find(self, reference: str, origin: Path) -> Path:
        """Exporters often write a path on the artist's machine, so the name alone serves where the path does not."""
        parts = PureWindowsPath(reference).parts or ("-",)
        path = self._mesh.parent / parts[-1].strip(".\\/")
        if stays_inside(reference):
            path = named_inside(origin.parent, reference, origin)
        if not (stays_inside(reference) and path.is_file()) and (found := self._by_name[parts[-1].casefold()]):
            shared = {own: _shared_ending(own.parts, parts) for own in found}
            path, *others = (own for own in found if shared[own] == max(shared.values()))
            if others:
                raise MvsegError(f"{origin} needs {reference!r}, which may be {path} or {others[0]}. Correct the path.")
        self.files.append(path)
        return path

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found, folders = defaultdict(list), [self._mesh.parent]
        for _ in range(_SEARCH_DEPTH + 1):
            folders = [folder for folder in folders if os.access(folder, os.R_OK | os.X_OK)]
            for path in (path for folder in folders for path in sorted(folder.iterdir()) if path.is_file()):
                found[path.name.casefold()].append(path)
            folders = [child for folder in folders for child in folders_in(folder) if not child.is_symlink()]
        return found


def _shared_ending(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    same = [a.casefold() == b.casefold() for a, b in zip(first[::-1], second[::-1], strict=False)]
    return [*same, False].index(False)
