"""Pre-training the guided decoder. From one view, it learns to describe each point as all the views together do."""

from typing import Any

import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from mvseg_cli.models.networks import Network
from mvseg_cli.settings.option import options_of
from mvseg_cli.settings.training import GUIDED_RATIOS, FinetuneSettings, PretrainSettings, TrainingSettings
from mvseg_cli.training.losses import description_loss
from mvseg_cli.training.runs import Job, describe_choices, guided_settings
from mvseg_cli.training.samples.batches import Batch
from mvseg_cli.training.samples.cached import Scale, guided_samples
from mvseg_cli.training.samples.drawing import Mixture
from mvseg_cli.training.samples.labelled import LabelledSamples
from mvseg_cli.training.samples.segments import SceneSegments
from mvseg_cli.training.start import Beginning
from mvseg_cli.training.trainer import Recipe

_STEPS = 3000
# Small segments are favoured, as small things are what few labels miss: in drawing a crop, and again within it.
_BALANCE, _POINT_BALANCE = 0.75, 0.375
# Added to a segment's pixels, so that specks do not outweigh everything.
_FEW_PIXELS = 70


class Describing(Recipe):
    source: LabelledSamples

    def __init__(self, settings: PretrainSettings, segments: SceneSegments, scale: Scale) -> None:
        # Crops are made as for fine-tuning, with segments in place of classes.
        # Other light and tilts are left to the fine-tuning: here they gained nothing, even on relit views.
        shared = {name: getattr(settings, name) for name in options_of(TrainingSettings)}
        crops = FinetuneSettings(**shared, ratios=GUIDED_RATIOS, balance=_BALANCE)
        mixture = Mixture(segments.sources, len(segments.descriptions), crops)
        self.settings, self.source = settings, guided_samples(mixture, crops, scale.short_side)
        self._descriptions = torch.tensor(segments.descriptions)
        self._weights = torch.tensor(segments.pixels() + _FEW_PIXELS).float() ** -_POINT_BALANCE

    def objective(self, network: Network) -> nn.Module:
        return self.source.module(network)

    def prepare(self, network: Network, fabric: Fabric, steps: int) -> bool:
        self._descriptions, self._weights = self._descriptions.to(fabric.device), self._weights.to(fabric.device)
        return self.source.prepare(network, fabric, steps)

    def backward(self, fabric: Fabric, model: Any, batch: Batch) -> dict[str, Tensor]:
        *inputs, segments = self.source.inputs(batch)
        loss = description_loss(model(*inputs), segments, self._descriptions, self._weights)
        fabric.backward(loss)
        return {"loss": loss}


def describing_job(segments: SceneSegments, beginning: Beginning[PretrainSettings], on_cpu: bool) -> Job:
    scale = Scale.of(segments.sources, beginning.settings.patch)
    settings = guided_settings(beginning, scale, _STEPS, frozen=on_cpu)
    views = sum(len(source.indices) for source in segments.sources)
    summary = f"Pre-training on {len(segments.descriptions):,} segments of surface, in {views:,} training views."
    summary += f" {describe_choices(settings)}"
    recipe = Describing(settings, segments, scale)
    return Job(recipe, beginning.model, beginning.start, segments.scenes, segments.identity, summary=summary)
