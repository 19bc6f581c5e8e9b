"""Dilated convolutions that train several times faster on small feature maps, with the same weights and results."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# The CPU library's dilated backward pass has a large fixed cost, which a matrix product undercuts up to this size.
_SMALL_CELLS = 12 * 12


class _DilatedConv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        (height, width), reach = input.shape[2:], self.dilation[0]
        if self.groups == self.in_channels == self.out_channels and reach >= max(height, width):
            # The outer taps only ever meet padding.
            return input * self.weight[:, :, 1:2, 1].to(input.dtype)
        if self.groups > 1 or input.device.type != "cpu" or height * width > _SMALL_CELLS:
            return super().forward(input)
        padded = functional.pad(input.permute(0, 2, 3, 1), (0, 0, reach, reach, reach, reach))
        taps = [padded[:, y : y + height, x : x + width] for y in (0, reach, 2 * reach) for x in (0, reach, 2 * reach)]
        return functional.linear(torch.cat(taps, -1), self.weight.permute(0, 2, 3, 1).flatten(1)).permute(0, 3, 1, 2)


def speed_up_small_maps(network: nn.Module) -> None:
    for module in network.modules():
        plain = type(module) is nn.Conv2d and module.bias is None and module.padding_mode == "zeros"
        if (
            plain
            and (module.kernel_size, module.stride) == ((3, 3), (1, 1))
            and module.padding == module.dilation != (1, 1)
        ):
            module.__class__ = _DilatedConv
