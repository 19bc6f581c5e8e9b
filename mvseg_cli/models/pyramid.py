"""The DMS paper's decoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mvseg_cli.models.convolutions import convolve
from mvseg_cli.models.products import bin_members, each_times, interpolation, outer


def _conv_block(inputs: int, outputs: int, size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


class PyramidPooling(nn.Module):
    BINS = (1, 2, 3, 6)

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(_conv_block(inputs, channels, 1) for _ in self.BINS)
        self.join = _conv_block(inputs + len(self.BINS) * channels, channels, 3)

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            return self._without_enlarging(features)
        height, width = features.shape[2:]
        levels = [features]
        for bins, branch in zip(self.BINS, self.branches, strict=True):
            # ONNX can express these products for any size, but not adaptive pooling.
            down, across = (bin_members(bins, length, features.device) for length in (height, width))
            pooled = (down / down.sum(1, keepdim=True)) @ features @ (across / across.sum(1, keepdim=True)).T
            levels.append(functional.interpolate(branch(pooled), (height, width), mode="bilinear").to(features.dtype))
        return self.join(torch.cat(levels, 1))

    def _without_enlarging(self, features: Tensor) -> Tensor:
        """The same for half the work. The join is linear, so its filters can meet each level while that is small."""
        convolution, normalization, activation = self.join
        inputs, height, width = features.shape[1:]
        own, *filters = convolution.weight.split([inputs] + [convolution.out_channels] * len(self.BINS), 1)  # type: ignore
        responses, spreads = [], []
        for bins, pooled, branch, taps in zip(self.BINS, self._pooled(features), self.branches, filters, strict=True):
            # For each tap and cell of the level: what it adds to the channels, and how much of that at each position.
            responses.append(torch.einsum("ncij,ocyx->nyixjo", branch(pooled), taps).flatten(1, 4))
            spreads.append(outer(_spread(bins, height, features.device), _spread(bins, width, features.device)))
        added = each_times(torch.cat(spreads, 1), torch.cat(responses, 1))
        added = added.unflatten(1, (height, width)).permute(0, 3, 1, 2)
        return activation(normalization(convolve(features, own) + added))

    def _pooled(self, features: Tensor) -> list[Tensor]:
        """Every level in one pass over the features."""
        sides, device = features.shape[2:], features.device
        members = torch.cat([outer(*(bin_members(bins, side, device) for side in sides)) for bins in self.BINS])
        means = each_times(members, features.flatten(2).mT) / members.sum(1, keepdim=True)
        levels = means.split([bins * bins for bins in self.BINS], 1)
        return [level.mT.unflatten(2, (bins, bins)) for bins, level in zip(self.BINS, levels, strict=True)]


def _spread(bins: int, length: int, device: torch.device) -> Tensor:
    """(length, 3 taps of `bins`): interpolation to `length`, as each tap of a padded convolution reads it."""
    padded = functional.pad(interpolation(bins, length, device), (0, 0, 1, 1))
    return torch.cat([padded[tap : tap + length] for tap in range(3)], 1)
