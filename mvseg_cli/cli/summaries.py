"""What the commands say of the results that the stages return."""

from __future__ import annotations

import textwrap
from collections import Counter
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from mvseg_cli.labels.layers import DRAWN, REGIONS, Subject
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.stages.scores import describe_distance
from mvseg_cli.store.manifest import Split
from mvseg_cli.store.records import (
    FEATURES,
    PAIRS,
    SHARDS,
    SURFACE,
    VIEWS,
    FeaturesRecord,
    PairsRecord,
    PropagatedRecord,
    RemappedRecord,
    Spread,
    SurfaceRecord,
)
from mvseg_cli.store.scene import SKIPPED_PHOTOS, Scene, map_table, storey_picture
from mvseg_cli.store.views import MIN_DEPTH_SHARE
from mvseg_cli.support.console import byte_size, some_of

if TYPE_CHECKING:
    from mvseg_cli.stages.export import Exported
    from mvseg_cli.stages.labels import Labelled
    from mvseg_cli.stages.suggest import Suggestion
    from mvseg_cli.store.runs import Run

_NO_EXIF = "If the masks lie as the pixels are stored, pass --no-exif --overwrite."
_SUSPECT_UNLABELLED = 0.2
_SCORES = {"pixel_accuracy": "pixel accuracy", "mean_class_accuracy": "mean class accuracy", "miou": "mIoU"}


def _views(scene: Scene, verb: str) -> list[str]:
    size = "{}x{} views".format(*scene.size) if scene.posed else "photos"
    layers = f" with {', '.join(layer.name for layer in scene.layers())}" if scene.layers() else ""
    verb = verb if VIEWS in scene.built else "already has"
    lines = [f"{scene.name}: {verb} {len(scene):,} {size}{layers}; {len(scene.held_out()):,} held out."]
    if unused := len(scene.split("unused")):
        lines.append(f"  {unused:,} more are kept out of training, as they are near-duplicates of held-out views.")
    in_use, waiting = scene.mask_counts()
    if in_use or waiting:
        lines.append(f"  {in_use:,} views have your masks.")
        if waiting:
            lines[-1] += f" {waiting:,} masks have no view now, and are kept in {scene.annotations_folder}."
    return lines


def _by_name(pixels: np.ndarray, space: LabelSpace) -> Counter[str]:
    return Counter({space.classes.get(i, ""): int(pixels[i]) for i in np.flatnonzero(pixels).tolist()})


def _class_shares(pixels: Counter[str], shifting: str | None) -> list[str]:
    """Wrong names show at a glance, as when a room is mostly sky."""
    total = max(1, pixels.total())
    shares = [f"{name or '(unlabelled)'} {count / total:.1%}" for name, count in pixels.most_common()]
    lines = textwrap.wrap(f"Classes: {some_of(shares, 60)}.", 118, initial_indent="  ", subsequent_indent="    ")
    if shifting and pixels[""] > _SUSPECT_UNLABELLED * total:
        lines.append(f"  If these are the wrong names because 0 is the list's first class, pass {shifting}.")
    return lines


def rendered(scene: Scene) -> str:
    record, lines = scene.views_record, _views(scene, "rendered")
    if record.storeys and VIEWS in scene.built:
        floors = "; ".join(f"{own.points} points on the floor at y = {own.floor_y:.2f}" for own in record.storeys)
        dropped = ", ".join(f"{count} {reason}" for reason, count in record.dropped.items()) or "none"
        lines.append(f"  {floors} (up axis {record.up}; dropped {dropped}). See {scene.folder / storey_picture(0)}.")
    if empty := np.count_nonzero(scene.cameras.depth_share < MIN_DEPTH_SHARE):
        lines.append(f"  {empty:,} views show almost nothing.")
        if record.settings["poses"]:
            lines[-1] += " Poses must be world_from_camera with OpenCV axes, in a Y-up world."
    return "\n".join(lines)


def imported(scene: Scene) -> str:
    record, lines = scene.views_record, _views(scene, "imported")
    if record.turned and not scene.posed:
        lines.append(
            f"  {len(record.turned):,} photos were turned by their EXIF tags, as a viewer shows them. {_NO_EXIF}"
        )
    for layer in scene.labels_of("classes", "truth"):
        if record.turned and scene.posed and record.settings.get("exif"):
            lines.append(
                f"  Labels of frames with an EXIF tag were turned back from how a viewer shows them. {_NO_EXIF}"
            )
        names, by_name = layer.label_space.classes, _by_name(scene.layer(layer.name).pixels_by_id(), layer.label_space)
        could_shift = bool(names) and names[max(names)] not in by_name
        lines += _class_shares(by_name, "--id-offset 1 --overwrite" if could_shift else None)
    if record.skipped:
        mismatched = len(record.rejected)
        lines.append(
            f"  It skipped {record.skipped - mismatched:,} missing and {mismatched:,} mismatched, "
            f"listed in {scene.folder / SKIPPED_PHOTOS}."
        )
    if scene.posed and not scene.cameras.usable.all():
        cameras = scene.cameras
        no_pose, no_depth = np.count_nonzero(~cameras.has_pose), np.count_nonzero(cameras.has_pose & ~cameras.usable)
        lines.append(
            f"  {no_pose:,} frames have no usable pose and {no_depth:,} too little depth; they will not be paired."
        )
    return "\n".join(lines)


def split(scene: Scene) -> str:
    counts = [f"{len(scene.split(name)):,} {name}" for name in get_args(Split) if len(scene.split(name))]
    return f"{scene.name}: {len(scene):,} views: {', '.join(counts)}."


def paired(scene: Scene) -> str:
    from mvseg_cli.geometry.pairing import in_band
    from mvseg_cli.stages.pairs import SCORES, stored_pair_settings, suggest_band

    record, settings, iou = scene.current(PAIRS, PairsRecord), stored_pair_settings(scene), scene.pairs().iou
    how = "reused scores" if PAIRS in scene.built else "unchanged"
    if SCORES in scene.built:
        how = "exact" if settings.exact else "sampled"
    (low, high), usable, inside = settings.iou, int(scene.cameras.usable.sum()), int(in_band(iou, settings.iou).sum())
    lines = [
        f"{scene.name}: selected {record.selected:,} of {record.candidates:,} candidate pairs, "
        f"with IoU from {low:g} to {high:g} ({how})."
    ]
    if usable < len(scene):
        lines.append(f"  Left out {len(scene) - usable:,} views with no pose, or with depth on under 10% of pixels.")
    if record.paired_views < usable:
        lines.append(f"  Thinned {usable:,} views to {record.paired_views:,} keyframes; --all-frames pairs them all.")
    if record.groups:
        lines.append(f"  The views are crowded, so they were paired in {record.groups} random groups.")
    if record.selected < inside or record.groups:
        lines.append(
            f"  {inside:,} are in the band, and each view nominated at most {settings.max_per_view}; "
            "--max-per-view 0 keeps all."
        )
    counts, edges = np.histogram(iou, 10, (0, 1))
    for count, edge in zip(counts, edges, strict=False):
        mark = "#" if low - 1e-9 <= edge + 0.05 <= high + 1e-9 else "-"
        lines.append(f"  {edge:.1f}-{edge + 0.1:.1f} {count:>10,} {mark * int(np.ceil(40 * count / counts.max()))}")
    if not inside:
        lines.append(f"  The band is empty. {suggest_band(scene)}")
    return "\n".join(lines)


def precomputed(scene: Scene) -> str:
    shards, verb = scene.shards, "stored" if scene.built & {REGIONS, SHARDS} else "already has"
    size = byte_size(shards.size_on_disk())
    text = f"{scene.name}: {verb} {shards.count:,} pairs in {len(shards.files()):,} shards ({size})."
    if PAIRS in scene.built:
        text += " It found them first, with IoU from {:g} to {:g}.".format(*scene.contents[PAIRS].settings["iou"])
    return text


def remapped(scene: Scene) -> str:
    lines = []
    for record in scene.layers():
        if isinstance(record, RemappedRecord):
            own = scene.annotations.class_maps.get(record.subject)
            table = f"your {own.origin}; --reset drops it" if own else scene.folder / map_table(record.name)
            largest = f" Largest: {some_of(record.unmapped)}." if record.unmapped else ""
            lines.append(
                f"{scene.name}: {', '.join(record.inputs)} to {record.label_space.name}; "
                f"{record.unmapped_share:.1%} of labelled pixels are left unmapped.{largest} Table: {table}"
            )
    return "\n".join(lines)


def suggested(result: Suggestion) -> str:
    they = f"With the {len(result.done)} already labelled they" if result.done else "They"
    return (
        f"{result.scene.name}: wrote {len(result.training)} training and {len(result.held_out)} held-out views to "
        f"{result.folder}. {they} see {result.coverage:.0%} of the surface in view."
    )


def labelled(result: Labelled) -> str:
    scene, total = result.scene, len(result.scene.masks(result.subject))
    masks = "material masks" if result.subject == "materials" else "masks"
    lines = [] if result.clicks else [f"{scene.name}: the layer of its {masks}, on {total} views, is up to date."]
    if result.pixels:
        held_out = len(set(result.views) & set(scene.held_out()))
        lines = [
            f"{scene.name}: stored {len(result.views)} {masks} ({total} views in all); "
            f"{held_out} fell in the held-out split, and serve evaluation only."
        ]
    if result.clicks:
        lines.append(f"{scene.name}: stored {result.clicks:,} points as clicks.")
    if result.set_aside:
        lines.append(f"  {result.set_aside} were drawn on views that it does not have now, and are kept for them.")
    if result.class_list:
        lines.append(f"  Names from {result.class_list}.")
    if result.pixels:
        lines += _class_shares(result.pixels, "--id-offset 1 --replace" if result.could_shift else None)
    if result.turned:
        advice = _NO_EXIF.replace("--overwrite", "--replace")
        lines.append(f"  {result.turned} were turned back, as a viewer turns their photos by an EXIF tag. {advice}")
    sources = scene.views.sources() if result.contradictions else []
    for own in result.contradictions[:8]:
        (a, b), (first, second) = own.views, own.names
        lines.append(
            f"  Views {a} ({sources[a]}) and {b} ({sources[b]}) contradict each other: "
            f"{own.share:.1%} of view {a} is {first} there and {second} in view {b}."
        )
    if len(result.contradictions) > 8:
        lines.append(f"  There are {len(result.contradictions) - 8} smaller contradictions.")
    for view, mask in result.lost:
        lines.append(
            f"  The mask of view {view} is lost, and no longer counts. It came from {mask.origin or 'a file'}."
        )
    return "\n".join(lines)


def annotated(scene: Scene, subject: Subject) -> str:
    clicks, drawn = scene.clicks(subject), scene.masks(subject).keys()
    held_out = len(drawn & set(scene.held_out()))
    return (
        f"{scene.name}: {sum(map(len, clicks.values())):,} clicks. You have labelled in "
        f"{len(drawn | clicks.keys()) - held_out:,} training and {held_out:,} held-out views."
    )


def fused(scene: Scene) -> str:
    record, features = scene.current(SURFACE, SurfaceRecord), scene.record(FEATURES, FeaturesRecord)
    text = f"{scene.name}: its surface has {record.cells:,} cells of {100 * record.cell_metres:g} cm"
    text += f", in {record.segments:,} segments"
    return text + (f" with features from {features.encoder}." if features and scene.has(FEATURES) else ".")


def propagated(scene: Scene, subject: Subject = "classes") -> str:
    record, training = scene.current(DRAWN[subject].propagated, PropagatedRecord), scene.split("train")
    clicks = sum(map(len, scene.clicks(subject).values()))
    given = [f"{len(record.sources)} labelled views"] * bool(record.sources) + [f"{clicks:,} clicks"] * bool(clicks)
    lines = [
        f"{scene.name}: {' and '.join(given)} now label {record.pixel_share:.1%} of all the pixels "
        f"of its {len(training):,} training views{' with materials' if subject == 'materials' else ''}."
    ]
    lines += _class_shares(_by_name(scene.layer(record.name).pixels_by_id(training), record.label_space), None)
    if record.miou is not None:
        lines.append(f"  On the other training views {_accuracy(record)}")
    if record.held_out:
        lines.append(f"  On {record.held_out.views:,} held-out views {_accuracy(record.held_out)}")
    elif scene.held_out():
        lines.append("  To measure how right they are, label some held-out views, as in `mvseg annotate`.")
    return "\n".join(lines)


def _accuracy(scored: PropagatedRecord | Spread) -> str:
    return (
        f"they cover {scored.coverage:.1%} of the labelled pixels, and are right on {scored.accuracy:.1%} of those "
        f"(mIoU {scored.miou:.3f})."
    )


def exported(result: Exported) -> str:
    what = f"the {result.layer} labels of " if result.layer else ""
    return f"{result.scene.name}: exported {what}{result.views:,} views to {result.folder}."


def trained(run: Run) -> str:
    if not run.built:
        return f"{run.name}: already trained for {run.config.steps:,} steps."
    return f"{run.name}: wrote {run.checkpoint_path}; last loss {run.metrics()[-1]['loss']:.3f}."


def score_table(result: dict[str, Any], per_class: bool = True) -> str:
    lines = []
    if per_class:
        lines.append(f"{'class':<28}{'pixels':>14}{'accuracy':>10}{'IoU':>8}")
        for row in result["classes"]:
            lines.append(f"{row['name'][:27]:<28}{row['pixels']:>14,}{row['accuracy']:>10.3f}{row['iou']:>8.3f}")
        lines.append("")
    lines.append(
        f"{result['run']} at step {result['step']:,} of {result['steps']:,}, "
        f"on {result['views']:,} {result['split']} views of {some_of(result['scenes'])}. "
        f"It started from {result['init']}."
    )
    for key, name in _SCORES.items():
        paper = f"   (paper: {result['paper'][key]:.3f})" if "paper" in result else ""
        lines.append(f"  {name:<20}{result[key]:.3f}{paper}")
    if "relit_miou" in result:
        lines.append(f"  {'mIoU in other light':<20}{result['relit_miou']:.3f}")
    lines += [_scene_score(row) for row in result["rows"]]
    if result["classes_not_in_head"]:
        lines.append(f"  Never met in training, and scored as 0: {', '.join(result['classes_not_in_head'])}.")
    return "\n".join(lines)


def _scene_score(row: dict[str, Any]) -> str:
    return f"  {row['scene']}: {row['split']} mIoU {row['miou']:.3f}; {describe_distance(row)}."


def status(found: dict[str, Any]) -> str:
    lines = [found["workspace"] + ("" if found["scenes"] or found["runs"] else " is empty.")]
    for scene in found["scenes"]:
        size = "{}x{} views".format(*scene["size"]) if scene["size"] else "photos"
        masks = f", {scene['masks']:,} masks" if scene["masks"] else ""
        if scene["clicks"]:
            masks += f", {scene['clicks']:,} clicks"
        if scene["masks_without_view"]:
            masks += f", {scene['masks_without_view']:,} masks without a view"
        lines.append(
            f"scene {scene['name']}: {scene['views']:,} {size}, {scene['held_out']:,} held out{masks}, "
            f"from {scene['source']}"
        )
        lines += [_content_line(name, content) for name, content in scene["contents"].items()]
    for run in found["runs"]:
        score = (
            f"; {run['scores']['split']} mIoU {run['scores']['miou']:.3f}"
            if run["scores"] and not run["scores_by_scene"]
            else ""
        )
        lines.append(
            f"run {run['name']}: {run['recipe']}, step {run['step']:,} of {run['steps']:,}, from {run['init']}{score}"
        )
        lines += map(_scene_score, run["scores_by_scene"])
    return "\n".join(lines)


def _content_line(name: str, content: dict[str, Any]) -> str:
    details = []
    if "selected" in content:
        details.append(f"{content['selected']:,} of {content['candidates']:,} selected")
    if "classes" in content:
        details.append(f"{content['classes']} classes ({content['label_space']})")
    if content["other_variants"]:
        details.append(f"{content['other_variants']} other variants")
    return f"  {name:<19}{content['role']:<9}{content['state']:<12}{', '.join(details)}".rstrip()
