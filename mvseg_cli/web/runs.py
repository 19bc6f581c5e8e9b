"""What the report shows of one run."""

import re
from typing import Any

import numpy as np

from mvseg_cli.stages.scores import current_scores, describe_distance
from mvseg_cli.store.runs import Run
from mvseg_cli.store.workspace import Workspace

_CHARTS = {
    "Loss": ("loss",),
    "Loss terms": ("loss_pixel", "loss_region", "loss_pool", "loss_place"),
    "Feature spread (0 is collapse)": ("feature_spread",),
}


def run_section(workspace: Workspace, run: Run) -> dict[str, Any]:
    config, metrics = run.config, run.metrics()
    evaluation, rows = current_scores(workspace, run)
    charts = [
        _chart(title, names, metrics, config.steps)
        for title, names in _CHARTS.items()
        if metrics and set(names) & set(metrics[0])
    ]
    return {
        "name": run.name,
        "recipe": config.recipe,
        "has_classes": bool(config.model.classes),
        "settings": config.settings,
        "step": run.step(),
        "steps": config.steps,
        # A file of weights is named without its folder.
        "init": re.sub(r"/.*/", "", config.init),
        "scenes": config.scenes,
        "charts": charts,
        "evaluation": evaluation,
        "rows": [row | {"setting": describe_distance(row)} for row in rows],
        "outdated": evaluation is None and run.evaluation_path.exists(),
    }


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
