"""Pre-training samples: two views, cropped and flipped with their correspondences, regions and places."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.places import Places, describe
from mvseg_cli.models.networks import FEATURE_STRIDE
from mvseg_cli.settings.training import PretrainSettings
from mvseg_cli.training.samples.batches import Sample
from mvseg_cli.training.samples.colors import ColorChange
from mvseg_cli.training.samples.pairs import ScenePairs, matched_regions

# From each crop, L_place draws its samples by weight from so many candidate pixels.
_PLACE_CANDIDATES, _PLACE_SAMPLES = 4096, 384


@dataclass(frozen=True)
class Window:
    """A square crop, perhaps mirrored."""

    left: int
    top: int
    side: int
    flipped: bool

    @classmethod
    def around(
        cls, point: np.ndarray, size: tuple[int, int], side: int, flip: float, generator: np.random.Generator
    ) -> "Window":
        left, top = generator.integers(np.maximum(point - side + 1, 0), np.minimum(point, np.subtract(size, side)) + 1)
        return cls(int(left), int(top), side, bool(generator.random() < flip))

    def cut(self, image: np.ndarray) -> np.ndarray:
        return image[self.top : self.top + self.side, self.left : self.left + self.side][
            :, :: -1 if self.flipped else 1
        ]

    def carry(self, points: np.ndarray) -> np.ndarray:
        x, y = (points - [self.left, self.top]).T
        return np.stack([self.side - 1 - x if self.flipped else x, y], 1)


def sample_places(
    places: Places, color: np.ndarray, depth: np.ndarray, camera: Camera, window: Window, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """The x and y in the crop of pixels drawn by their places' weights, those places, and the crop's mean weight."""
    area = window.side**2
    candidates = generator.choice(area, min(area, _PLACE_CANDIDATES), replace=False)
    pixels = np.stack(np.divmod(candidates, window.side), 1) + np.array([window.left, window.top])
    pixels = pixels[depth[pixels[:, 1], pixels[:, 0]] > 0]
    if not len(pixels):
        return np.zeros((_PLACE_SAMPLES, 2), np.int64), np.zeros(_PLACE_SAMPLES, np.int64), 0.0
    x, y = pixels.T
    found = places.nearest(describe(camera.lift_pixels(depth, y, x), color[y, x]))
    weights = places.weights[found]
    drawn = generator.choice(len(pixels), _PLACE_SAMPLES, p=weights / weights.sum())
    return window.carry(pixels[drawn]), found[drawn].astype(np.int64), float(weights.sum() / len(candidates))


class AugmentedPairs:
    """Draws a scene uniformly, then one of its pairs, and augments each view on its own."""

    def __init__(self, scenes: Sequence[ScenePairs], settings: PretrainSettings, places: Sequence[Places] = ()) -> None:
        self.scenes, self._settings, self._places = scenes, settings, places

    def __call__(self, step: int, slot: int) -> Sample:
        settings, crop = self._settings, self._settings.crop
        generator = np.random.default_rng([settings.seed, step, slot])
        scene = int(generator.integers(len(self.scenes)))
        pairs = self.scenes[scene]
        row = pairs.shards.read(generator.choice(pairs.rows))
        views, points = (row.a, row.b), pairs.correspondences(row)
        # Both crops hold one shared point, or they would often share none.
        shared = generator.integers(max(1, len(points[0])))
        anchors = [own[shared] if len(own) else generator.integers(pairs.size) for own in points]
        windows = [Window.around(anchor, pairs.size, crop, settings.flip, generator) for anchor in anchors]
        carried = np.stack([window.carry(own) for window, own in zip(windows, points, strict=True)], 1)
        kept = carried[((carried >= 0) & (carried < crop)).reshape(-1, 4).all(1)]
        cells = slice(FEATURE_STRIDE // 2, None, FEATURE_STRIDE)
        regions = np.stack(
            [w.cut(pairs.regions.require(view))[cells, cells] for w, view in zip(windows, views, strict=True)]
        )
        matches = matched_regions(row)
        matches = matches[np.isin(matches[:, 0], regions[0]) & np.isin(matches[:, 1], regions[1])]
        colors = [pairs.views.color(view) for view in views]
        sample: Sample = {
            "images": np.stack([window.cut(color) for window, color in zip(windows, colors, strict=True)]),
            "colors": [ColorChange.draw(generator, settings.jitter, 0.8) for _ in views],
            # (points, view, x and y), with a row to spare so that it is never empty.
            "points": np.concatenate([kept, np.zeros((1, 2, 2))]).astype(np.int16),
            "point_count": np.array([len(kept)]),
            "regions": regions.astype(np.int32),
            # Region 0 does not exist, so padding matches nothing.
            "matches": np.concatenate([matches, np.zeros((1, 2), np.int32)]),
            # A small crop has fewer features than the paper has samples.
            "draws": generator.random((3, min(settings.samples, (crop // FEATURE_STRIDE) ** 2)), np.float32),
        }
        if self._places:
            drawn = [
                sample_places(
                    self._places[scene], color, pairs.views.depth(view), pairs.cameras[view], window, generator
                )
                for view, color, window in zip(views, colors, windows, strict=True)
            ]
            pixels, ids, weights = map(np.array, zip(*drawn, strict=True))
            sample |= {"scene": np.array([scene]), "place_pixels": pixels, "places": ids}
            sample["place_weights"] = weights.astype(np.float32)
        return sample
