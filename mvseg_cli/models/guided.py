"""A light, sharp decoder. It names an encoder's patches, and the photo's colours then decide where their borders lie.

Each point takes a weighted mean of the logits of the nine patches around it, by how well it matches each. Colour never
names a class, so a few labelled views cannot teach it that blue means floor.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

# Along one side of a patch: the points that get logits, and the pixels of the photo that guide them.
POINTS, GUIDE_PIXELS = 4, 8
_STEM_CHANNELS, _MATCH_CHANNELS = 24, 16


class GuidedDecoder(nn.Module):
    def __init__(self, inputs: int, channels: int, classes: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(nn.Dropout2d(0.25), nn.Conv2d(inputs, channels, 1), nn.GELU())
        around = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, padding_mode="replicate")
        self.mix = nn.Sequential(around, nn.Conv2d(channels, channels, 1), nn.GELU())
        self.classify = nn.Conv2d(channels, classes, 1)
        self.stem = nn.Sequential(
            nn.Conv2d(3, _STEM_CHANNELS, 4, GUIDE_PIXELS // POINTS, 1),
            nn.ReLU(),
            nn.Conv2d(_STEM_CHANNELS, _STEM_CHANNELS, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(_STEM_CHANNELS, _MATCH_CHANNELS, 1),
        )
        # What a patch's features add to its mean colour, and to the weights of its points' nine neighbours.
        self.key = nn.Conv2d(channels, _MATCH_CHANNELS, 1)
        self.lean = nn.Conv2d(channels, POINTS * POINTS * 9, 1)
        nn.init.zeros_(self.key.weight)
        nn.init.zeros_(self.lean.weight)
        # At first nearness alone decides, as in a smooth enlargement.
        squares = ((torch.arange(POINTS)[:, None] + 0.5) / POINTS - 0.5 - torch.arange(-1, 2)).square()
        self.nearness = nn.Parameter(-2 * (squares[:, None, :, None] + squares[None, :, None, :]).reshape(-1, 9))

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        """`guide` is the photo from 0 to 1, with `GUIDE_PIXELS` a patch. The logits have `POINTS` a patch."""
        rows, columns = features.shape[2:]
        patches = self.narrow(features)
        patches = patches + self.mix(patches)
        queries = self.stem((guide - 0.45) * 4)
        keys = _neighbours(functional.avg_pool2d(queries, POINTS) + self.key(patches))
        queries = queries.permute(0, 2, 3, 1).reshape(-1, rows, POINTS, columns, POINTS, _MATCH_CHANNELS)
        queries = queries.transpose(2, 3).flatten(3, 4)
        # Minus the squared distance from query to key, but for a term that all nine share.
        match = 2 * keys @ queries.transpose(3, 4) - keys.square().sum(4, keepdim=True)
        lean = self.lean(patches).permute(0, 2, 3, 1).unflatten(3, (9, POINTS * POINTS))
        weights = (match + self.nearness.T + 0.3 * lean).softmax(3)
        logits = weights.transpose(3, 4) @ _neighbours(self.classify(patches))
        logits = logits.unflatten(3, (POINTS, POINTS)).transpose(2, 3)
        return logits.flatten(1, 2).flatten(2, 3).permute(0, 3, 1, 2)


def _neighbours(maps: Tensor) -> Tensor:
    """(images, rows, columns, 9, channels)."""
    rows, columns = maps.shape[2:]
    padded = functional.pad(maps, (1, 1, 1, 1), mode="replicate").permute(0, 2, 3, 1)
    return torch.stack([padded[:, y : y + rows, x : x + columns] for y in range(3) for x in range(3)], 3)
