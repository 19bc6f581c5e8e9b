"""The two ways that `semantic` trains: on images, or on a frozen encoder's cached features."""

import time
from collections.abc import Iterator

import numpy as np
import torch
from lightning_fabric import Fabric
from PIL import Image
from torch import Tensor, nn

from mvseg_cli.models.encoders import map_channels
from mvseg_cli.models.familiar import Familiar
from mvseg_cli.models.guided import GUIDE_PIXELS
from mvseg_cli.models.networks import Guided, Network
from mvseg_cli.models.spec import scaled_size
from mvseg_cli.models.weights import Tensors
from mvseg_cli.settings.training import SemanticSettings
from mvseg_cli.support.console import duration, say
from mvseg_cli.support.images import resize_nearest
from mvseg_cli.training.losses import root_class_weights
from mvseg_cli.training.recipes.supervised import Supervised
from mvseg_cli.training.samples.batches import Batch
from mvseg_cli.training.samples.cached import CachedCrops
from mvseg_cli.training.samples.drawing import Mixture, classes_of
from mvseg_cli.training.samples.labelled import AugmentedImages
from mvseg_cli.training.training_set import TrainingSet

_FAMILIAR_VIEWS, _FAMILIAR_SIDE = 24, 1024
# What a whole step costs, with loading and the loss, for each pass of the decoder forward.
_STEP_COST = 4.5


class OnImages(Supervised):
    settings: SemanticSettings

    def __init__(self, settings: SemanticSettings, data: TrainingSet, short_side: tuple[int, int]) -> None:
        self._mixture = Mixture(data.sources, len(data.pixels), settings, settings.given_share)
        self._short_side = short_side
        source = AugmentedImages(self._mixture, settings, short_side[0] if settings.decoder == "guided" else None)
        # What the drawing of samples has balanced needs no weight.
        weights = root_class_weights(torch.tensor(data.pixels)).numpy() ** (1 - settings.balance)
        super().__init__(settings, source, weights)
        self.has_doubts = any(own.derived for own in data.sources)

    def final_tensors(self, network: Network, device: torch.device) -> Tensors:
        familiar = Familiar.learn(network.eval(), self._labelled_photos(device))
        return familiar.tensors() if familiar else {}

    def _labelled_photos(self, device: torch.device) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Given labels alone, where there are both kinds: a guess must not make a thing familiar."""
        group = self._mixture.groups[0]
        for index in group.pool.spread(min(len(group), _FAMILIAR_VIEWS), np.random.default_rng(0)):
            source, view = group[index]
            photo = Image.fromarray(source.views.color(view))
            size = scaled_size(photo.size, self._short_side)
            pixels = np.asarray(photo.resize(size, Image.Resampling.BILINEAR))
            target = resize_nearest(classes_of(source.targets(view)), size)
            # Of a very large photo, the part that starts at its first label.
            first = np.argmax(target >= 0)
            top, left = np.clip(np.divmod(first, size[0]), 0, np.maximum(0, np.array(target.shape) - _FAMILIAR_SIDE))
            window = np.s_[top : top + _FAMILIAR_SIDE, left : left + _FAMILIAR_SIDE]
            yield torch.tensor(pixels[window], device=device).permute(2, 0, 1) / 255, target[window]


class _Decoding(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor, guides: Tensor) -> Tensor:
        with self.network.autocast(features):
            return self.network.parts["guided"](features, guides)


class OnCachedFeatures(OnImages):
    source: CachedCrops

    def __init__(self, settings: SemanticSettings, data: TrainingSet, short_side: tuple[int, int]) -> None:
        super().__init__(settings, data, short_side)
        self.source = CachedCrops(self._mixture, settings, len(data.pixels), short_side[0])

    def objective(self, network: Network) -> nn.Module:
        return _Decoding(network)

    def prepare(self, network: Network, fabric: Fabric, steps: int) -> bool:
        assert isinstance(network, Guided)
        if fabric.is_global_zero:
            encoding = len(self.source) * self.source.seconds_a_picture(network, fabric.device)
            training = steps * _STEP_COST * self._seconds_to_decode(network, fabric.device)
            say(
                f"Encoding {len(self.source):,} pictures once, and training on their features: "
                f"{duration((encoding + training) / fabric.world_size)} in all."
            )
        self.source.fill(network, fabric)
        return True

    def inputs(self, batch: Batch) -> tuple[Tensor, ...]:
        guides = batch["guides"] * batch["gains"][:, None, None] / 255
        return batch["features"].float().permute(0, 3, 1, 2), guides.permute(0, 3, 1, 2), batch["targets"].long()

    @torch.no_grad()
    def _seconds_to_decode(self, network: Guided, device: torch.device) -> float:
        count, side = self.settings.batch_size, self.source.crop_patches
        shapes = (side, side, sum(map_channels(network.encoder))), (side * GUIDE_PIXELS, side * GUIDE_PIXELS, 3)
        inputs, times = [torch.zeros(count, *shape, device=device).permute(0, 3, 1, 2) for shape in shapes], []
        for _ in range(5):
            start = time.perf_counter()
            _Decoding(network)(*inputs).sum().item()
            times.append(time.perf_counter() - start)
        return min(times)
