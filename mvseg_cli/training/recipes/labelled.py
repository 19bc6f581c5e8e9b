"""Training on a scene's labels, with rare classes raised, and keeping examples of what was labelled."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mvseg_cli.models.familiar import Familiar
from mvseg_cli.models.networks import Network
from mvseg_cli.models.spec import scaled_size
from mvseg_cli.models.weights import Tensors
from mvseg_cli.settings.training import FinetuneSettings
from mvseg_cli.support.images import resize_nearest
from mvseg_cli.training.losses import root_class_weights
from mvseg_cli.training.recipes.supervised import Supervised
from mvseg_cli.training.samples.cached import guided_samples
from mvseg_cli.training.samples.drawing import IGNORED, Mixture, doubts_of
from mvseg_cli.training.samples.labelled import AugmentedImages, LabelledSamples
from mvseg_cli.training.training_set import TrainingSet

_FAMILIAR_VIEWS, _FAMILIAR_SIDE = 24, 1024


class OnLabels(Supervised):
    def __init__(self, settings: FinetuneSettings, data: TrainingSet, short_side: tuple[int, int]) -> None:
        mixture = Mixture(data.sources, len(data.pixels), settings, settings.given_share)
        self._short_side = short_side
        # What the drawing of samples has balanced needs no weight.
        weights = root_class_weights(torch.tensor(data.pixels).clamp(min=1)).numpy() ** (1 - settings.balance)
        source: LabelledSamples = AugmentedImages(mixture, settings, None)
        if settings.decoder == "guided":
            source = guided_samples(mixture, settings, short_side[0])
        super().__init__(settings, source, weights)

    def final_tensors(self, network: Network, device: torch.device) -> Tensors:
        familiar = Familiar.learn(network.eval(), self._labelled_photos(device))
        return familiar.tensors() if familiar else {}

    def _labelled_photos(self, device: torch.device) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Sure labels alone: a guess must not make a thing familiar."""
        group = self.source.mixture.groups[0]
        for index in group.pool.spread(min(len(group), _FAMILIAR_VIEWS), np.random.default_rng(0)):
            color, target = group.picture(index)
            photo = Image.fromarray(color)
            size = scaled_size(photo.size, self._short_side)
            pixels = np.asarray(photo.resize(size, Image.Resampling.BILINEAR))
            target = resize_nearest(target, size)
            target = np.where(doubts_of(target) > 0, IGNORED, target)
            # Of a very large photo, the part that starts at its first label.
            first = np.argmax(target >= 0)
            top, left = np.clip(np.divmod(first, size[0]), 0, np.maximum(0, np.array(target.shape) - _FAMILIAR_SIDE))
            window = np.s_[top : top + _FAMILIAR_SIDE, left : left + _FAMILIAR_SIDE]
            yield torch.tensor(pixels[window], device=device).permute(2, 0, 1) / 255, target[window]
