"""The split stage: which views are held out. A view keeps its split until somebody changes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.holdout import held_out_photos, held_out_views
from mvseg_cli.settings.data import DEFAULT_HOLDOUT, SplitSettings
from mvseg_cli.sources.view_table import read_split_rows
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.scenes import for_each
from mvseg_cli.stages.view_names import find_views, views_by_name
from mvseg_cli.store.manifest import Split
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError


@dataclass(frozen=True)
class ViewList:
    """What a split is chosen from. It is known before any view is stored."""

    sources: Sequence[str]
    # None for unposed photos.
    poses: np.ndarray | None

    @classmethod
    def of(cls, scene: Scene) -> "ViewList":
        return cls(scene.views.sources(), scene.cameras.world_from_camera if scene.posed else None)


@takes(SplitSettings)
def split(workspace: Workspace, settings: SplitSettings) -> list[Scene]:
    """Change the scenes' splits. With neither `holdout` nor `file`, only restore what records them."""

    def one(scene: Scene) -> Scene:
        changing = settings.holdout is not None or settings.file
        if changing or scene.writable:
            with scene.locked():
                if changing:
                    change_split(scene, ViewList.of(scene), settings.holdout, settings.file)
                scene.manifest.held_out = held_out_by_annotations(scene)
        return scene

    return for_each(workspace, workspace.scenes(settings.scenes), one)


def assign_splits(scene: Scene, views: ViewList, stated: Sequence[Split | None]) -> None:
    """Give a split to each view that has none. `stated` is the source's own, which counts when it is new or changed."""
    annotations, ids = scene.annotations, scene.manifest.view_ids
    is_new = [view_id not in annotations.splits for view_id in ids]
    if any(stated):
        from_source = {view_id: split or "train" for view_id, split in zip(ids, stated, strict=True)}
        before = from_source if annotations.source_splits is None else annotations.source_splits
        changed = {view_id: split for view_id, split in from_source.items() if before.get(view_id) != split}
        annotations.splits = from_source | annotations.splits | changed
        annotations.source_splits = before | from_source
        if changed.keys() == from_source.keys():
            annotations.holdout = None
    elif any(is_new):
        if annotations.holdout is None and all(is_new):
            annotations.holdout = DEFAULT_HOLDOUT
        by_rule = dict(zip(ids, _by_fraction(views, annotations.holdout or 0), strict=True))
        annotations.splits = by_rule | annotations.splits


def change_split(scene: Scene, views: ViewList, holdout: float | None, file: str | Path | None) -> None:
    """Do as the user asks, if they ask for anything new."""
    annotations = scene.annotations
    if file:
        names = _from_file(scene, views, Path(file))
    elif holdout is not None and holdout != annotations.holdout:
        names = _by_fraction(views, holdout)
    else:
        return
    annotations.holdout = holdout
    annotations.splits.update(zip(scene.manifest.view_ids, names, strict=True))


def held_out_by_annotations(scene: Scene) -> dict[Split, list[int]]:
    held_out: dict[Split, list[int]] = {}
    for view, view_id in enumerate(scene.manifest.view_ids):
        if (name := scene.annotations.splits.get(view_id, "train")) != "train":
            held_out.setdefault(name, []).append(view)
    return held_out


def _by_fraction(views: ViewList, fraction: float) -> list[Split]:
    count = len(views.sources)
    held = held_out_photos(count, fraction) if views.poses is None else held_out_views(views.poses[:, :3, 3], fraction)
    return ["test" if is_held else "train" for is_held in np.isin(np.arange(count), held)]


def _from_file(scene: Scene, views: ViewList, path: Path) -> list[Split]:
    """Views that the file does not list are for training."""
    by_name = views_by_name(scene.name, views.sources)
    listed: dict[int, Split] = {}
    for row, name in read_split_rows(path):
        if row["view"]:
            view = row.whole_number("view", len(views.sources) - 1)
        elif len(matches := find_views(by_name, row["source"])) == 1:
            view = matches[0]
        else:
            raise MvsegError(
                f"{row.origin}: {row['source']!r} matches {len(matches)} views of {scene.name}. Give its view index."
            )
        if listed.setdefault(view, name) != name:
            raise MvsegError(f"{row.origin}: view {view} is in two splits. Keep one.")
    return [listed.get(view, "train") for view in range(len(views.sources))]
