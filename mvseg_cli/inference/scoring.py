"""Running a model over test views, on any number of ranks, and adding up its scores."""

import base64
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lightning_fabric import Fabric
from PIL import Image
from torch import distributed

from mvseg_cli.inference.relighting import relit
from mvseg_cli.inference.segmenter import Segmenter, Shown
from mvseg_cli.labels.metrics import class_counts, scores
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.store.runs import Run
from mvseg_cli.support import images
from mvseg_cli.support.console import progress
from mvseg_cli.support.files import write_atomically
from mvseg_cli.support.workers import mapped_ahead
from mvseg_cli.training.samples.drawing import LabelledViews

_SAMPLE_WIDTH = 320


@dataclass(frozen=True)
class TestViews:
    """One scene's."""

    labelled: LabelledViews
    # Whether photos are brought to the scale of training.
    rescale: bool
    # What its row of the result says besides the scores.
    row: dict[str, Any]


def _predictions(
    segmenter: Segmenter, views: Iterable[tuple[TestViews, int]], is_relit: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The photo, the truth and the prediction of each."""

    def read(item: tuple[TestViews, int]) -> tuple[tuple[np.ndarray, np.ndarray], Shown]:
        test, view = item
        color, truth = test.labelled.views.color(view), test.labelled.lookup[test.labelled.layer.require(view)]
        return (color, truth), segmenter.shown(relit(color, view) if is_relit else color, test.rescale)

    for (color, truth), shown in segmenter.in_batches(mapped_ahead(read, views)):
        yield color, truth, segmenter.indices(shown)


def score_on_rank(
    run: Run, tests: list[TestViews], space: LabelSpace, with_relit: bool, out: Path, fabric: Fabric
) -> None:
    """The first rank writes the scores to `out`, as JSON."""
    segmenter, names = Segmenter(run, fabric.device), list(space.classes.values())
    items = [(index, int(view)) for index, test in enumerate(tests) for view in test.labelled.indices]
    views = [(tests[index], view) for index, view in items]
    # In their own light, and then relit.
    lights = 1 + with_relit
    counts, accuracy = np.zeros((lights, len(tests), 3, len(names)), np.int64), np.zeros((lights, len(items)))
    own = range(fabric.global_rank, len(items), fabric.world_size)
    with progress("evaluating", lights * len(own), "view", hidden=not fabric.is_global_zero) as bar:
        for light in range(lights):
            predictions = _predictions(segmenter, (views[i] for i in own), is_relit=light > 0)
            for item, (_, truth, predicted) in zip(own, predictions, strict=True):
                found = class_counts(truth, predicted, len(names))
                counts[light, items[item][0]] += found
                accuracy[light, item] = found[0].sum() / found[1].sum()
                bar.update()
    if fabric.world_size > 1:
        gathered: list[Any] = [None] * fabric.world_size
        distributed.all_gather_object(gathered, (counts, accuracy))
        counts, accuracy = (np.sum(parts, 0) for parts in zip(*gathered, strict=True))
    if not fabric.is_global_zero:
        return

    rows = [test.row | _scores(counts[:, index], names) for index, test in enumerate(tests)]
    # Scenes that are new to the model are the harder test, so where there are any, they give the figures.
    pooled = [index for index, row in enumerate(rows) if not row["trained_on"]] or list(range(len(rows)))
    result = _scores(counts[:, pooled].sum(1), names)
    colors = dict(zip(names, space.palette()[list(space.classes)].tolist(), strict=True))
    result["classes"] = [row | {"color": colors[row["name"]]} for row in result["classes"]]
    result |= {"scenes": [rows[index]["scene"] for index in pooled], "views": sum(rows[i]["views"] for i in pooled)}
    result["rows"] = [{key: value for key, value in row.items() if key != "classes"} for row in rows]
    result["samples"] = []
    shown = _worst_to_best(accuracy[0], np.flatnonzero(np.isin([index for index, _ in items], pooled)))
    for item, prediction in zip(shown, _predictions(segmenter, (views[i] for i in shown)), strict=True):
        (index, view), pictures = items[item], _thumbnails(*prediction, space)
        sample = {"scene": rows[index]["scene"], "view": view, "accuracy": accuracy[0, item]}
        result["samples"].append(sample | pictures)
    write_atomically(out, json.dumps(result).encode(), durable=False)


def _scores(by_light: np.ndarray, names: list[str]) -> dict[str, Any]:
    result = scores(by_light[0], names)
    if len(by_light) > 1:
        result["relit_miou"] = scores(by_light[1], names)["miou"]
    return result


def _worst_to_best(accuracy: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The three worst, and a few more evenly up to the best."""
    ranked = items[np.argsort(accuracy[items], kind="stable")]
    return ranked[np.unique([*range(min(3, len(ranked))), *np.linspace(0, len(ranked) - 1, 6).astype(int)])]


def _thumbnails(color: np.ndarray, truth: np.ndarray, predicted: np.ndarray, space: LabelSpace) -> dict[str, str]:
    """Base64 images for the report, which does not load the model."""
    size = images.size_within(truth.shape, _SAMPLE_WIDTH)
    ids, palette = np.array([*space.classes, 0], np.uint16), space.palette()
    encoded = {
        "photo": images.encode(Image.fromarray(color).resize(size, Image.Resampling.LANCZOS), "JPEG", quality=90),
        "truth": images.encode_png(ids[images.resize_nearest(truth, size)], palette),
        "prediction": images.encode_png(ids[images.resize_nearest(predicted, size)], palette),
    }
    return {name: base64.b64encode(data).decode() for name, data in encoded.items()}
