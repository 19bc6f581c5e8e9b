"""3x3 convolutions that train faster than torch's own, with the same weights and results."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mvseg_cli.models import winograd

# The CPU library's dilated backward pass has a large fixed cost, which a matrix product undercuts up to this size.
_SMALL_CELLS = 12 * 12


class _Convolution(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        (height, width), reach = input.shape[2:], self.dilation[0]
        if self.groups == self.in_channels == self.out_channels and reach >= max(height, width):
            # The outer taps only ever meet padding.
            return input * self.weight[:, :, 1:2, 1].to(input.dtype)
        return super().forward(input) if self.groups > 1 else convolve(input, self.weight, reach)


def convolve(maps: Tensor, weight: Tensor, reach: int = 1) -> Tensor:
    """With 3x3 filters dilated to `reach`, and padded to keep the maps' size."""
    height, width = maps.shape[2:]
    if maps.device.type == "cpu":
        if not torch.is_autocast_enabled("cpu") and winograd.is_quicker(maps, weight, reach):
            return winograd.convolve(maps, weight, reach)
        if reach > 1 and height * width <= _SMALL_CELLS:
            return _as_one_product(maps, weight, reach)
    return functional.conv2d(maps, weight, padding=reach, dilation=reach)


def _as_one_product(maps: Tensor, weight: Tensor, reach: int) -> Tensor:
    height, width = maps.shape[2:]
    padded = functional.pad(maps.permute(0, 2, 3, 1), (0, 0, reach, reach, reach, reach))
    taps = [padded[:, y : y + height, x : x + width] for y in (0, reach, 2 * reach) for x in (0, reach, 2 * reach)]
    return functional.linear(torch.cat(taps, -1), weight.permute(0, 2, 3, 1).flatten(1)).permute(0, 3, 1, 2)


def speed_up_convolutions(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is nn.Conv2d and module.bias is None and module.padding_mode == "zeros":
            keeps_size = module.stride == (1, 1) and module.padding == module.dilation == module.dilation[::-1]
            if keeps_size and module.kernel_size == (3, 3):
                module.__class__ = _Convolution
