"""The losses. Sums and statistics span all ranks, so the objective does not depend on how many there are."""

import math
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional

OFF_DIAGONAL_WEIGHT = 0.0051
_LOG_ZERO = math.log(1e-4)
_DISTRUST = 5


class _SumOverRanks(torch.autograd.Function):
    """Every rank computes the same loss from the sum, and DDP then averages what this adds up."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.apply(gradient)


def sum_over_ranks(values: Tensor) -> Tensor:
    return _SumOverRanks.apply(values) if distributed.is_initialized() else values


def barlow_twins(a: Tensor, b: Tensor, valid: Tensor | None = None) -> Tensor:
    """The Barlow Twins loss of paired features (..., channels), over the pairs that are `valid` (...).

    Every rank must call it. With under two pairs in all, it is a zero that keeps its graph.
    """
    with torch.autocast(a.device.type, enabled=False):
        a, b = a.float().flatten(0, -2), b.float().flatten(0, -2)
        channels = a.shape[1]
        mask = a.new_ones(len(a), 1) if valid is None else valid.reshape(-1, 1).float()
        sums = sum_over_ranks(torch.cat([(a * mask).sum(0), (b * mask).sum(0), mask.sum(0)]))
        count = sums[-1].detach()
        means = sums[:-1] / count.clamp(min=1)
        a, b = (a - means[:channels]) * mask, (b - means[channels:]) * mask
        moments = sum_over_ranks(torch.cat([a.T @ b, a.square().sum(0)[None], b.square().sum(0)[None]])) / count.clamp(
            min=1
        )
        scale_a, scale_b = (moments[-2:] + 1e-5).rsqrt()
        correlation = moments[:-2] * scale_a[:, None] * scale_b
        diagonal = correlation.diagonal()
        off_diagonal = correlation.square().sum() - diagonal.square().sum()
        return ((diagonal - 1).square().sum() + OFF_DIAGONAL_WEIGHT * off_diagonal) * (count >= 2)


def weighted_cross_entropy(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Of `logits` (..., classes), with `weights` that broadcast to `target` (...). Every rank must call it."""
    each = functional.cross_entropy(logits.float().flatten(0, -2), target.flatten(), reduction="none")
    return _weighted_mean(each, weights.expand_as(target).flatten())


def description_loss(predicted: Tensor, segments: Tensor, descriptions: Tensor, weights: Tensor) -> Tensor:
    """L_mean: the squared error of `predicted` (images, channels, rows, columns) from each point's segment's row.

    `weights` has one for each segment, and a negative segment is ignored. Every rank must call it.
    """
    wanted = descriptions.index_select(0, segments.clamp(min=0).flatten()).float()
    each = functional.mse_loss(predicted.float().movedim(1, -1).flatten(0, -2), wanted, reduction="none").mean(1)
    return _weighted_mean(each, pixel_weights(segments, weights).flatten())


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    total, weight = sum_over_ranks(torch.stack([values @ weights, weights.sum()]))
    return total / weight.detach().clamp(min=1e-12)


def class_weights(pixels: Tensor) -> Tensor:
    """1 / ln(1.02 + each class's share of the pixels)."""
    return 1 / torch.log(1.02 + pixels / pixels.sum())


def root_class_weights(pixels: Tensor) -> Tensor:
    """1 / the root of each class's share. Unlike `class_weights`, it still tells classes under 1% apart."""
    return (pixels / pixels.sum()).rsqrt()


@torch.no_grad()
def label_trust(logits: Tensor, target: Tensor, doubt: Tensor) -> Tensor:
    """Each pixel's weight. A sure label has 1, and a doubtful one less the more that the model disagrees with it."""
    return torch.exp(_DISTRUST * doubt * _log_chance_of(target, logits))


def _log_chance_of(target: Tensor, logits: Tensor) -> Tensor:
    """0 where the target is negative."""
    rows, classes = logits.movedim(1, -1).flatten(0, -2).float(), target.clamp(min=-1).flatten()
    return -functional.cross_entropy(rows, classes, ignore_index=-1, reduction="none").view_as(target)


def soft_iou_loss(logits: Tensor, target: Tensor, trust: Tensor | None = None) -> Tensor:
    """1 - the mean IoU of the classes in the batch, with probabilities for predictions. Every rank must call it."""
    chances = logits.float().movedim(1, -1).flatten(0, -2).softmax(1)
    known, index = (target >= 0).flatten().float(), target.clamp(min=0).flatten(0, -2)
    known = known if trust is None else known * trust.flatten()

    def by_class(values: Tensor) -> Tensor:
        # Row by row, or a GPU's threads would all queue at the same few sums.
        return chances.new_zeros(len(index), chances.shape[1]).scatter_add(1, index, values.view_as(index)).sum(0)

    right = by_class(chances.gather(1, index.reshape(-1, 1))[:, 0] * known)
    right, truth, predicted = sum_over_ranks(torch.stack([right, by_class(known), known @ chances]))
    present = (truth > 0.5).float()
    return ((1 - (right + 1) / (truth + predicted - right + 1)) * present).sum() / present.sum().clamp(min=1)


def pixel_weights(target: Tensor, weights: Tensor) -> Tensor:
    """The weight of each pixel's true class; 0 where the target is negative."""
    return weights[target.clamp(min=0)] * (target >= 0)


def symmetric_cross_entropy(
    logits: Tensor,
    target: Tensor,
    weights: Tensor,
    beta: float = 0.5,
    total_weight: Tensor | None = None,
    trust: Tensor | None = None,
) -> Tensor:
    """Cross entropy plus `beta` times its reverse, weighted by the true class. Negative targets are ignored.

    For a part of a batch, `total_weight` is the sum of the pixel weights over the whole of it.
    `trust` scales each pixel's loss.
    """
    weight = pixel_weights(target, weights)
    log_true = _log_chance_of(target, logits)
    # The truth is one-hot, so the reverse term is -log(0) times the probability given to wrong classes.
    per_pixel = -log_true - beta * _LOG_ZERO * (1 - log_true.exp())
    per_pixel = per_pixel if trust is None else per_pixel * trust
    return (per_pixel * weight).sum() / (weight.sum() if total_weight is None else total_weight).clamp(min=1e-12)
