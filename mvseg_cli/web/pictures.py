"""Depth, labels and pairs as small embedded pictures."""

import base64
import zlib
from typing import Any

import numpy as np
from PIL import Image

from mvseg_cli.geometry.camera import pixel_map
from mvseg_cli.geometry.overlap import MATCH_IOU, Overlaps, region_overlaps
from mvseg_cli.geometry.projection import project, warp
from mvseg_cli.labels.layers import REGIONS
from mvseg_cli.labels.spaces import distinct_colors
from mvseg_cli.stages.pairs import depth_tolerance
from mvseg_cli.store.records import SHARDS
from mvseg_cli.store.scene import Scene
from mvseg_cli.support import images
from mvseg_cli.web.colors import hex_colors

_NEAR_TO_FAR = np.array([(252, 236, 170), (246, 168, 96), (214, 92, 100), (132, 58, 128), (48, 38, 96)])
DEPTH_METRES = (0.3, 8.0)
_DEPTH_MARKS = (0.3, 0.5, 1, 2, 4, 8)
_UNMATCHED = (228, 228, 228)
_PAIR_WIDTH = 360


def embedded(pixels: np.ndarray, width: int) -> str:
    """A data address."""
    small = images.shrunk(pixels, width)
    data = images.encode(Image.fromarray(small), "WEBP", quality=80 if small.size < pixels.size else 88, method=2)
    return "data:image/webp;base64," + base64.b64encode(data).decode()


def packed_labels(ids: np.ndarray, is_given: np.ndarray, side: int) -> dict[str, Any]:
    """For labels.js: the ids' low bytes, their high bytes and what is given, each row as a change from the last."""
    size = images.size_within(ids.shape, side)
    ids, is_given = images.resize_nearest(ids.astype(np.uint16), size), images.resize_nearest(is_given, size)
    rows = np.vstack([ids & 255, ids >> 8, is_given & (ids > 0)]).astype(np.uint8)
    rows[1:] = rows[1:] ^ rows[:-1]
    return {"width": size[0], "height": size[1], "data": base64.b64encode(zlib.compress(rows.tobytes(), 4)).decode()}


def _depth_palette() -> np.ndarray:
    shares = np.log(np.maximum(np.arange(65536), 1) / 1000 / DEPTH_METRES[0]) / np.log(
        DEPTH_METRES[1] / DEPTH_METRES[0]
    )
    stops = np.linspace(0, 1, len(_NEAR_TO_FAR))
    palette = np.stack([np.interp(shares, stops, channel) for channel in _NEAR_TO_FAR.T], 1).astype(np.uint8)
    palette[0] = 0
    return palette


DEPTH_PALETTE = _depth_palette()


def depth_scale() -> dict[str, Any]:
    """Its colours from near to far, and where some depths lie along them, as shares."""
    places = np.log(np.divide(_DEPTH_MARKS, DEPTH_METRES[0])) / np.log(DEPTH_METRES[1] / DEPTH_METRES[0])
    return {"colors": hex_colors(_NEAR_TO_FAR), "marks": list(zip(_DEPTH_MARKS, places.tolist(), strict=True))}


def _hatched(pixels: np.ndarray, where: np.ndarray) -> np.ndarray:
    stripes = np.indices(where.shape).sum(0) // max(2, where.shape[1] // 90) % 2
    return np.where(where[..., None], np.where(stripes, 40, 70).astype(np.uint8)[..., None], pixels)


def _match_colors(overlaps: Overlaps, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Palettes for a's and b's regions, in which regions that are joined by matches share a colour."""
    group = np.arange(2 * count)
    matched = np.zeros(2 * count, bool)
    for a, b, iou in zip(*overlaps, strict=True):
        if iou > MATCH_IOU:
            group[group == group[count + int(b)]] = group[a]
            matched[[a, count + int(b)]] = True
    colors = np.full((2 * count, 3), _UNMATCHED, np.uint8)
    colors[matched] = distinct_colors(2 * count + 1)[1 + np.unique(group[matched], return_inverse=True)[1]]
    return colors[:count], colors[count:]


def _outlined(ids: np.ndarray, palette: np.ndarray) -> np.ndarray:
    border = (ids != np.roll(ids, 1, 0)) | (ids != np.roll(ids, 1, 1))
    border[0], border[:, 0] = False, False
    return np.where(border[..., None], palette[ids] // 4 * 3, palette[ids])


def pair_pictures(scene: Scene, a: int, b: int) -> dict[str, str]:
    """By caption. The warp is computed at full resolution, as the overlaps were."""
    views, cameras = scene.views, scene.cameras
    projection = project(views.depth(a), views.depth(b), pixel_map(cameras[a], cameras[b]), depth_tolerance(scene))
    pictures = {
        f"view {a}": views.color(a),
        f"view {b}": views.color(b),
        f"{a} warped into {b}": _hatched(warp(views.color(a), projection), projection < 0),
    }
    if scene.has(SHARDS):
        regions_a, regions_b = map(scene.layer(REGIONS).require, (a, b))
        overlaps = region_overlaps(warp(regions_a, projection), regions_b)
        colors_a, colors_b = _match_colors(overlaps, int(max(regions_a.max(), regions_b.max())) + 1)
        pictures |= {
            f"regions of {a}": _outlined(regions_a, colors_a),
            f"regions of {b}": _outlined(regions_b, colors_b),
        }
    return {caption: embedded(pixels, _PAIR_WIDTH) for caption, pixels in pictures.items()}
