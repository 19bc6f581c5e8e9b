"""Putting a source's views into a scene, and its split: what render and import share."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, Self

from pydantic import model_validator

from mvseg_cli.geometry.holdout import held_out_photos, held_out_views
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.sources.view_table import SPLITS, read_split_rows
from mvseg_cli.store.manifest import Manifest, Record, Split
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import content_signature
from mvseg_cli.support.settings import Settings, Share, fingerprint

DEFAULT_HOLDOUT = 0.2


class SplitSettings(Settings):
    """With neither set, a scene keeps the split that it has."""

    holdout: Share | None = None
    split: Path | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.holdout is not None and self.split is not None:
            raise ValueError("Give --holdout or --split, not both.")
        return self


@dataclass(frozen=True)
class Plan:
    """The views that a source will give."""

    source: str
    fingerprint: str
    command: list[str]
    settings: Settings
    count: int
    size: tuple[int, int] | None
    layers: Mapping[str, LabelSpace]
    # The source's own split, if it has one.
    splits: list[str | None] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)


def require_replaceable(
    scene: Scene, source: str, views_fingerprint: str | None, settings: Settings, overwrite: bool
) -> None:
    """With no fingerprint yet, only what the settings show can be refused."""
    if not scene.manifest_path.exists():
        if scene.has_view_files() and not overwrite:
            raise MvsegError(f"{scene.folder} holds views but no scene.json. Pass --overwrite to build it anew.")
        return
    old = scene.contents["views"]
    changed = [key for key, value in settings.model_dump(mode="json").items() if old.settings.get(key) != value]
    same = old.fingerprint == views_fingerprint if views_fingerprint else not changed
    if not (same or overwrite or (not old.complete and scene.manifest.source == source)):
        how = (
            f"another {', '.join(changed).replace('_', '-')}"
            if changed and scene.manifest.source == source
            else f"other data ({scene.manifest.source})"
        )
        raise MvsegError(
            f"{scene.folder} has views made with {how}. Pass --overwrite to replace them, or choose another --name."
        )


def store_views(
    scene: Scene, plan: Plan, overwrite: bool, write: Callable[[Views, dict[str, Layer], list[int]], object]
) -> int:
    """Have `write` make the files that are missing or damaged, and count them. The scene must be locked."""
    require_replaceable(scene, plan.source, plan.fingerprint, plan.settings, overwrite)
    settings = plan.settings.model_dump(mode="json")
    records = {
        "views": Record(
            fingerprint=plan.fingerprint, rows=plan.count, command=plan.command, settings=settings, summary=plan.summary
        )
    }
    for name, space in plan.layers.items():
        own, inputs = fingerprint(plan.fingerprint, name), {"views": plan.fingerprint}
        records[name] = Record(fingerprint=own, rows=plan.count, command=plan.command, inputs=inputs, label_space=space)
    if scene.manifest_path.exists() and scene.contents["views"].fingerprint == plan.fingerprint:
        records["views"].summary["source_split"] = scene.contents["views"].summary.get("source_split")
        # A layer that a later command has replaced is that command's now.
        records = {name: r for name, r in records.items() if scene.contents.get(name, r).fingerprint == r.fingerprint}
    else:
        if scene.manifest_path.exists():
            scene.remove_side_files()
        scene.manifest = Manifest(source=plan.source, size=plan.size)
    scene.manifest.source = plan.source
    files = scene.begin(records)
    scene.remove_unlisted()
    views = Views(*scene.files_of("views", records["views"]))
    write(views, {name: Layer(*scene.files_of(name, records[name])) for name in records if name != "views"}, files)
    # The split goes into the same save that marks the views whole.
    _adopt_source_split(scene, views, records["views"], plan.splits)
    scene.finish(records)
    return len(files)


def _adopt_source_split(scene: Scene, views: Views, record: Record, splits: list[str | None]) -> None:
    """Only when it is new or has changed, so that a split which the user chose since then stays."""
    if record.summary.get("source_split") != fingerprint(splits):
        record.summary["source_split"] = fingerprint(splits)
        scene.manifest.held_out = _from_names(splits) if any(splits) else _by_fraction(scene, views, DEFAULT_HOLDOUT)


def files_fingerprint(workspace: Workspace, files_by_view: list[list[Path]]) -> str:
    """Of the files' contents, so that a moved folder is the same data and an edited mask is not."""
    batches = [files_by_view[start : start + 256] for start in range(0, len(files_by_view), 256)]
    return fingerprint(
        workspace.workers.run([partial(_signatures, batch) for batch in batches], "reading", list(map(len, batches)))
    )


def _signatures(files_by_view: list[list[Path]]) -> str:
    return fingerprint([list(map(content_signature, files)) for files in files_by_view])


def apply_split(scene: Scene, settings: SplitSettings) -> None:
    if settings.split is not None:
        held_out = _from_file(scene, settings.split)
    elif settings.holdout is not None:
        held_out = _by_fraction(scene, scene.views, settings.holdout)
    else:
        return
    if held_out != scene.manifest.held_out:
        scene.manifest.held_out = held_out
        scene.save()


def describe(scene: Scene, verb: str, files_written: int) -> None:
    size = "{}x{} views".format(*scene.size) if scene.posed else "photos"
    layers = f" with {', '.join(scene.layer_names())}" if scene.layer_names() else ""
    held_out = len(scene.held_out())
    say(
        f"{scene.name}: {verb if files_written else 'already has'} {len(scene):,} {size}{layers}; "
        f"{held_out:,} held out."
    )


def _by_fraction(scene: Scene, views: Views, fraction: float) -> dict[Split, list[int]]:
    held = (
        held_out_views(views.cameras().positions, fraction) if scene.posed else held_out_photos(views.count, fraction)
    )
    return {"test": held.tolist()}


def _from_names(names: list[str | None]) -> dict[Split, list[int]]:
    return {
        split: [i for i, name in enumerate(names) if SPLITS[name or "train"] == split]
        for split in ("validation", "test")
    }


def _from_file(scene: Scene, path: Path) -> dict[Split, list[int]]:
    """Views that the file does not list are for training."""
    by_name = views_by_name(scene)
    names: list[str | None] = [None] * len(scene)
    for row, split in read_split_rows(path):
        if row["view"]:
            view = row.whole_number("view", len(scene) - 1)
        elif len(matches := find_views(by_name, row["source"])) == 1:
            view = matches[0]
        else:
            raise MvsegError(
                f"{row.place}: {row['source']!r} matches {len(matches)} views of {scene.name}. Give its view index."
            )
        if names[view] not in (None, split):
            raise MvsegError(f"{row.place}: view {view} is in two splits. Keep one.")
        names[view] = split
    return _from_names(names)


def suggested_name(scene: Scene, view: int) -> str:
    return f"{scene.name}-{view:06d}.png"


def views_by_name(scene: Scene) -> dict[str, list[int]]:
    """The views that each name, without its extension, may mean: the suggested, the original or the exported one."""
    sources = [PurePosixPath(source.casefold() or "-").with_suffix("") for source in scene.views.sources()]
    numbered = any(source.name.isdigit() for source in sources)
    found = defaultdict(list)
    for view, source in enumerate(sources):
        names = {
            suggested_name(scene, view).casefold()[:-4],
            str(source),
            source.name,
            source.name.removesuffix(".color"),
        }
        for name in names if numbered else names | {f"{view:06d}"}:
            found[name].append(view)
    return dict(found)


def find_views(by_name: Mapping[str, list[int]], file_name: str) -> list[int]:
    path = PurePosixPath(file_name.casefold().replace("\\", "/") or "-")
    stems = [f"{path.parent.name}/{path.stem}", path.name, path.stem, PurePosixPath(path.stem).stem]
    # Tools add a word to the name, such as `_mask`, or keep the image's extension before their own.
    stems = stems[:3] + [stems[3]] * PurePosixPath(path.stem).suffix[1:].isalpha()
    stems += [path.stem.removesuffix(mark + word) for mark in "_-" for word in ("mask", "label", "labels")]
    return next((by_name[stem] for stem in stems if stem in by_name), [])
