"""Pre-training without labels, from the shards."""

from pathlib import Path
from typing import Any

from lightning_fabric import Fabric
from torch import Tensor, nn

from mvseg_cli.stages.precompute import ensure_shards
from mvseg_cli.stages.scenes import scenes_where
from mvseg_cli.store.runs import Run
from mvseg_cli.store.workspace import SceneNames, WorkspaceLike, as_workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.workers import Workers
from mvseg_cli.training.batches import Batch
from mvseg_cli.training.consistency import Consistency
from mvseg_cli.training.loop import Recipe
from mvseg_cli.training.models import Backbone, DeepLab
from mvseg_cli.training.pair_data import ScenePairs
from mvseg_cli.training.pair_samples import AugmentedPairs
from mvseg_cli.training.runs import Request, carry_out, fitted_crop, with_architecture
from mvseg_cli.training.settings import PretrainSettings
from mvseg_cli.training.weights import resolve_init

_CPU_PIXELS = 1_000_000


class Pretraining(Recipe):
    settings: PretrainSettings
    source: AugmentedPairs

    def __init__(self, settings: PretrainSettings, pairs: list[ScenePairs], workers: Workers | None = None) -> None:
        self.settings, self.source = settings, AugmentedPairs(pairs, settings, workers)

    def build(self) -> tuple[nn.Module, Backbone]:
        settings = self.settings
        assert settings.encoder and settings.channels
        backbone = DeepLab(settings.encoder, settings.channels)
        # Every view is trained on, so dropout would only slow the learning.
        for module in backbone.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0
        return Consistency(backbone, settings, len(self.source.scenes)), backbone

    def backward(self, fabric: Fabric, model: Any, batch: Batch) -> dict[str, Tensor]:
        figures = model(batch)
        fabric.backward(figures["loss"])
        return figures


def pretrain(
    workspace: WorkspaceLike,
    scenes: SceneNames = None,
    *,
    gpus: int | None = None,
    cpus: int | None = None,
    run: str | None = None,
    config: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Run:
    """Pre-train on the scenes' training pairs. `options` are the settings of `mvseg pretrain`."""
    workspace, settings = as_workspace(workspace), PretrainSettings.from_options(config, options)
    request = Request.check(settings, gpus, cpus, run, overwrite, config, options)
    chosen = scenes_where(
        workspace,
        scenes,
        lambda s: s.posed and len(s.split("train")),
        "a rendered or scanned scene with training views",
    )
    init = resolve_init(workspace, settings.init or "imagenet")
    settings = with_architecture(settings, init).model_copy(update={"crop": fitted_crop(settings.crop, chosen)})
    settings = settings.with_defaults(**init.suited_settings())
    pairs = [ScenePairs(ensure_shards(workspace, scene)) for scene in chosen]
    for own in pairs:
        if not len(own.rows):
            raise MvsegError(
                f"Every selected pair of {own.name} has a held-out view. Widen `mvseg pairs --iou`, or lower --holdout."
            )
    if request.devices.is_main:
        say(f"Pre-training on {sum(len(own.rows) for own in pairs):,} pairs with no held-out view.")
        if request.devices.accelerator == "cpu" and settings.batch_size * (settings.crop or 0) ** 2 > _CPU_PIXELS:
            say(
                "These settings are for GPUs: on a CPU the defaults need 17 GB, "
                "and about a minute a step on two cores. "
                "For a quick run, pass --encoder resnet18 --crop 128 --steps 500."
            )
    data = [scene.fingerprints("shards", "split") for scene in chosen]
    recipe = Pretraining(settings, pairs, workspace.workers)
    return carry_out(workspace, request, ["pretrain"], recipe, init, chosen, data)
