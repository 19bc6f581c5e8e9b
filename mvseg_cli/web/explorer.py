"""The report's pictures of a scene's single views, within a budget of bytes."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mvseg_cli.labels.layers import REGIONS
from mvseg_cli.labels.spaces import distinct_colors
from mvseg_cli.stages.clicks import GIVEN_CONFIDENCE
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, PropagatedLayer, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.web.classes import propagated_record, shown_subjects
from mvseg_cli.web.colors import ClassColors, hex_colors
from mvseg_cli.web.pictures import DEPTH_PALETTE, embedded, packed_labels

# Under the last, labels could not be judged against the photo.
_WIDTHS = (640, 480, 320)
_DEPTH_WIDTH = 240
_MOST_VIEWS = 2500
_MOST_PHOTOS = 48
_REGION_COLORS = 60


@dataclass(frozen=True)
class _Shown:
    layer: Layer
    # Of a propagated layer: the labels that it came from, the views that they were read in, and whether clicks were.
    given: Layer | None = None
    sources: frozenset[int] = frozenset()
    has_clicks: bool = False
    is_regions: bool = False

    def packed(self, view: int, width: int) -> dict[str, Any] | None:
        ids = self.layer.image(view)
        if ids is None:
            return None
        is_given = np.full(ids.shape, self.given is None)
        if self.has_clicks and isinstance(self.layer, PropagatedLayer):
            is_given = self.layer.confidence(view) == GIVEN_CONFIDENCE
        elif self.given and view in self.sources:
            is_given = self.given.require(view) > 0
        return packed_labels(ids % _REGION_COLORS + 1 if self.is_regions else ids, is_given, width)


def explorer_data(
    workspace: Workspace, scene: Scene, colors: ClassColors, labelled: list[int], budget: int
) -> dict[str, Any]:
    layers, classes = _layers(scene), {}
    for name in layers:
        classes[name] = colors.of_space(scene.space(name))
    if REGIONS in layers:
        classes[REGIONS] = {
            i: {"color": own} for i, own in enumerate(hex_colors(distinct_colors(_REGION_COLORS + 1))) if i
        }
    pictures_of = partial(_view_pictures, scene.views, layers, scene.posed)
    shown, width = _fit(scene, pictures_of, labelled, budget)
    batches = np.split(shown, range(32, len(shown), 32))
    tasks = [partial(pictures_of, width, batch) for batch in batches]
    results = workspace.workers.run(tasks, f"{scene.name}: pictures", list(map(len, batches)))
    sources, splits = scene.views.sources(), scene.split_names()
    views = [
        {"view": view, "source": sources[view], "split": splits[view], **pictures}
        for view, pictures in zip(shown.tolist(), (own for batch in results for own in batch), strict=True)
    ]
    marked = [view for view in views if view["view"] in labelled]
    # The view with the most to see opens first.
    first = max(marked or views, key=lambda view: len(json.dumps(view["layers"])) + len(view["photo"]))
    return {"first": first["view"], "views": views, "labelled": [view["view"] for view in marked], "classes": classes}


def _layers(scene: Scene) -> dict[str, _Shown]:
    layers = {}
    for subject, record in shown_subjects(scene).items():
        given = scene.layer(record.name)
        if own := propagated_record(scene, subject):
            layers[own.name] = _Shown(scene.layer(own.name), given, frozenset(own.sources), bool(own.clicked_views))
        layers[record.name] = _Shown(given)
    return layers | ({REGIONS: _Shown(scene.layer(REGIONS), is_regions=True)} if scene.has(REGIONS) else {})


def _fit(
    scene: Scene, pictures_of: partial[list[dict[str, Any]]], labelled: list[int], budget: int
) -> tuple[np.ndarray, int]:
    """The views to show and their pictures' width. Pictures shrink first; then unlabelled views are left out."""
    order = np.random.default_rng(0).permutation(len(scene))
    order = order[np.argsort(~np.isin(order, labelled), kind="stable")]
    count = min(len(order), _MOST_VIEWS if scene.posed else _MOST_PHOTOS)
    for width in _WIDTHS:
        sample = pictures_of(width, order[:count][:: count // 16 + 1])
        fitting = max(1, int(budget / (100 + len(json.dumps(sample)) / len(sample))))
        if fitting >= count:
            break
    return np.sort(order[: min(count, fitting)]), width


def _view_pictures(
    views: Views, layers: dict[str, _Shown], posed: bool, width: int, indices: np.ndarray
) -> list[dict[str, Any]]:
    def depth(view: int) -> str:
        values = views.depth(view)
        step = max(1, max(values.shape) // _DEPTH_WIDTH)
        return embedded(DEPTH_PALETTE[values[step // 2 :: step, step // 2 :: step]], _DEPTH_WIDTH)

    return [
        {
            "photo": embedded(views.color(view), width),
            "depth": depth(view) if posed else None,
            "layers": {name: layer.packed(view, width) for name, layer in layers.items()},
        }
        for view in indices.tolist()
    ]
