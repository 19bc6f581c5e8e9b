"""Labelled images, augmented in the DMS paper's order: scale, flips, jitter, blur or noise, rotation, crop.

Other light comes before the jitter, and a tilt last. The loader resamples only the window that the crop can come
from. The device does the rest.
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
from mvseg_cli.training.samples.colors import draw_blur_or_noise, draw_jitter, draw_light, recolored
from mvseg_cli.training.samples.drawing import IGNORED, Mixture, pixel_of
from mvseg_cli.training.samples.tilts import draw_tilt, warped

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
        if fabric.device.type == "cuda":
            for group in self.mixture.groups:
                group.keep_decoded()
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
        color, targets = views.picture(index)
        shown = None if class_index is None else pixel_of(targets, class_index, generator)
        return cut_window(color, targets, settings, self._short_side, generator, shown)

    def inputs(self, batch: Batch) -> tuple[Tensor, ...]:
        return finish_on_device(batch)


def draw_color_changes(generator: np.random.Generator, settings: FinetuneSettings) -> Sample:
    """The arguments of `recolored`. What a run never does is left out, and so costs nothing."""
    changes = {"jitter": draw_jitter(generator, settings.jitter, settings.jitter_chance)}
    if chance := max(settings.blur_or_noise, settings.camera_changes):
        changes["blur_or_noise"] = draw_blur_or_noise(generator, chance)
    if settings.camera_changes:
        changes["light"] = draw_light(generator, settings.camera_changes)
    return changes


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
    changes = draw_color_changes(generator, settings)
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
    # From a step in the crop to one in the image.
    turn = np.where(flips, -1, 1)[:, None] * [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    side = crop + 2 * margin
    start = np.round(scaled / 2 + turn @ (corner + (crop - scaled) / 2) - side / 2).astype(int)
    window, inside = _window(color, scaled, start, side)
    origin = start + side / 2 - turn @ [crop / 2, crop / 2]
    to_source = np.vstack([np.column_stack([turn, origin]) * (size / scaled)[:, None], [0, 0, 1]])
    tilt = draw_tilt(generator, (crop, crop)) if generator.random() < settings.camera_changes else np.eye(3)
    target = warped(Image.fromarray(targets), (crop, crop), to_source @ tilt, Image.Resampling.NEAREST, IGNORED)
    # From a place in the crop to one in the window, which there runs from -1 to 1.
    to_window = np.vstack([np.column_stack([turn, -turn @ [crop / 2, crop / 2]]) * 2 / side, [0, 0, 1]]) @ tilt
    geometry = {"inside": inside, "to_windows": to_window.astype(np.float32)}
    return {"windows": window, "targets": np.array(target), **geometry, **changes}


def _window(color: np.ndarray, scaled: np.ndarray, start: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """A square of the image at the size `scaled`, and which of its columns and which of its rows the image covers."""
    low, high = start.clip(0, scaled), (start + side).clip(0, scaled)
    ticks = start[:, None] + np.arange(side)
    inside = (low[:, None] <= ticks) & (ticks < high[:, None])
    if (low == high).any():
        return np.zeros((side, side, 3), np.uint8), inside
    size = color.shape[1::-1]
    box = (*(low * size / scaled), *(high * size / scaled))
    picture = Image.fromarray(color).resize(tuple((high - low).tolist()), Image.Resampling.BILINEAR, box)
    if inside.all():
        return np.array(picture), inside
    # The mean colour around the image keeps the contrast jitter and the blur from seeing black.
    window = Image.new("RGB", (side, side), picture.reduce(picture.size).getpixel((0, 0)))
    window.paste(picture, tuple((low - start).tolist()))
    return np.array(window), inside


def finish_on_device(batch: Batch) -> tuple[Tensor, Tensor]:
    """Images (images, 3, crop, crop) from 0 to 1, and their targets, with 0 and IGNORED outside the photo."""
    columns, rows = batch["inside"].unbind(1)
    windows = recolored(batch["windows"], batch["jitter"], batch.get("blur_or_noise"), batch.get("light"))
    windows = windows * (rows[:, None, :, None] & columns[:, None, None, :])
    ticks = torch.arange(batch["targets"].shape[-1], device=windows.device) + 0.5
    across, down, corner = batch["to_windows"][:, None, None].unbind(-1)
    grid = across * ticks[:, None] + (down * ticks[:, None, None] + corner)
    images = functional.grid_sample(windows, grid[..., :2] / grid[..., 2:], align_corners=False)
    return images.contiguous(memory_format=torch.channels_last), batch["targets"].long()
