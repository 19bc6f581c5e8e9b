"""Samples for a frozen encoder, which sees each augmented picture once. Training then takes small crops of its maps.

A patch's features already hold its context, so a batch of small crops from many pictures teaches more than a few whole
ones, for the same work.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from lightning_fabric import Fabric
from PIL import Image
from scipy import sparse
from torch import Tensor, distributed, nn

from mvseg_cli.models.encoders import map_channels
from mvseg_cli.models.guided import GUIDE_PIXELS, POINTS
from mvseg_cli.models.networks import Guided, Network
from mvseg_cli.models.spec import patch_grid, working_scale
from mvseg_cli.settings.training import FinetuneSettings
from mvseg_cli.support import limits
from mvseg_cli.support.console import duration, progress, say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.images import resize_nearest
from mvseg_cli.training.samples.batches import Batch, Sample, collate, to_device
from mvseg_cli.training.samples.colors import recolored
from mvseg_cli.training.samples.drawing import IGNORED, Mixture, Pool, TargetViews, classes_of, image_sizes, pixel_of
from mvseg_cli.training.samples.labelled import AugmentedImages, LabelledSamples, draw_color_changes
from mvseg_cli.training.samples.tilts import draw_tilt, warped

# More pictures of one view add little. A view with derived labels has one.
_MOST_PER_GIVEN_VIEW = 18
# With DINOv2-S these take 1 GB, and about five minutes to encode on two cores.
_CACHED_PATCHES, _MOST_PICTURES = 600_000, 1000
_LEAST_PATCHES_A_VIEW, _MOST_PATCHES_A_VIEW = 1100, 2200
# A picture is cut to this many times its shorter side, as attention's cost grows with the square of its area.
_LONGEST_ASPECT = 2
# What a whole step costs, with loading and the loss, for each pass of the decoder forward.
_STEP_COST = 4.5


@dataclass(frozen=True)
class _Encoded:
    # Each has rows and columns first: float16 features a patch, the guiding photo, and a target for each point.
    features: np.ndarray
    guide: np.ndarray
    target: np.ndarray


class _Decoding(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor, guides: Tensor) -> Tensor:
        with self.network.autocast(features):
            return self.network.parts["guided"](features, guides)


class Scale(NamedTuple):
    """How the guided decoder sees some views."""

    short_side: int
    patch: int
    # How many pictures the cache holds.
    pictures: int

    @classmethod
    def of(cls, sources: Sequence[TargetViews], patch: int | None) -> "Scale":
        """A small scene is seen finely. A large one needs its many pictures more."""
        sizes = sorted(image_sizes(sources), key=min)
        width, height = sizes[len(sizes) // 2]
        wanted = sum(len(own.indices) * (_MOST_PER_GIVEN_VIEW if own.origin == "given" else 1) for own in sources)
        affordable = min(max(_CACHED_PATCHES // wanted, _LEAST_PATCHES_A_VIEW), _MOST_PATCHES_A_VIEW)
        side, fitting = working_scale((width, height), affordable)
        patch = patch or fitting
        patches = round(width * height * (side / min(width, height) / patch) ** 2)
        limits.require_at_most(patches, limits.PATCHES_A_VIEW, "patches", "A view", "Pass a larger --patch.")
        return cls(side, patch, min(_CACHED_PATCHES // max(patches, 1), _MOST_PICTURES))

    @property
    def largest_crop(self) -> int:
        return max(32, self.short_side // 16 * 16)


def guided_samples(mixture: Mixture, settings: FinetuneSettings, short_side: int) -> LabelledSamples:
    return (CachedCrops if settings.freeze_encoder else AugmentedImages)(mixture, settings, short_side)


def picture_counts(mixture: Mixture, most: int) -> list[int]:
    """For each of its groups."""
    given, *others = (len(group) for group in mixture.groups)
    kept_for_others = min(sum(others), round(most * (1 - mixture.share)))
    given = max(1, min(given * _MOST_PER_GIVEN_VIEW, most - kept_for_others))
    return [given, *(max(1, min(count, (most - given) // len(others))) for count in others)]


class CachedCrops(LabelledSamples):
    def __init__(self, mixture: Mixture, settings: FinetuneSettings, short_side: int) -> None:
        assert settings.patch and settings.pictures
        self.mixture, self._settings, self._side = mixture, settings, short_side
        self._patch, self.crop_patches = settings.patch, patch_grid(settings.crop, settings.patch)
        generator = np.random.default_rng([settings.seed, 2])
        counts = picture_counts(mixture, settings.pictures)
        self._plan = [group.pool.spread(count, generator) for group, count in zip(mixture.groups, counts, strict=True)]
        self._encoded: list[list[_Encoded]] = []
        self._pools: list[Pool] = []

    def module(self, network: Network) -> nn.Module:
        return _Decoding(network)

    def inputs(self, batch: Batch) -> tuple[Tensor, ...]:
        guides = batch["guides"] * batch["gains"][:, None, None] / 255
        return batch["features"].float().permute(0, 3, 1, 2), guides.permute(0, 3, 1, 2), batch["targets"].long()

    def prepare(self, network: Network, fabric: Fabric, steps: int) -> bool:
        assert isinstance(network, Guided)
        if fabric.is_global_zero:
            pictures = sum(map(len, self._plan))
            encoding = pictures * self._seconds_a_picture(network, fabric.device)
            training = steps * _STEP_COST * self._seconds_to_decode(network, fabric.device)
            say(
                f"Encoding {pictures:,} pictures once, and training on their features: "
                f"{duration((encoding + training) / fabric.world_size)} in all."
            )
        self._fill(network, fabric)
        return True

    @torch.no_grad()
    def _seconds_to_decode(self, network: Guided, device: torch.device) -> float:
        count, side = self._settings.batch_size, self.crop_patches
        shapes = (side, side, sum(map_channels(network.encoder))), (side * GUIDE_PIXELS, side * GUIDE_PIXELS, 3)
        inputs, times = [torch.zeros(count, *shape, device=device).permute(0, 3, 1, 2) for shape in shapes], []
        for _ in range(5):
            start = time.perf_counter()
            _Decoding(network)(*inputs).sum().item()
            times.append(time.perf_counter() - start)
        return min(times)

    def _seconds_a_picture(self, network: Guided, device: torch.device) -> float:
        self._encode(network, device, 0, 0)
        start = time.perf_counter()
        self._encode(network, device, 0, 0)
        return time.perf_counter() - start

    def _fill(self, network: Guided, fabric: Fabric) -> None:
        """The ranks share the work, and each keeps all of the result."""
        items = [(group, index) for group, views in enumerate(self._plan) for index in range(len(views))]
        self._encoded = [[] for _ in self._plan]
        with progress("encoding", len(items), "picture", hidden=not fabric.is_global_zero) as bar:
            for start in range(0, len(items), fabric.world_size):
                batch = items[start : start + fabric.world_size]
                own = [self._encode(network, fabric.device, *item) for item in batch[fabric.global_rank :][:1]]
                gathered = [own] * fabric.world_size
                if fabric.world_size > 1:
                    distributed.all_gather_object(gathered, own)
                for (group, _), (encoded,) in zip(batch, gathered, strict=False):
                    self._encoded[group].append(encoded)
                bar.update(len(batch))
        pixels = [sparse.vstack([self._class_pixels(own) for own in group], "csr") for group in self._encoded]
        if not pixels[0].nnz:
            raise MvsegError("The labels are too small to learn from. Draw larger ones, or pass a smaller --patch.")
        # Another group's few pictures may show no label.
        self._encoded = [group for group, own in zip(self._encoded, pixels, strict=True) if own.nnz]
        self._pools = [Pool(own, self._settings.balance) for own in pixels if own.nnz]

    def _class_pixels(self, picture: _Encoded) -> sparse.csr_array:
        classes, counts = np.unique(classes_of(picture.target[picture.target >= 0]), return_counts=True)
        return sparse.csr_array((counts.astype(float), classes, [0, len(classes)]), (1, self.mixture.classes))

    def __call__(self, step: int, slot: int) -> Sample:
        settings, crop = self._settings, self.crop_patches
        generator = np.random.default_rng([settings.seed, step, slot, 1])
        group = min(self.mixture.turn(step * settings.batch_size + slot)[0], len(self._pools) - 1)
        index, class_index = self._pools[group].draw(generator)
        picture = self._encoded[group][index]
        pixel = pixel_of(picture.target, class_index, generator)
        assert pixel is not None
        limit = np.array(picture.features.shape[1::-1]) - crop
        left, top = np.clip(pixel // POINTS - generator.integers(crop, size=2), 0, limit)

        def cut(array: np.ndarray, scale: int) -> np.ndarray:
            return array[top * scale : (top + crop) * scale, left * scale : (left + crop) * scale]

        # The guide is cheap to change, so it gets another exposure and white balance every time.
        gains = generator.uniform(1 - settings.jitter / 2, 1 + settings.jitter / 2, 4).astype(np.float32)
        return {
            "features": cut(picture.features, 1),
            "guides": cut(picture.guide, GUIDE_PIXELS),
            "gains": gains[0] * (1 + gains[1:]) / 2,
            "targets": cut(picture.target, POINTS),
        }

    @torch.no_grad()
    def _encode(self, network: Guided, device: torch.device, group: int, index: int) -> _Encoded:
        settings, views = self._settings, self.mixture.groups[group]
        generator = np.random.default_rng([settings.seed, group, index, 3])
        # Where a view has several pictures, the first is plain.
        is_plain = index < len(views) and len(self._plan[group]) >= 3 * len(views)
        photo, target = self._picture(*views.picture(self._plan[group][index]), None if is_plain else generator)
        changes = {} if is_plain else draw_color_changes(generator, settings)
        # For the noise.
        torch.manual_seed(int(generator.integers(2**31)))
        pixels = recolored(**to_device(collate([changes | {"images": photo}]), device))
        with network.autocast(pixels):
            features, guide = network.decoder_inputs(network.normalized(pixels))
        features, guide = (own[0].permute(1, 2, 0).contiguous().cpu() for own in (features, guide))
        target = resize_nearest(target, (features.shape[1] * POINTS, features.shape[0] * POINTS))
        return _Encoded(features.half().numpy(), (guide * 255).round().clamp(0, 255).byte().numpy(), target)

    def _picture(
        self, photo: np.ndarray, target: np.ndarray, generator: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """A photo at the network's scale, and its target at any. Zooming in cuts a window around one of its classes."""
        settings = self._settings
        ratio, chooser = (generator.choice(settings.ratios), generator) if generator else (1, np.random.default_rng(0))
        size = np.array(target.shape[::-1])
        window = np.maximum(1, np.minimum(size, _LONGEST_ASPECT * size.min()) / max(ratio, 1)).astype(int)
        present = np.flatnonzero(np.bincount(classes_of(target).ravel() + 1)[1:])
        pixel = pixel_of(target, chooser.choice(present), chooser) if len(present) else size // 2
        left, top = np.clip(pixel - chooser.integers(window), 0, size - window)
        photo, target = (own[top : top + window[1], left : left + window[0]] for own in (photo, target))
        scaled = np.maximum(np.round(window * ratio * self._side / size.min()), self.crop_patches * self._patch)
        image = Image.fromarray(photo).resize(tuple(scaled.astype(int).tolist()), Image.Resampling.BILINEAR)
        if generator is None:
            return np.array(image), target
        if generator.random() < settings.camera_changes:
            tilt, to_target = draw_tilt(generator, image.size), np.diag([*window / image.size, 1])
            labels = warped(Image.fromarray(target), image.size, to_target @ tilt, Image.Resampling.NEAREST, IGNORED)
            # A lone small label may fall outside.
            if (np.asarray(labels) >= 0).any():
                image, target = warped(image, image.size, tilt, Image.Resampling.BILINEAR), np.asarray(labels)
        if generator.random() < settings.rotate:
            degrees = generator.uniform(-45, 45)
            image = image.rotate(degrees, Image.Resampling.BILINEAR)
            target = np.asarray(Image.fromarray(target).rotate(degrees, fillcolor=IGNORED))
        across, down = generator.random(2) < [settings.flip, settings.vertical_flip]
        mirror = np.s_[:: -1 if down else 1, :: -1 if across else 1]
        return np.asarray(image)[mirror].copy(), target[mirror]
