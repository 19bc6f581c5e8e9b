"""Telling what is unlike anything that a model was shown labelled. A classifier alone gives everything a class."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mvseg_cli.models.networks import Network
from mvseg_cli.support.images import resize_nearest

_PREFIX = "familiar."
_MOST_EXAMPLES, _MOST_TRIED = 4096, 8192
# The share of the labelled pixels that lie within reach of those in other views.
_WITHIN_REACH = 0.95


@dataclass(frozen=True)
class Familiar:
    # The encoder's features at some labelled pixels, with length 1.
    examples: Tensor
    # The cosine distance from all of them at which a thing is unfamiliar.
    reach: Tensor

    @classmethod
    @torch.no_grad()
    def learn(cls, network: Network, pictures: Iterable[tuple[Tensor, np.ndarray]]) -> "Familiar | None":
        """From photos from 0 to 1 with their targets, which are negative where unlabelled."""
        rows, classes, halves = [], [], []
        for index, (photo, target) in enumerate(pictures):
            features = _unit_features(network, photo[None])
            own = resize_nearest(target, (features.shape[1], features.shape[0]))
            rows.append(features.cpu()[torch.tensor(own >= 0)])
            classes.append(own[own >= 0])
            halves.append(2 * index + (2 * np.nonzero(own >= 0)[1] >= own.shape[1]))
        features, class_of, half = torch.cat(rows), np.concatenate(classes), np.concatenate(halves)
        # A thing is compared with other views, or where there is only one, with its other half.
        group = torch.tensor(half // 2 if len(np.unique(half // 2)) > 1 else half)
        if len(group.unique()) < 2:
            return None
        generator = np.random.default_rng(0)
        # Small classes are kept whole, and large ones thinned.
        kept = np.argsort(generator.random(len(class_of)) * np.bincount(class_of)[class_of] ** 0.5)[:_MOST_EXAMPLES]
        tried = generator.permutation(len(class_of))[:_MOST_TRIED]
        likeness = (features[tried] @ features[kept].T).masked_fill(group[tried, None] == group[kept], -1)
        return cls(features[kept].half(), torch.quantile(1 - likeness.amax(1), _WITHIN_REACH))

    @classmethod
    def among(cls, tensors: dict[str, Tensor]) -> "Familiar | None":
        if f"{_PREFIX}reach" not in tensors:
            return None
        return cls(tensors[f"{_PREFIX}examples"], tensors[f"{_PREFIX}reach"])

    def tensors(self) -> dict[str, Tensor]:
        return {f"{_PREFIX}examples": self.examples, f"{_PREFIX}reach": self.reach}

    def strangeness(self, network: Network, photos: Tensor) -> Tensor:
        """(1, 1, rows, columns) at the encoder's stride, for one photo. Above 1 is unfamiliar."""
        features = _unit_features(network, photos)
        distance = 1 - (features @ self.examples.to(features).T).amax(2)
        # One odd patch is noise, and a few together are a thing.
        smooth = functional.avg_pool2d(distance[None, None], 3, 1, 1, count_include_pad=False)
        return smooth / self.reach.clamp(min=1e-6).item()


def _unit_features(network: Network, photos: Tensor) -> Tensor:
    last = network.encode(network.normalized(photos))[1]
    return functional.normalize(last[0].float().permute(1, 2, 0), dim=2)
