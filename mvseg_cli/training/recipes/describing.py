"""Pre-training the guided decoder. From one view, it learns to describe each point as all the views together do."""

from typing import Any

import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from mvseg_cli.models.networks import Network
from mvseg_cli.models.spec import ModelSpec
from mvseg_cli.settings.training import PretrainSettings, SemanticSettings
from mvseg_cli.training.loop import Recipe
from mvseg_cli.training.losses import description_loss
from mvseg_cli.training.runs import Job, describe_choices
from mvseg_cli.training.samples.batches import Batch
from mvseg_cli.training.samples.cached import Scale, guided_samples
from mvseg_cli.training.samples.drawing import Mixture
from mvseg_cli.training.samples.labelled import LabelledSamples
from mvseg_cli.training.samples.segments import SceneSegments
from mvseg_cli.training.start import RANDOM, Start

_STEPS = 3000
# Small segments are favoured, as small things are what few labels miss: in drawing a crop, and again within it.
_BALANCE, _POINT_BALANCE = 0.75, 0.375
# Added to a segment's pixels, so that specks do not outweigh everything.
_FEW_PIXELS = 70
_CROP_SETTINGS = "seed", "batch_size", "crop", "flip", "jitter", "patch", "pictures", "freeze_encoder"


class Describing(Recipe):
    source: LabelledSamples

    def __init__(self, settings: PretrainSettings, segments: SceneSegments, scale: Scale) -> None:
        # Crops are made as for fine-tuning, with segments in place of classes.
        crops = SemanticSettings().for_guided_decoder(True, scale.patch, scale.pictures, _STEPS)
        crops = crops.replaced(balance=_BALANCE, **{name: getattr(settings, name) for name in _CROP_SETTINGS})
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


def describing_job(
    segments: SceneSegments, settings: PretrainSettings, start: Start, model: ModelSpec, on_cpu: bool
) -> Job:
    scale, is_random = Scale.of(segments.sources, settings.patch), start.name == RANDOM
    settings = settings.for_guided_decoder(on_cpu and not is_random, scale.patch, scale.pictures, _STEPS)
    settings = settings.for_start(is_random, transformer=False)
    settings = settings.replaced(crop=min(settings.crop, scale.largest_crop))
    model = model.model_copy(update={"frozen_encoder": settings.freeze_encoder, "patch": settings.patch})
    views = sum(len(source.indices) for source in segments.sources)
    summary = f"Pre-training on {len(segments.descriptions):,} segments of surface, in {views:,} training views."
    summary += f" {describe_choices(settings, model)}"
    return Job(Describing(settings, segments, scale), model, start, segments.scenes, segments.identity, summary=summary)
