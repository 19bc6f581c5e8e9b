"""Pairs of views from the shards, with their correspondences and matched regions."""

from functools import cached_property

import numpy as np
import torch
from torch.utils.data import Dataset

from mvseg_cli.geometry.overlap import MATCH_IOU
from mvseg_cli.labels.layers import REGIONS
from mvseg_cli.store.manifest import Split
from mvseg_cli.store.pairs import ShardRow
from mvseg_cli.store.records import SHARDS
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Cameras


class ScenePairs:
    """A scene's selected pairs. In `train` both views are for training; in another split, at least one is in it."""

    def __init__(self, scene: Scene, split: Split = "train") -> None:
        self.size = scene.size
        self.views, self.regions, self.shards = scene.views, scene.layer(REGIONS), scene.shards
        self.stride: int = scene.contents[SHARDS].settings["stride"]
        table = scene.pairs()
        selected = np.array([table.a[table.selected], table.b[table.selected]])
        inside = np.isin(selected, scene.split(split))
        self.rows = np.flatnonzero(inside.all(0) if split == "train" else inside.any(0)).astype(np.int32)
        self.paired_views = np.unique(selected[:, self.rows])

    @cached_property
    def cameras(self) -> Cameras:
        return self.views.cameras()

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
