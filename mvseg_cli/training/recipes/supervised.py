"""The step that both fine-tuning recipes share."""

import math
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from mvseg_cli.models.networks import Network
from mvseg_cli.settings.training import FinetuneSettings
from mvseg_cli.training.losses import label_trust, pixel_weights, soft_iou_loss, sum_over_ranks, symmetric_cross_entropy
from mvseg_cli.training.samples.batches import Batch
from mvseg_cli.training.samples.drawing import classes_of, doubts_of
from mvseg_cli.training.samples.labelled import LabelledSamples
from mvseg_cli.training.trainer import Recipe

# Generous for the dilated ResNet-50 in bf16, the hungrier of the default models.
_BYTES_PER_PIXEL = 3500
_FIXED_BYTES = 1.5e9
_CPU_PIXELS = 4 * 512 * 512


class Supervised(Recipe):
    settings: FinetuneSettings
    source: LabelledSamples

    def __init__(self, settings: FinetuneSettings, source: LabelledSamples, weights: np.ndarray) -> None:
        self.settings, self.source, self._weights = settings, source, torch.tensor(weights, dtype=torch.float32)
        self._passes = 0
        self._inputs, self._loss = source.inputs, self._loss_of

    def objective(self, network: Network) -> nn.Module:
        return self.source.module(network)

    def prepare(self, network: Network, fabric: Fabric, steps: int) -> bool:
        return self.source.prepare(network, fabric, steps)

    def compile(self, model: nn.Module) -> None:
        super().compile(model)
        self._inputs, self._loss = torch.compile(self._inputs), torch.compile(self._loss)

    def backward(self, fabric: Fabric, model: Any, batch: Batch) -> dict[str, Tensor]:
        if not self._passes:
            self._weights, self._passes = self._weights.to(fabric.device), self._count_passes(fabric)
        inputs = self._inputs(batch)
        # DDP averages over the ranks, so each divides by their mean weight.
        mean_weight = sum_over_ranks(pixel_weights(classes_of(inputs[-1]), self._weights).sum()) / fabric.world_size
        losses: list[Tensor] = []
        for *own_inputs, targets in zip(*(own.tensor_split(self._passes) for own in inputs), strict=True):
            with fabric.no_backward_sync(model, enabled=fabric.world_size > 1 and len(losses) + 1 < self._passes):
                loss = self._loss(model(*own_inputs), targets, mean_weight)
                fabric.backward(loss)
            losses.append(loss.detach())
        return {"loss": sum_over_ranks(torch.stack(losses).sum()) / fabric.world_size}

    def _loss_of(self, logits: Tensor, targets: Tensor, mean_weight: Tensor) -> Tensor:
        settings, classes = self.settings, classes_of(targets)
        trust = label_trust(logits, classes, doubts_of(targets) / 255) if self.source.mixture.has_doubts else None
        loss = symmetric_cross_entropy(logits, classes, self._weights, settings.beta, mean_weight, trust)
        if settings.iou_weight:
            loss = loss + settings.iou_weight * soft_iou_loss(logits, classes, trust) / self._passes
        return loss

    def _count_passes(self, fabric: Fabric) -> int:
        """The same on every rank, as synchronised BatchNorm needs."""
        settings, pixels = self.settings, float(_CPU_PIXELS)
        if fabric.device.type == "cuda":
            pixels = (torch.cuda.get_device_properties(fabric.device).total_memory - _FIXED_BYTES) / _BYTES_PER_PIXEL
        at_once = settings.micro_batch or max(1, int(pixels / settings.crop**2))
        passes = math.ceil(settings.batch_size / fabric.world_size / at_once)
        return min(int(fabric.all_gather(torch.tensor(passes)).max()), settings.batch_size // fabric.world_size)  # type: ignore[union-attr]
