"""mvseg's Python API. Each name is imported on first use, so the data stages never load torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mvseg_cli.geometry.overlap import region_overlaps
    from mvseg_cli.inference.evaluate import evaluate
    from mvseg_cli.inference.segmenter import load_model
    from mvseg_cli.stages.import_data import import_data
    from mvseg_cli.stages.pairs import pairs
    from mvseg_cli.stages.precompute import precompute
    from mvseg_cli.stages.propagate import propagate
    from mvseg_cli.stages.remap import remap
    from mvseg_cli.stages.render import render
    from mvseg_cli.store.scene import Scene
    from mvseg_cli.store.workspace import Workspace
    from mvseg_cli.support.errors import MvsegError
    from mvseg_cli.training.consistency import features_at
    from mvseg_cli.training.finetune import finetune
    from mvseg_cli.training.losses import barlow_twins, symmetric_cross_entropy
    from mvseg_cli.training.recipes.pretrain import pretrain
    from mvseg_cli.training.samples.pairs import PairDataset

_HOMES = {
    "MvsegError": "support.errors",
    "PairDataset": "training.samples.pairs",
    "Scene": "store.scene",
    "Workspace": "store.workspace",
    "barlow_twins": "training.losses",
    "evaluate": "inference.evaluate",
    "features_at": "training.consistency",
    "finetune": "training.finetune",
    "import_data": "stages.import_data",
    "load_model": "inference.segmenter",
    "pairs": "stages.pairs",
    "precompute": "stages.precompute",
    "pretrain": "training.recipes.pretrain",
    "propagate": "stages.propagate",
    "region_overlaps": "geometry.overlap",
    "remap": "stages.remap",
    "render": "stages.render",
    "symmetric_cross_entropy": "training.losses",
}
__all__ = [
    "MvsegError",
    "PairDataset",
    "Scene",
    "Workspace",
    "barlow_twins",
    "evaluate",
    "features_at",
    "finetune",
    "import_data",
    "load_model",
    "pairs",
    "precompute",
    "pretrain",
    "propagate",
    "region_overlaps",
    "remap",
    "render",
    "symmetric_cross_entropy",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
