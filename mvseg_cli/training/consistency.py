"""The pre-training objective: L_pix, L_reg, L_pool and L_place on one batch of pairs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mvseg_cli.models.networks import DeepLab
from mvseg_cli.settings.training import PretrainSettings
from mvseg_cli.training.losses import barlow_twins, weighted_cross_entropy
from mvseg_cli.training.samples.batches import Batch
from mvseg_cli.training.samples.colors import recolored


def features_at(features: Tensor, points: Tensor, size: tuple[int, int]) -> Tensor:
    """Features (images, channels, rows, columns) at pixels (images, points, x and y), as (images, points, channels).

    `size` is the width and height of the images that the features cover.
    """
    rows, columns = features.shape[2:]
    x, x_weights = _two_nearest(points[..., 0], size[0], columns)
    y, y_weights = _two_nearest(points[..., 1], size[1], rows)
    # Whole rows of channels are read, where `grid_sample` would go through them one by one.
    corners = _rows(features.float().flatten(2).mT, (y[..., None] * columns + x[..., None, :]).flatten(1))
    weights = (y_weights[..., None] * x_weights[..., None, :]).flatten(2)
    return (corners.unflatten(1, weights.shape[1:]) * weights[..., None]).sum(2)


def _two_nearest(pixels: Tensor, side: int, cells: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells on either side of each pixel, and their weights."""
    position = ((pixels + 0.5) * (cells / side) - 0.5).clamp(0, cells - 1)
    before = position.long()
    share = position - before
    return torch.stack([before, (before + 1).clamp(max=cells - 1)], -1), torch.stack([1 - share, share], -1)


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """`table` (images, rows, ...) at `index` (images, samples)."""
    starts = torch.arange(len(table), device=table.device)[:, None] * table.shape[1]
    return table.flatten(0, 1).index_select(0, (index + starts).flatten()).unflatten(0, index.shape)


class PlaceClassifier(nn.Module):
    """A linear layer for each scene."""

    def __init__(self, scenes: int, channels: int, places: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(scenes, channels, places).uniform_(-1, 1) / channels**0.5)
        self.bias = nn.Parameter(torch.zeros(scenes, 1, places))

    def forward(self, features: Tensor, scene: Tensor) -> Tensor:
        """Logits of `features` (pairs, samples, channels), given each pair's scene."""
        return torch.baddbmm(self.bias.index_select(0, scene), features, self.weight.index_select(0, scene))


class Consistency(nn.Module):
    def __init__(self, network: DeepLab, settings: PretrainSettings, scenes: int) -> None:
        super().__init__()
        self.network, self.weights = network, settings.loss_weights()
        # DDP refuses parameters that no loss uses.
        if self.weights.keys() - {"place"}:
            width = settings.projector
            # LayerNorm, as BatchNorm would see the padding of masked samples.
            self.projector = nn.Sequential(
                nn.Linear(settings.channels, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width, bias=False)
            )
        if "place" in self.weights:
            self.place_classifier = PlaceClassifier(scenes, settings.channels, settings.places)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The weighted `loss`, its terms, and `feature_spread`, which falls to 0 if the features collapse."""
        pairs, _, side = batch["images"].shape[:3]
        images = recolored(batch["images"].flatten(0, 1), batch["jitter"].flatten(0, 1))
        with self.network.autocast(images):
            features = self.network.features(
                self.network.normalized(images).contiguous(memory_format=torch.channels_last)
            )
        features = features.float()
        by_cell = features.flatten(2).mT
        matched, samples = batch["matches"][..., 0] > 0, batch["points"].shape[2]

        terms: dict[str, tuple[Tensor, Tensor]] = {}
        if "pixel" in self.weights:
            sampled = features_at(features, batch["points"].flatten(0, 1), (side, side))
            terms["pixel"] = sampled, batch["has_points"].expand(pairs, samples)
        if "region" in self.weights:
            sampled = _rows(by_cell, batch["region_cells"].flatten(0, 1))
            terms["region"] = sampled, matched.any(1, keepdim=True).expand(pairs, samples)
        if "pool" in self.weights:
            members = (batch["regions"][:, :, None] == batch["matches"].mT[..., None]).flatten(0, 1).float()
            with self.network.autocast(members):
                terms["pool"] = members @ by_cell / members.sum(2, keepdim=True).clamp(min=1), matched

        losses = {}
        for name, (sampled, valid) in terms.items():
            with self.network.autocast(sampled):
                projected = self.projector(sampled).unflatten(0, (pairs, 2))
            losses[name] = barlow_twins(projected[:, 0], projected[:, 1], valid)
        if "place" in self.weights:
            sampled = features_at(features, batch["place_pixels"].flatten(0, 1), (side, side))
            with self.network.autocast(sampled):
                logits = self.place_classifier(sampled.reshape(pairs, -1, sampled.shape[2]), batch["scene"][:, 0])
            losses["place"] = weighted_cross_entropy(logits, batch["places"], batch["place_weights"][..., None])
        total = torch.stack([self.weights[name] * loss for name, loss in losses.items()]).sum()
        directions = functional.normalize(by_cell.detach()[:, ::7].flatten(0, 1), dim=1)
        return {
            "loss": total,
            **{f"loss_{name}": loss for name, loss in losses.items()},
            "feature_spread": directions.var(0).sum().sqrt(),
        }
