"""Pairs of views from the shards, cropped and flipped with their correspondences and regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.utils.data import Dataset

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.overlap import MATCH_IOU
from mvseg_cli.geometry.places import Places, describe, find_places
from mvseg_cli.store.manifest import Split
from mvseg_cli.store.pairs import ShardRow
from mvseg_cli.store.scene import Scene
from mvseg_cli.support.workers import Workers
from mvseg_cli.training.batches import Sample
from mvseg_cli.training.models import FEATURE_STRIDE
from mvseg_cli.training.photometric import ColorChange
from mvseg_cli.training.settings import PretrainSettings

_PLACE_VIEWS = 512
# From each crop, L_place draws its samples by weight from so many candidate pixels.
_PLACE_CANDIDATES, _PLACE_SAMPLES = 4096, 384


class ScenePairs:
    """A scene's selected pairs. In `train` both views are for training; in another split, at least one is in it."""

    def __init__(self, scene: Scene, split: Split = "train") -> None:
        self.name, self.size = scene.name, scene.size
        self.views, self.regions, self.shards = scene.views, scene.layer("regions"), scene.shards
        self.stride: int = scene.contents["shards"].settings["stride"]
        self.cameras, table = scene.cameras, scene.pairs()
        inside = np.isin([table.a[table.selected], table.b[table.selected]], scene.split(split))
        self.rows = np.flatnonzero(inside.all(0) if split == "train" else inside.any(0)).astype(np.int32)
        self._paired = np.union1d(table.a[table.selected][self.rows], table.b[table.selected][self.rows])

    def places(self, count: int) -> Places:
        """From these pairs' views alone."""
        views = np.random.default_rng(0).permutation(self._paired)[:_PLACE_VIEWS]
        return find_places(((self.views.color(i), self.views.depth(i), self.cameras[i]) for i in np.sort(views)), count)

    def correspondences(self, row: ShardRow) -> tuple[np.ndarray, np.ndarray]:
        """The (x, y) of each stored point in view a, and in view b."""
        i, j = np.nonzero(row.projection >= 0)
        y, x = np.divmod(row.projection[i, j], self.size[0])
        return np.stack([x, y], 1), (np.stack([j, i], 1) * self.stride + self.stride // 2).astype(np.int32)


def matched_regions(row: ShardRow) -> np.ndarray:
    """Rows of (region of a, region of b)."""
    region_a, region_b, iou = row.overlaps
    return np.stack([region_a, region_b], 1)[iou > np.float32(MATCH_IOU)].astype(np.int32)


class PairDataset(Dataset):
    """A scene's pairs, whole and unaugmented, for a training loop of your own.

    An item holds `image_a` and `image_b` (3, rows, columns) from 0 to 1; `points_a` and `points_b` (points, 2), the
    x and y of the same surface points; `regions_a` and `regions_b` (rows, columns); `matches` (matches, 2), the ids
    of matched regions; and the view indices `a` and `b`. The numbers of points and matches vary.
    """

    def __init__(self, scene: Scene, split: Split = "train") -> None:
        self._pairs = ScenePairs(scene, split)

    def __len__(self) -> int:
        return len(self._pairs.rows)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        pairs = self._pairs
        row = pairs.shards.read(pairs.rows[index])
        item = {"matches": torch.from_numpy(matched_regions(row)).long()}
        for side, view, points in zip("ab", (row.a, row.b), pairs.correspondences(row), strict=True):
            item[side] = torch.tensor(view)
            item[f"image_{side}"] = torch.from_numpy(pairs.views.color(view)).permute(2, 0, 1) / 255
            item[f"regions_{side}"] = torch.from_numpy(pairs.regions.require(view).astype(np.int64))
            item[f"points_{side}"] = torch.from_numpy(points).long()
        return item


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

    def __init__(
        self, scenes: Sequence[ScenePairs], settings: PretrainSettings, workers: Workers | None = None
    ) -> None:
        self.scenes, self._settings = scenes, settings
        tasks = [partial(own.places, settings.places) for own in scenes if settings.place_weight]
        self._places = (workers or Workers()).run(tasks, "finding places", unit="scene")

    def __call__(self, step: int, place: int) -> Sample:
        settings, crop = self._settings, self._settings.crop or 0
        generator = np.random.default_rng([settings.seed, step, place])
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
