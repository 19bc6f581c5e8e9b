"""What the report shows of one run."""

import base64
from typing import Any

import numpy as np

from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.stages.scores import describe_distance
from mvseg_cli.support import images
from mvseg_cli.support.console import command_line
from mvseg_cli.web.colors import ClassColors
from mvseg_cli.web.pictures import packed_labels
from mvseg_cli.web.run_table import RunRow

_WRONG = "#ff1744"
_CHARTS = {
    "Loss": ("loss",),
    "Loss terms": ("loss_pixel", "loss_region", "loss_pool", "loss_place"),
    "Feature spread (0 is collapse)": ("feature_spread",),
}


def run_section(row: RunRow, colors: ClassColors) -> dict[str, Any]:
    config, metrics, evaluation = row.run.config, row.run.metrics(), row.evaluation
    charts = [
        _chart(title, names, metrics, config.steps)
        for title, names in _CHARTS.items()
        if metrics and set(names) & set(metrics[0])
    ]
    section = {
        "row": row,
        "charts": charts,
        "rows": [own | {"setting": describe_distance(own)} for own in row.by_scene],
    }
    if evaluation is None:
        return section | {"evaluate": command_line("evaluate", "--run", row.run.name)}
    space = config.classes
    for name in evaluation["classes_not_in_head"]:
        space = space.extended([name])
    return section | {
        "classes": [own | {"color": colors.of(own["name"])} for own in evaluation["classes"]],
        "samples": {
            "name": row.run.name,
            "classes": colors.of_space(space),
            "views": [_sample(sample, space) for sample in evaluation["samples"]],
        },
    }


def _sample(sample: dict[str, Any], space: LabelSpace) -> dict[str, Any]:
    truth, prediction = (_ids_of(sample[name], space) for name in ("truth", "prediction"))
    is_wrong = (truth > 0) & (prediction > 0) & (truth != prediction)
    pairs, which = np.unique([truth[is_wrong], prediction[is_wrong]], axis=1, return_inverse=True)
    errors = np.zeros(truth.shape, np.uint16)
    errors[is_wrong] = which.ravel() + 1
    names = [f"{space.classes[true]} taken for {space.classes[found]}" for true, found in pairs.T.tolist()]
    layers = {"truth": truth, "prediction": prediction, "errors": errors}
    return {
        **{key: sample[key] for key in ("scene", "view", "accuracy")},
        "photo": f"data:image/jpeg;base64,{sample['photo']}",
        "layers": {name: packed_labels(ids, ids > 0, max(ids.shape)) for name, ids in layers.items()},
        "errors": {i: {"name": name, "color": _WRONG} for i, name in enumerate(names, 1)},
    }


def _ids_of(picture: str, space: LabelSpace) -> np.ndarray:
    pixels = np.asarray(images.decode(base64.b64decode(picture), "an evaluation"))
    if pixels.ndim == 2:
        return pixels.astype(np.uint16)
    # Format 1 has the colours of the run's own palette.
    weights = [1 << 16, 1 << 8, 1]
    pixels = pixels @ weights
    ids = dict(zip((space.palette()[list(space.classes)] @ weights).tolist(), space.classes, strict=True))
    found, places = np.unique(pixels, return_inverse=True)
    return np.array([ids.get(color, 0) for color in found.tolist()], np.uint16)[places.reshape(pixels.shape)]


def _chart(title: str, names: tuple[str, ...], metrics: list[dict[str, float]], steps: int) -> dict[str, Any]:
    """Lines as shares of the chart's width and height."""
    values = {name: np.array([entry[name] for entry in metrics]) for name in names if name in metrics[0]}
    highest = max(1e-6, *(own.max() for own in values.values()))
    unit = 10 ** np.floor(np.log10(highest))
    top = float(np.ceil(highest / unit) * unit)
    along = np.array([entry["step"] for entry in metrics]) / steps
    lines = {
        name.removeprefix("loss_"): np.stack([along, own / top], 1).round(4).tolist() for name, own in values.items()
    }
    return {"title": title, "top": top, "steps": steps, "lines": lines}
