"""The names by which masks and split files refer to views."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

ViewsByName = Mapping[str, list[int]]


def suggested_name(scene: str, view: int) -> str:
    return f"{scene}-{view:06d}.png"


def views_by_name(scene: str, sources: Sequence[str]) -> ViewsByName:
    """The views that each name, without its extension, may mean: the suggested, the original or the exported one."""
    paths = [PurePosixPath(source.casefold() or "-").with_suffix("") for source in sources]
    numbered = any(path.name.isdigit() for path in paths)
    found = defaultdict(list)
    for view, path in enumerate(paths):
        names = {suggested_name(scene, view).casefold()[:-4], str(path), path.name, path.name.removesuffix(".color")}
        for name in names if numbered else names | {f"{view:06d}"}:
            found[name].append(view)
    return dict(found)


def find_views(by_name: ViewsByName, file_name: str) -> list[int]:
    path = PurePosixPath(file_name.casefold().replace("\\", "/") or "-")
    stems = [f"{path.parent.name}/{path.stem}", path.name, path.stem]
    # Tools keep the image's extension before their own, or add a word to the name, such as `_mask`.
    inner = PurePosixPath(path.stem)
    if inner.suffix[1:].isalpha():
        stems.append(inner.stem)
    stems += [path.stem.removesuffix(mark + word) for mark in "_-" for word in ("mask", "label", "labels")]
    return next((by_name[stem] for stem in stems if stem in by_name), [])
