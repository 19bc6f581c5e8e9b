"""Labelled images, augmented in the DMS paper's order: scale, flips, jitter, blur or noise, rotation, crop.

The loader resamples only the window that the crop can come from. The device does the rest.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from lightning_fabric import Fabric
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from mvseg_cli.models.networks import Network
from mvseg_cli.settings.training import FinetuneSettings
from mvseg_cli.training.samples.batches import Batch, Sample
from mvseg_cli.training.samples.colors import ColorChange, recolored
from mvseg_cli.training.samples.drawing import IGNORED, Mixture, pixel_of

_OUTSIDE = -2
_MOST_DEGREES = 45


class LabelledSamples(ABC):
    """Crops with a target for each pixel, and how a network takes them."""

    mixture: Mixture

    @abstractmethod
    def __call__(self, step: int, slot: int) -> Sample: ...

    @abstractmethod
    def inputs(self, batch: Batch) -> tuple[Tensor, ...]:
        """What the module takes, and then the targets."""

    def module(self, network: Network) -> nn.Module:
        return network

    def prepare(self, network: Network, fabric: Fabric, steps: int) -> bool:
        """As for a recipe."""
        return False


class AugmentedImages(LabelledSamples):
    """With a `short_side`, ratios multiply that and not the image's own size."""

    def __init__(self, mixture: Mixture, settings: FinetuneSettings, short_side: int | None) -> None:
        self.mixture, self._settings, self._short_side = mixture, settings, short_side

    def __call__(self, step: int, slot: int) -> Sample:
        settings = self._settings
        generator = np.random.default_rng([settings.seed, step, slot, 1])
        group, turn = self.mixture.turn(step * settings.batch_size + slot)
        views = self.mixture.groups[group]
        index, class_index = (
            views.pool.draw(generator) if settings.balance else (views.in_turn(settings.seed, turn), None)
        )
        source, view = views[index]
        targets = source.targets(view)
        shown = None if class_index is None else pixel_of(targets, class_index, generator)
        return cut_window(source.views.color(view), targets, settings, self._short_side, generator, shown)

    def inputs(self, batch: Batch) -> tuple[Tensor, ...]:
        return finish_on_device(batch, self._settings.crop)


def cut_window(
    color: np.ndarray,
    targets: np.ndarray,
    settings: FinetuneSettings,
    short_side: int | None,
    generator: np.random.Generator,
    shown: np.ndarray | None = None,
) -> Sample:
    """Around the pixel `shown`, or else anywhere."""
    crop, size = settings.crop, np.array(targets.shape[::-1])
    scaled = np.maximum(
        1, np.round(size * generator.choice(settings.ratios) * (short_side / size.min() if short_side else 1))
    ).astype(int)
    flips = generator.random(2) < [settings.flip, settings.vertical_flip]
    change = ColorChange.draw(generator, settings.jitter, settings.jitter_chance, settings.blur_or_noise)
    angle = (
        math.radians(generator.uniform(-_MOST_DEGREES, _MOST_DEGREES)) if generator.random() < settings.rotate else 0.0
    )
    first, last = np.minimum(scaled - crop, 0), np.maximum(scaled - crop, 0)
    corner = generator.integers(first, last + 1)
    if shown is not None:
        pixel = ((shown + 0.5) * scaled / size).astype(int)
        corner = np.clip(np.where(flips, scaled - 1 - pixel, pixel) - generator.integers(crop, size=2), first, last)

    # Turning the image about its centre and then cropping is turning this window about its own.
    margin = math.ceil(crop * (math.sqrt(2) - 1) / 2) + 1 if settings.rotate else 0
    offset = corner + (crop - scaled) / 2
    centre = scaled / 2 + np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) @ offset
    side = crop + 2 * margin
    start = np.round(np.where(flips, scaled - centre, centre) - side / 2).astype(int)
    low, high = start.clip(0, scaled), (start + side).clip(0, scaled)

    window, target = np.zeros((side, side, 3), np.uint8), np.full((side, side), _OUTSIDE, targets.dtype)
    if (low < high).all():
        inside = np.s_[low[1] - start[1] : high[1] - start[1], low[0] - start[0] : high[0] - start[0]]
        box = (*(low * size / scaled), *(high * size / scaled))
        picture = Image.fromarray(color).resize(tuple((high - low).tolist()), Image.Resampling.BILINEAR, box)
        # The mean colour around the image keeps the contrast jitter and the blur from seeing black.
        window[:] = np.asarray(picture.resize((1, 1), Image.Resampling.BOX)) if (high - low < side).any() else 0
        window[inside] = np.asarray(picture)
        columns, rows = (
            ((np.arange(a, b) + 0.5) * own / new).astype(int)
            for a, b, own, new in zip(low, high, size, scaled, strict=True)
        )
        target[inside] = targets[rows][:, columns]
    mirror = np.s_[:: -1 if flips[1] else 1, :: -1 if flips[0] else 1]
    return {"windows": window[mirror], "targets": target[mirror], "colors": change, "angles": angle}


def finish_on_device(batch: Batch, crop: int) -> tuple[Tensor, Tensor]:
    """Images (images, 3, crop, crop) from 0 to 1, and their targets, with 0 and IGNORED outside the photo."""
    windows = recolored(batch["windows"], batch["colors"]) * (batch["targets"] != _OUTSIDE)[:, None]
    side = windows.shape[-1]
    middle = slice((side - crop) // 2, (side + crop) // 2)
    images, targets = windows[..., middle, middle].clone(), batch["targets"][..., middle, middle].long()
    ticks = (2 * torch.arange(crop, device=windows.device) + 1 - crop) / side
    x, y = ticks[None, :], ticks[:, None]
    for i, angle in enumerate(batch["angles"]):
        if angle:
            cos, sin = math.cos(angle), math.sin(angle)
            grid = torch.stack([cos * x - sin * y, sin * x + cos * y], -1)[None]
            images[i] = functional.grid_sample(windows[i, None], grid, align_corners=False)[0]
            # A target has more bits than float32.
            exact = batch["targets"][i, None, None].double()
            targets[i] = functional.grid_sample(exact, grid.double(), "nearest", align_corners=False)[0, 0]
    return images.contiguous(memory_format=torch.channels_last), targets.clamp(min=IGNORED)
