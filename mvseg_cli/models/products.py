"""Resampling and pooling as matrix products. On a GPU their own backward passes queue up on atomic additions."""

import torch
from torch import Tensor
from torch.nn import functional


def interpolation(length: int, new_length: int, device: torch.device, align_corners: bool = False) -> Tensor:
    """The matrix (new_length, length) of linear interpolation, as torch defines it."""
    ticks = torch.arange(new_length, device=device)
    if align_corners:
        positions = ticks * ((length - 1) / max(1, new_length - 1))
    else:
        positions = ((ticks + 0.5) * (length / new_length) - 0.5).clamp(0, length - 1)
    return (1 - (positions[:, None] - torch.arange(length, device=device)).abs()).clamp(min=0)


def bin_members(bins: int, length: int, device: torch.device) -> Tensor:
    """(bins, length), with 1 where adaptive pooling puts a position in a bin."""
    index, position = torch.arange(bins, device=device)[:, None], torch.arange(length, device=device)
    return (((position + 1) * bins > index * length) & (position * bins < (index + 1) * length)).float()


def outer(down: Tensor, across: Tensor) -> Tensor:
    """The matrix over flattened maps that does `down` to their rows and `across` to their columns."""
    return (down[:, None, :, None] * across[None, :, None, :]).flatten(2).flatten(0, 1)


def each_times(matrix: Tensor, stack: Tensor) -> Tensor:
    """`matmul` would copy the stack to transpose it."""
    return torch.bmm(matrix.to(stack.dtype).expand(len(stack), -1, -1), stack)


def enlarged(maps: Tensor, height: int, width: int, align_corners: bool = False) -> Tensor:
    """Bilinear. While a GPU trains, it is two products in the maps' own precision."""
    if maps.is_cuda and maps.requires_grad:
        return enlarged_by_products(maps, height, width, align_corners)
    return functional.interpolate(maps, (height, width), mode="bilinear", align_corners=align_corners)


def enlarged_by_products(maps: Tensor, height: int, width: int, align_corners: bool) -> Tensor:
    count, channels, rows, columns = maps.shape
    wide = each_times(interpolation(columns, width, maps.device, align_corners), maps.permute(0, 2, 3, 1).flatten(0, 1))
    full = each_times(interpolation(rows, height, maps.device, align_corners), wide.view(count, rows, -1))
    return full.view(count, height, width, channels).permute(0, 3, 1, 2)
