"""The loop that a tutorial would give, for the same model, loss and batches.

It has float32, the default memory layout, torch's own layers and an unfused optimiser, and reads every loss.
"""

from collections.abc import Callable
from types import MethodType

import torch
from lightning_fabric import Fabric
from torch import Tensor, nn
from torch.nn import functional

from mvseg_cli.models.networks import DeepLab, Network
from mvseg_cli.models.pyramid import PyramidPooling
from mvseg_cli.training.samples.batches import Batch
from mvseg_cli.training.trainer import Recipe


def plain_pyramid(pyramid: PyramidPooling, features: Tensor) -> Tensor:
    """As in PSPNet."""
    levels = [features]
    for bins, branch in zip(pyramid.BINS, pyramid.branches, strict=True):
        pooled = branch(functional.adaptive_avg_pool2d(features, bins))
        levels.append(functional.interpolate(pooled, features.shape[2:], mode="bilinear"))
    return pyramid.join(torch.cat(levels, 1))


def with_plain_layers(network: Network) -> Network:
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.__class__ = nn.Conv2d
        if isinstance(module, PyramidPooling):
            module.forward = MethodType(plain_pyramid, module)
    if isinstance(network, DeepLab):
        network.parts["decoder"].up = nn.UpsamplingBilinear2d(scale_factor=4)
    else:
        network.upsampled = lambda logits, *size: functional.interpolate(logits, size, mode="bilinear")
    network.encoder.register_forward_pre_hook(lambda module, inputs: inputs[0].contiguous())
    return network


def plain_step(recipe: Recipe, model: nn.Module, network: Network, fabric: Fabric) -> Callable[[Batch], float]:
    with_plain_layers(network)
    model.to(fabric.device).train()
    kind = type(recipe.optimizer([{"params": list(model.parameters())}]))
    optimizer = kind(model.parameters(), lr=1e-4, **({"momentum": 0.9} if kind is torch.optim.SGD else {}))
    wrapped = fabric.setup_module(model)

    def step(batch: Batch) -> float:
        optimizer.zero_grad()
        loss = recipe.backward(fabric, wrapped, batch)["loss"]
        if recipe.settings.clip:
            nn.utils.clip_grad_norm_(model.parameters(), recipe.settings.clip)
        optimizer.step()
        return loss.item()

    return step
