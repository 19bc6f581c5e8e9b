"""Labelled images, augmented in the DMS paper's order: scale, flips, jitter, blur or noise, rotation, crop.

The loader resamples only the window that the crop can come from. The device does the rest.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from mvseg_cli.settings.training import FinetuneSettings
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.training.samples.batches import Batch, Sample
from mvseg_cli.training.samples.colors import ColorChange, recolored

IGNORED = -1
_OUTSIDE = -2
_MOST_DEGREES = 45


@dataclass(frozen=True)
class LabelledViews:
    views: Views
    layer: Layer
    indices: np.ndarray
    # The head's index for each stored id, or IGNORED.
    lookup: np.ndarray


@functools.lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


class AugmentedImages:
    """Each image once an epoch. With `scale_to_crop`, ratios multiply the crop and not the image's own size."""

    def __init__(self, sources: Sequence[LabelledViews], settings: FinetuneSettings, scale_to_crop: bool) -> None:
        self._sources, self._settings, self._scale_to_crop = sources, settings, scale_to_crop
        self._starts = np.cumsum([0, *(len(source.indices) for source in sources)])

    def __call__(self, step: int, slot: int) -> Sample:
        settings, count = self._settings, int(self._starts[-1])
        epoch, position = divmod(step * settings.batch_size + slot, count)
        index = _epoch_order(settings.seed, epoch, count)[position]
        which = np.searchsorted(self._starts, index, "right") - 1
        source = self._sources[which]
        view = source.indices[index - self._starts[which]]
        generator = np.random.default_rng([settings.seed, step, slot, 1])
        return cut_window(
            source.views.color(view),
            source.layer.require(view),
            source.lookup,
            settings,
            self._scale_to_crop,
            generator,
        )


def cut_window(
    color: np.ndarray,
    ids: np.ndarray,
    lookup: np.ndarray,
    settings: FinetuneSettings,
    scale_to_crop: bool,
    generator: np.random.Generator,
) -> Sample:
    crop, size = settings.crop, np.array(ids.shape[::-1])
    scaled = np.maximum(
        1, np.round(size * generator.choice(settings.ratios) * (crop / size.min() if scale_to_crop else 1))
    ).astype(int)
    flips = generator.random(2) < [settings.flip, settings.vertical_flip]
    change = ColorChange.draw(generator, settings.jitter, settings.jitter_chance, settings.blur_or_noise)
    angle = (
        math.radians(generator.uniform(-_MOST_DEGREES, _MOST_DEGREES)) if generator.random() < settings.rotate else 0.0
    )
    corner = generator.integers(np.minimum(scaled - crop, 0), np.maximum(scaled - crop, 0) + 1)

    # Turning the image about its centre and then cropping is turning this window about its own.
    margin = math.ceil(crop * (math.sqrt(2) - 1) / 2) + 1 if settings.rotate else 0
    offset = corner + (crop - scaled) / 2
    centre = scaled / 2 + np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) @ offset
    side = crop + 2 * margin
    start = np.round(np.where(flips, scaled - centre, centre) - side / 2).astype(int)
    low, high = start.clip(0, scaled), (start + side).clip(0, scaled)

    window, target = np.zeros((side, side, 3), np.uint8), np.full((side, side), _OUTSIDE, lookup.dtype)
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
        target[inside] = lookup[ids[rows[0] : rows[-1] + 1]][rows - rows[0]][:, columns]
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
            targets[i] = functional.grid_sample(
                batch["targets"][i, None, None].float(), grid, "nearest", align_corners=False
            )[0, 0]
    return images.contiguous(memory_format=torch.channels_last), targets.clamp(min=IGNORED)
