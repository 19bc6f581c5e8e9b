"""Pre-training samples: two views, cropped and flipped with their correspondences, regions and places."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.places import Places, describe
from mvseg_cli.models.networks import FEATURE_STRIDE
from mvseg_cli.settings.training import FEW_SCENES, PretrainSettings
from mvseg_cli.store.pairs import Shards
from mvseg_cli.training.samples.batches import Sample
from mvseg_cli.training.samples.colors import draw_jitter
from mvseg_cli.training.samples.kept import decoded_if_small
from mvseg_cli.training.samples.pairs import ScenePairs, matched_regions

# From each crop, L_place draws its samples by weight from so many candidate pixels.
_PLACE_CANDIDATES, _PLACE_SAMPLES = 2048, 384
# Crops of real views have about 15 matched regions. A fixed number lets a GPU replay its step.
_MOST_MATCHES = 64
# Many scenes take turns, so that their files stay open: so many at once, for up to so many samples of so many shards.
_SCENES_AT_ONCE, _SAMPLES_A_TURN, _SHARDS_A_TURN = 16, 128, 8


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
        square = image[self.top : self.top + self.side, self.left : self.left + self.side]
        return square[:, ::-1] if self.flipped else square

    def carry(self, points: np.ndarray) -> np.ndarray:
        x, y = points[:, 0] - self.left, points[:, 1] - self.top
        return np.stack([self.side - 1 - x if self.flipped else x, y], 1)

    def holds(self, points: np.ndarray) -> np.ndarray:
        x, y = points[:, 0] - self.left, points[:, 1] - self.top
        return (x >= 0) & (x < self.side) & (y >= 0) & (y < self.side)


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


def sample_region_pairs(
    regions: np.ndarray, matches: np.ndarray, count: int, generator: np.random.Generator
) -> np.ndarray:
    """Cells (2 views, count): a random cell of a's matched regions, and a random cell of its region's match.

    `regions` is (2 views, cells), and holds every region of `matches` (matches, 2 views).
    """
    if not len(matches):
        return np.zeros((2, count), np.int32)
    sizes = np.bincount(regions[0])[matches[:, 0]]
    drawn = np.repeat(np.arange(len(matches)), generator.multinomial(count, sizes / sizes.sum()))
    cells = []
    for own, ids in zip(regions, matches.T, strict=True):
        order = np.argsort(own, kind="stable")
        first, last = (np.searchsorted(own[order], ids, end)[drawn] for end in ("left", "right"))
        cells.append(order[generator.integers(first, last)])
    return np.array(cells, np.int32)


class AugmentedPairs:
    """Draws each scene equally often, then one of its pairs, and augments each view on its own."""

    def __init__(self, scenes: Sequence[ScenePairs], settings: PretrainSettings, places: Sequence[Places] = ()) -> None:
        self.scenes, self._settings, self._places = scenes, settings, places
        # A small crop has fewer features than the paper has samples.
        self._samples = min(settings.samples, (settings.crop // FEATURE_STRIDE) ** 2)
        self._order = np.random.default_rng(settings.seed).permutation(len(scenes))
        # A short run still comes to every scene.
        share = (settings.steps or 0) * settings.batch_size // len(scenes)
        self._samples_a_turn = min(max(share, 1), _SAMPLES_A_TURN)
        self._decoded: dict[tuple[int, int], tuple[np.ndarray, ...]] = {}

    def keep_decoded(self) -> None:
        views = [(scene, int(view)) for scene, pairs in enumerate(self.scenes) for view in pairs.paired_views]
        self._decoded = decoded_if_small(self._images, views)

    def _images(self, key: tuple[int, int]) -> tuple[np.ndarray, ...]:
        """Of a scene's view: the colour, the regions, and for places the depth."""
        if self._decoded:
            return self._decoded[key]
        pairs, view = self.scenes[key[0]], key[1]
        images = pairs.views.color(view), pairs.regions.require(view)
        return (*images, pairs.views.depth(view)) if self._places else images

    def draw_pair(self, sample: int, generator: np.random.Generator) -> tuple[int, int]:
        """A scene, and a row of its shards."""
        if len(self.scenes) <= FEW_SCENES:
            scene = int(generator.integers(len(self.scenes)))
            return scene, generator.choice(self.scenes[scene].rows)
        turn = sample // self._samples_a_turn + int(generator.integers(_SCENES_AT_ONCE))
        scene = int(self._order[turn % len(self.scenes)])
        rows, size = self.scenes[scene].rows, Shards.ROWS_PER_FILE
        # Taking the shards of random rows leaves every row as likely as any other.
        shards = np.random.default_rng([self._settings.seed, turn, 0, 4]).choice(rows, _SHARDS_A_TURN) // size
        first = generator.choice(shards) * size
        return scene, generator.choice(rows[slice(*rows.searchsorted([first, first + size]))])

    def __call__(self, step: int, slot: int) -> Sample:
        settings = self._settings
        generator = np.random.default_rng([settings.seed, step, slot])
        scene, pair = self.draw_pair(step * settings.batch_size + slot, generator)
        pairs = self.scenes[scene]
        row = pairs.shards.read(pair)
        views, points = (row.a, row.b), pairs.correspondences(row)
        # Both crops hold one shared point, or they would often share none.
        shared = generator.integers(max(1, len(points[0])))
        anchors = [own[shared] if len(own) else generator.integers(pairs.size) for own in points]
        windows = [Window.around(anchor, pairs.size, settings.crop, settings.flip, generator) for anchor in anchors]
        colors, regions, *depths = zip(*(self._images((scene, view)) for view in views), strict=True)
        sample: Sample = {
            "images": np.stack([window.cut(color) for window, color in zip(windows, colors, strict=True)]),
            "jitter": np.stack([draw_jitter(generator, settings.jitter, 0.8) for _ in views]),
            **self._point_samples(points, windows, generator),
            **self._region_samples(regions, matched_regions(row), windows, generator),
        }
        if self._places:
            drawn = [
                sample_places(self._places[scene], color, depth, pairs.cameras[view], window, generator)
                for view, color, depth, window in zip(views, colors, depths[0], windows, strict=True)
            ]
            pixels, ids, weights = map(np.array, zip(*drawn, strict=True))
            sample |= {"scene": np.array([scene]), "place_pixels": pixels, "places": ids}
            sample["place_weights"] = weights.astype(np.float32)
        return sample

    def _point_samples(
        self, points: Sequence[np.ndarray], windows: Sequence[Window], generator: np.random.Generator
    ) -> Sample:
        """`points` is (2 views, samples, x and y)."""
        shared = np.flatnonzero(windows[0].holds(points[0]) & windows[1].holds(points[1]))
        carried = np.zeros((2, self._samples, 2), np.int16)
        if len(shared):
            drawn = generator.choice(shared, self._samples)
            carried[:] = [window.carry(own.take(drawn, 0)) for window, own in zip(windows, points, strict=True)]
        return {"points": carried, "has_points": np.array([len(shared) > 0])}

    def _region_samples(
        self,
        images: Sequence[np.ndarray],
        matches: np.ndarray,
        windows: Sequence[Window],
        generator: np.random.Generator,
    ) -> Sample:
        cells = slice(FEATURE_STRIDE // 2, None, FEATURE_STRIDE)
        regions = np.stack([w.cut(image)[cells, cells].ravel() for w, image in zip(windows, images, strict=True)])
        matches = matches[np.isin(matches[:, 0], regions[0]) & np.isin(matches[:, 1], regions[1])]
        # Region 0 does not exist, so padding matches nothing.
        pooled = np.zeros((_MOST_MATCHES, 2), np.int32)
        pooled[: len(matches)] = generator.permutation(matches)[:_MOST_MATCHES]
        return {
            "regions": regions.astype(np.int32),
            "matches": pooled,
            "region_cells": sample_region_pairs(regions, matches, self._samples, generator),
        }
