"""A 3x3 convolution with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray, "Fast Algorithms for
Convolutional Neural Networks". cuDNN has it, and the CPU library does not.

Each tile of 6x6 inputs and each filter become 36 numbers, whose products give 4x4 outputs.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_TILE = 4
# With fewer, the transforms cost what they save.
_LEAST_CHANNELS, _LEAST_TILES = 128, 64
# Large arrays are fetched from the system afresh every time, so maps go in parts, and filters by the rows of a tile.
_VALUES_AT_ONCE = 3_000_000
_ROWS = [slice(start, start + 6) for start in range(0, 36, 6)]
_POINTS = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)


def _values(terms: int) -> Tensor:
    """(6, terms): evaluates a polynomial at the points, and at infinity."""
    return torch.cat([_POINTS[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])


_OF_INPUTS, _OF_FILTERS, _OF_OUTPUTS = (
    torch.kron(own, own) for own in (_values(_TILE + 2).inverse().T.contiguous(), _values(3), _values(_TILE))
)


def is_quicker(maps: Tensor, weight: Tensor, dilation: int) -> bool:
    count, _, height, width = maps.shape
    padded = math.prod(side + -side % (_TILE * dilation) for side in (height, width))
    has_enough = min(weight.shape[:2]) >= _LEAST_CHANNELS and count * padded >= _LEAST_TILES * _TILE**2
    return has_enough and padded <= 2 * height * width


def convolve(maps: Tensor, weight: Tensor, dilation: int) -> Tensor:
    """As `conv2d` with a padding of `dilation`."""
    parts = maps.split(max(1, _VALUES_AT_ONCE // maps[0].numel()))
    return torch.cat([_Convolution.apply(part, weight, dilation) for part in parts])


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, dilation: int) -> Tensor:
        context.save_for_backward(maps, weight)
        context.dilation = dilation
        return _convolved(maps, weight, dilation, backwards=False)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (maps, weight), dilation = context.saved_tensors, context.dilation
        of_maps = of_weight = None
        if context.needs_input_grad[0]:
            of_maps = _convolved(gradient, weight, dilation, backwards=True)
        if context.needs_input_grad[1]:
            outputs = _mixed(_OF_OUTPUTS, _tiles(gradient, dilation, border=0))
            inputs = _mixed(_OF_INPUTS, _tiles(maps, dilation, border=1))
            taps = weight.new_zeros(9, weight[..., 0, 0].numel())
            for row in _ROWS:
                taps.addmm_(_OF_FILTERS[row].T.to(taps.dtype), (outputs[row].mT @ inputs[row]).flatten(1))
            of_weight = taps.view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)
        return of_maps, of_weight, None


def _convolved(maps: Tensor, weight: Tensor, dilation: int, backwards: bool) -> Tensor:
    """Backwards, the filters are turned round, and go from their outputs to their inputs."""
    count, _, height, width = maps.shape
    inputs = _mixed(_OF_INPUTS, _tiles(maps, dilation, border=1))
    taps = weight.permute(2, 3, 0, 1).flatten(0, 1).contiguous()
    products = inputs.new_empty(*inputs.shape[:2], weight.shape[1 if backwards else 0])
    for row in _ROWS:
        filters = _mixed(_OF_FILTERS[row].flip(1), taps) if backwards else _mixed(_OF_FILTERS[row], taps).mT
        torch.bmm(inputs[row], filters, out=products[row])
    outputs = _mixed(_OF_OUTPUTS.T, products)
    rows, columns = (-(-side // (_TILE * dilation)) for side in (height, width))
    outputs = outputs.view(_TILE, _TILE, count, rows, dilation, columns, dilation, -1)
    joined = outputs.permute(2, 3, 0, 4, 5, 1, 6, 7).flatten(1, 3).flatten(2, 4)
    return joined[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def _tiles(maps: Tensor, dilation: int, border: int) -> Tensor:
    """(positions in a tile, tiles, channels). A dilated filter sees several interleaved maps."""
    edge, side = border * dilation, _TILE + 2 * border
    below, right = (edge + -length % (_TILE * dilation) for length in maps.shape[2:])
    padded = functional.pad(maps.permute(0, 2, 3, 1), (0, 0, edge, right, edge, below))
    interleaved = padded.unflatten(2, (-1, dilation)).unflatten(1, (-1, dilation))
    tiles = interleaved.unfold(1, side, _TILE).unfold(3, side, _TILE)
    return tiles.permute(6, 7, 0, 1, 2, 3, 4, 5).reshape(side * side, -1, maps.shape[1])


def _mixed(matrix: Tensor, stack: Tensor) -> Tensor:
    return (matrix.to(stack.dtype) @ stack.flatten(1)).unflatten(1, stack.shape[1:])
