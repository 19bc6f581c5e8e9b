"""The pre-training objective: L_pix, L_reg, L_pool and L_place on one batch of pairs, sampled on the device."""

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
    grid = torch.stack([(points[..., axis] + 0.5) * (2 / side) - 1 for axis, side in enumerate(size)], -1)
    return functional.grid_sample(features.float(), grid[:, None], padding_mode="border", align_corners=False)[
        :, :, 0
    ].mT


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """`table` (pairs, rows, ...) at `index` (pairs, samples)."""
    starts = torch.arange(len(table), device=table.device)[:, None] * table.shape[1]
    return table.flatten(0, 1).index_select(0, (index + starts).flatten()).unflatten(0, index.shape)


def _draw_below(draws: Tensor, counts: Tensor) -> Tensor:
    return torch.minimum((draws * counts).long(), (counts - 1).clamp(min=0))


def sample_region_pairs(masks: Tensor, draws: Tensor) -> Tensor:
    """Cells (pairs, 2 views, samples): a random cell of a's matched regions, and a random cell of its region's match.

    `masks` is (pairs, 2 views, matches, cells), and `draws` is uniform (pairs, 2 views, samples).
    """
    cells = masks.shape[-1]
    ranks = masks.flatten(2).cumsum(2)
    in_a = torch.searchsorted(ranks[:, 0].contiguous(), _draw_below(draws[:, 0], ranks[:, 0, -1:]) + 1)
    match = (in_a // cells).clamp(max=masks.shape[2] - 1)
    sizes_b = masks[:, 1].sum(2)
    before = (sizes_b.cumsum(1) - sizes_b).gather(1, match)
    in_b = torch.searchsorted(ranks[:, 1].contiguous(), before + _draw_below(draws[:, 1], sizes_b.gather(1, match)) + 1)
    return torch.stack([in_a, in_b], 1) % cells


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
        images = recolored(batch["images"].flatten(0, 1), [change for both in batch["colors"] for change in both])
        with self.network.autocast(images):
            features = self.network.features(
                self.network.normalized(images).contiguous(memory_format=torch.channels_last)
            )
        features = features.float()
        by_cell = features.flatten(2).mT
        masks = batch["regions"].flatten(2)[:, :, None] == batch["matches"].mT[..., None]
        matched = batch["matches"][..., 0] > 0
        draws, samples = batch["draws"], batch["draws"].shape[2]

        terms: dict[str, tuple[Tensor, Tensor]] = {}
        if "pixel" in self.weights:
            points = (
                _rows(batch["points"], _draw_below(draws[:, 0], batch["point_count"])).transpose(1, 2).flatten(0, 1)
            )
            terms["pixel"] = (
                features_at(features, points, (side, side)),
                (batch["point_count"] > 0).expand(pairs, samples),
            )
        if "region" in self.weights:
            cells = sample_region_pairs(masks, draws[:, 1:]).flatten(0, 1)
            terms["region"] = _rows(by_cell, cells), matched.any(1, keepdim=True).expand(pairs, samples)
        if "pool" in self.weights:
            members = masks.flatten(0, 1).float()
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
