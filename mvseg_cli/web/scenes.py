"""What the report shows of one scene."""

from functools import partial
from typing import Any

import numpy as np

from mvseg_cli.labels.layers import PROPAGATED, PROPAGATED_MATERIAL, REGIONS, REMAPPINGS
from mvseg_cli.stages.pairs import stored_pair_settings
from mvseg_cli.store.records import PAIRS, PropagatedRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.images import resize_nearest
from mvseg_cli.web.maps import storey_maps
from mvseg_cli.web.pictures import DEPTH_METRES, DEPTH_PALETTE, embedded, pair_pictures

_WIDTHS = (480, 320, 240, 192, 160)
_MOST_VIEWS = 2500
_MOST_PHOTOS = 24
_MOST_CLASSES = 16
_BINS = 20

Layers = dict[str, tuple[Layer, np.ndarray]]


def scene_section(workspace: Workspace, scene: Scene, view_bytes: int) -> dict[str, Any]:
    names = _shown_layers(scene)
    layers = {name: (scene.layer(name), scene.space(name).palette()) for name in names}
    shown, width = _fit(scene, layers, view_bytes)
    batches = np.split(shown, range(32, len(shown), 32))
    tasks = [partial(_view_pictures, scene.views, layers, scene.posed, width, batch) for batch in batches]
    pictures = [
        own
        for batch in workspace.workers.run(tasks, f"{scene.name}: pictures", list(map(len, batches)))
        for own in batch
    ]
    sources, splits = scene.views.sources(), scene.split_names()
    views = [
        {"view": v, "source": sources[v], "split": splits[v], "pictures": own}
        for v, own in zip(shown.tolist(), pictures, strict=True)
    ]
    return {
        "name": scene.name,
        "count": len(scene),
        "size": scene.manifest.size,
        "held_out": len(scene.held_out()),
        "captions": ["colour", *["depth, {:g} to {:g} m".format(*DEPTH_METRES)] * scene.posed, *names],
        "views": views,
        # The view with the most to see opens first.
        "first": max(views, key=lambda view: sum(len(picture or "") for picture in view["pictures"]))["view"],
        "maps": storey_maps(workspace, scene, shown) if scene.posed else [],
        "pairs": _pairs(scene) if scene.has(PAIRS) else None,
        "balance": _balance(scene),
        "propagated": _propagated(scene),
    }


def _shown_layers(scene: Scene) -> list[str]:
    classes, materials = scene.labels("classes"), scene.labels("materials")
    # Material names are often a modeller's noise, so they show only where they mean something.
    if classes and materials and materials.label_space.name != "dms" and materials.role == "truth":
        materials = None
    names = [*(record.name for record in (classes, materials) if record), PROPAGATED, PROPAGATED_MATERIAL, REGIONS]
    return list(filter(scene.has, names))


def _fit(scene: Scene, layers: Layers, budget: int) -> tuple[np.ndarray, int]:
    """The views to show and their pictures' width. Pictures shrink first; then views are left out."""
    candidates = np.flatnonzero(scene.cameras.has_pose) if scene.posed else np.arange(len(scene))
    count = min(len(candidates), _MOST_VIEWS if scene.posed else _MOST_PHOTOS)
    order = np.random.default_rng(0).permutation(candidates)
    for width in _WIDTHS:
        sample = _view_pictures(scene.views, layers, scene.posed, width, order[:16])
        fitting = int(budget / (200 + np.mean([sum(len(picture or "") for picture in own) for own in sample])))
        if fitting >= count:
            break
    return np.sort(order[: min(count, fitting)]), width


def _view_pictures(
    views: Views, layers: Layers, posed: bool, width: int, indices: np.ndarray
) -> list[list[str | None]]:
    def colored(ids: np.ndarray | None, palette: np.ndarray, exact: bool = True) -> str | None:
        if ids is None:
            return None
        scale = min(1, width / max(ids.shape))
        small = resize_nearest(ids, (max(1, round(ids.shape[1] * scale)), max(1, round(ids.shape[0] * scale))))
        return embedded(palette[small if small.max() < len(palette) else small % len(palette)], width, exact)

    return [
        [
            embedded(views.color(view), width),
            *([colored(views.depth(view), DEPTH_PALETTE, exact=False)] if posed else []),
            *(colored(layer.image(view), palette) for layer, palette in layers.values()),
        ]
        for view in indices
    ]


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


def _balance(scene: Scene) -> list[dict[str, Any]]:
    charts = []
    for kind, (remapped, _) in REMAPPINGS.items():
        source = record.name if (record := scene.labels(kind)) else ""
        if scene.has(source) and (kind == "classes" or scene.space(source).name == "dms" or scene.has(remapped)):
            labelled = scene.layer(source).pixels_by_id()[1:].sum()
            charts.append(_class_chart(scene, source, f"{kind.capitalize()} as labelled", labelled))
            if scene.has(remapped) and scene.space(remapped) != scene.space(source):
                charts.append(_class_chart(scene, remapped, f"{kind.capitalize()} after remapping", labelled))
    return charts


def _class_chart(scene: Scene, layer: str, title: str, labelled: float) -> dict[str, Any]:
    space, shares = scene.space(layer), scene.layer(layer).pixels_by_id() / max(1, labelled)
    shares[0], palette = 0, space.palette()
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    rows = [(space.classes[i], shares[i], palette[i].tolist()) for i in order[:_MOST_CLASSES]]
    if len(order) > _MOST_CLASSES:
        rows.append((f"{len(order) - _MOST_CLASSES} more", shares[order[_MOST_CLASSES:]].sum(), [170] * 3))
    if labelled and shares.sum() < 0.9999:
        rows.append(("unmapped", 1 - shares.sum(), [0] * 3))
    return {"title": f"{title} ({space.name})", "rows": rows}


def _propagated(scene: Scene) -> dict[str, Any] | None:
    record = scene.record(PROPAGATED, PropagatedRecord)
    if not (record and scene.has(PROPAGATED) and record.pixel_share is not None):
        return None
    view, class_id, pixels = scene.layer(PROPAGATED).counts().T
    shares = np.bincount(view, pixels * (class_id > 0), len(scene)) / (scene.size[0] * scene.size[1])
    counts = np.histogram(shares, _BINS, (0, 1))[0]
    return record.model_dump() | {"most": counts.max(), "bins": [(n, n) for n in counts.tolist()]}
