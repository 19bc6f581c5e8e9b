"""The split stage: which views are held out. A view keeps its split until somebody changes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mvseg_cli.geometry import holdout
from mvseg_cli.settings.data import DEFAULT_HOLDOUT, SplitSettings
from mvseg_cli.sources.masks.names import stems_of
from mvseg_cli.sources.view_table import read_split_rows
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.scenes import for_each
from mvseg_cli.stages.view_names import view_names
from mvseg_cli.store.manifest import Split
from mvseg_cli.store.records import VIEWS
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import limits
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
                if changing or not follows_annotations(scene):
                    apply_splits(scene)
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
        names = _by_fraction(views, annotations.holdout or 0)
        new, known = np.flatnonzero(is_new), np.flatnonzero(np.logical_not(is_new))
        if views.poses is not None and len(known) and annotations.holdout:
            # A spot that is held out stays so, and one that was trained on is no test.
            for view, beside in zip(new, holdout.nearest_position(views.poses, new, known, holdout.NEAR), strict=True):
                names[view] = annotations.splits[ids[beside]] if beside >= 0 else names[view]
        annotations.splits = dict(zip(ids, names, strict=True)) | annotations.splits


def change_split(scene: Scene, views: ViewList, fraction: float | None, file: str | Path | None) -> None:
    """Do as the user asks, if they ask for anything new."""
    annotations = scene.annotations
    if file:
        names = _from_file(scene, views, Path(file))
    elif fraction is not None and fraction != annotations.holdout:
        names = _by_fraction(views, fraction)
    else:
        return
    annotations.holdout = fraction
    annotations.splits.update(zip(scene.manifest.view_ids, names, strict=True))


def apply_splits(scene: Scene) -> None:
    """Have the manifest follow the annotations, and keep near-duplicates of held-out views out of training."""
    scene.manifest.held_out = held_out_as_annotated(scene)
    training, held = scene.split("train"), np.array(scene.held_out())
    if len(training) and len(held) and scene.has(VIEWS):
        unused = np.union1d(scene.split("unused"), training[_too_alike(scene, training, held)])
        if len(unused):
            scene.manifest.held_out["unused"] = unused.tolist()


def held_out_as_annotated(scene: Scene) -> dict[Split, list[int]]:
    held_out: dict[Split, list[int]] = {}
    for view, name in enumerate(_annotated(scene)):
        if name != "train":
            held_out.setdefault(name, []).append(view)
    return held_out


def follows_annotations(scene: Scene) -> bool:
    pairs = zip(scene.split_names(), _annotated(scene), strict=True)
    return all(name == annotated or (name, annotated) == ("unused", "train") for name, annotated in pairs)


def _annotated(scene: Scene) -> list[Split]:
    return [scene.annotations.splits.get(view_id, "train") for view_id in scene.manifest.view_ids]


def _too_alike(scene: Scene, training: np.ndarray, held: np.ndarray) -> np.ndarray:
    if scene.posed:
        # A split that somebody wrote out is overruled only for what is the same view twice.
        reach = holdout.VERY_NEAR if scene.annotations.holdout is None else holdout.NEAR
        return holdout.near_views(scene.views.cameras().world_from_camera, training, held, reach)
    thumbnails = scene.views.thumbnails()
    nearest = holdout.nearest_thumbnails(thumbnails[training], thumbnails[held])[:, 0]
    # Where most photos look like the held-out ones, as under a fixed camera, the look tells nothing.
    tests = (nearest <= limit for limit in (holdout.ALIKE, 0))
    return next((alike for alike in tests if alike.mean() <= 0.5), np.zeros(len(training), bool))


def _by_fraction(views: ViewList, fraction: float) -> list[Split]:
    count = len(views.sources)
    if views.poses is None:
        held = holdout.held_out_photos(count, fraction)
    else:
        held = holdout.held_out_views(views.poses, fraction)
    return ["test" if is_held else "train" for is_held in np.isin(np.arange(count), held)]


def _from_file(scene: Scene, views: ViewList, path: Path) -> list[Split]:
    """Views that the file does not list are for training."""
    names = view_names(scene.name, views.sources)
    listed: dict[int, Split] = {}
    for row, name in read_split_rows(path):
        stems = stems_of(row["source"]) if row["source"] else []
        named = [match.view for match in next(names.matches(stems), [])]
        if row["view"]:
            view = row.whole_number("view", limits.VIEWS if row["source"] else len(views.sources) - 1)
            if row["source"] and view not in named:
                raise MvsegError(
                    f"{row.origin}: {row['source']!r} is not view {view} of {scene.name}, whose views count from 0. "
                    "Remove the column that is wrong."
                )
        elif len(named) == 1:
            view = named[0]
        else:
            raise MvsegError(
                f"{row.origin}: {row['source']!r} matches {len(named)} views of {scene.name}. Give its view index."
            )
        if listed.setdefault(view, name) != name:
            raise MvsegError(f"{row.origin}: view {view} is in two splits. Keep one.")
    return [listed.get(view, "train") for view in range(len(views.sources))]
