"""What the report shows of one scene."""

from typing import Any

import numpy as np

from mvseg_cli.labels.layers import DRAWN
from mvseg_cli.stages.mask_layer import MaskLayer, rebuild_command
from mvseg_cli.stages.pairs import stored_pair_settings
from mvseg_cli.store.records import PAIRS, Record
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import command_line
from mvseg_cli.web.classes import class_tables, labelled_views, propagated_record
from mvseg_cli.web.colors import ClassColors
from mvseg_cli.web.explorer import explorer_data
from mvseg_cli.web.maps import storey_maps
from mvseg_cli.web.pictures import embedded, pair_pictures

_BINS = 20


def scene_row(scene: Scene) -> dict[str, Any]:
    """From its JSON files alone, as there may be hundreds."""
    missing = [
        (name, scene.state(name), _repair(record)) for name, record in scene.contents.items() if not scene.has(name)
    ]
    if any(scene.is_annotated(subject) and not MaskLayer(scene, subject).record() for subject in DRAWN):
        missing.append(("the layer of its masks and clicks", "not built", command_line(*rebuild_command(scene))))
    return {
        "name": scene.name,
        "count": len(scene),
        "size": scene.manifest.size,
        "held_out": len(scene.held_out()),
        "masks": scene.mask_counts()[0],
        "masks_without_view": scene.mask_counts()[1],
        "clicks": scene.click_count(),
        "current": [name for name in scene.contents if scene.has(name)],
        "missing": missing,
    }


def scene_section(workspace: Workspace, scene: Scene, colors: ClassColors, view_bytes: int) -> dict[str, Any]:
    explorer = explorer_data(workspace, scene, colors, labelled_views(scene), view_bytes)
    shown = np.array([view["view"] for view in explorer["views"]])
    has_map = scene.posed and scene.cameras.has_pose.any()
    return scene_row(scene) | {
        "explorer": explorer | {"name": scene.name, "maps": storey_maps(workspace, scene, shown) if has_map else []},
        "pairs": _pairs(scene) if scene.has(PAIRS) else None,
        "tables": class_tables(scene, colors),
        "propagated": _propagated(scene),
    }


def _repair(record: Record) -> str:
    """A command that names a path is left to `verify`."""
    return command_line(*(["verify"] if any("/" in word for word in record.command) else record.command))


def _pairs(scene: Scene) -> dict[str, Any]:
    table = scene.pairs()
    counts = np.histogram(table.iou[table.iou > 0], _BINS, (0, 1))[0]
    chosen = np.histogram(table.iou[table.selected], _BINS, (0, 1))[0]
    by_iou = np.flatnonzero(table.selected)[np.argsort(table.iou[table.selected], kind="stable")]
    samples = []
    for third in np.array_split(by_iou, 3)[::-1]:
        if len(third):
            # Of a few, the pair with the most detail: two views of a bare wall show nothing.
            few = third[:: len(third) // 12 + 1]
            row = max(
                few, key=lambda r: min(len(embedded(scene.views.color(v), 160)) for v in (table.a[r], table.b[r]))
            )
            facts = {name: float(getattr(table, name)[row]) for name in ("iou", "distance", "angle")}
            samples.append(facts | {"pictures": pair_pictures(scene, int(table.a[row]), int(table.b[row]))})
    return {
        "band": stored_pair_settings(scene).iou,
        "candidates": len(table.iou),
        "disjoint": int((table.iou == 0).sum()),
        "selected": int(table.selected.sum()),
        "most": max(1, counts.max(), chosen.max()),
        "bins": list(zip(counts.tolist(), chosen.tolist(), strict=True)),
        "samples": samples,
    }


def _propagated(scene: Scene) -> dict[str, Any] | None:
    record = propagated_record(scene, "classes") or propagated_record(scene, "materials")
    if not (record and record.pixel_share is not None):
        return None
    view, class_id, pixels = scene.layer(record.name).counts().T
    shares = np.bincount(view, pixels * (class_id > 0), len(scene)) / (scene.size[0] * scene.size[1])
    counts = np.histogram(shares, _BINS, (0, 1))[0]
    return record.model_dump() | {"most": counts.max(), "bins": [(n, n) for n in counts.tolist()]}
