"""Label Studio's own JSON, whole or minimal. Its coordinates are percentages of the image's size."""

import base64
import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from typing_extensions import TypedDict

from mvseg_cli.sources.masks import shapes
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.support import images, limits
from mvseg_cli.support.shapes import shaped

Json = dict[str, Any]


class _Annotation(TypedDict, total=False):
    result: list[Json]
    was_cancelled: bool
    ground_truth: bool


class _Region(TypedDict, total=False):
    original_width: int
    original_height: int
    points: list[tuple[float, float]]
    x: float
    y: float
    width: float
    height: float
    radiusX: float
    radiusY: float
    rotation: float
    rle: list[int]
    imageDataURL: str


def recognizes(content: object) -> bool:
    task = content[0] if isinstance(content, list) and content else content
    return isinstance(task, dict) and (task.keys() >= {"data", "annotations"} or task.keys() >= {"id", "image"})


def read(file: Path, content: object, strays: Counter[str]) -> Iterator[Mask]:
    for task in shaped(list[Json], content if isinstance(content, list) else [content]):
        found, size = [], (0, 0)
        for item in _regions(task):
            with shapes.counting_strays(strays):
                region = shaped(_Region, item)
                size = region["original_width"], region["original_height"]
                names = next((item[key] for key in item if key.endswith("labels") and item[key]), None)
                if names is None:
                    raise shapes.Stray("shape with no label")
                found.append(shapes.Shape(shaped(list[str], names)[0], _area(region, size, file)))
        if found:
            yield shapes.drawn_mask(file, (_image_name(shaped(Json, task.get("data", task))),), size, found)


def _regions(task: Json) -> list[Json]:
    """Of a task's annotations, the one marked as ground truth counts, or else the last."""
    if "annotations" not in task:
        items = (item for value in task.values() if isinstance(value, list) for item in value)
        return [item for item in items if isinstance(item, dict) and "original_width" in item]
    annotations = [own for own in shaped(list[_Annotation], task["annotations"]) if not own.get("was_cancelled")]
    chosen = max(annotations[::-1], key=lambda own: own.get("ground_truth", False), default=_Annotation())
    # An outline and its label may be two results with one id.
    regions: dict[object, Json] = {}
    for number, result in enumerate(chosen.get("result", [])):
        if "original_width" in result and isinstance(result.get("value"), dict):
            regions.setdefault(str(result.get("id", number)), {}).update(result | result["value"])
    return list(regions.values())


def _image_name(data: Json) -> str:
    """From an upload's path, a link, or the address of a local file."""
    addresses = [value.partition("?") for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    names = [unquote(query[2:] if query.startswith("d=") else path) for path, _, query in addresses]
    if not names:
        raise ValueError("a task names no image")
    return max(names, key=lambda name: Path(name).suffix.lower() in images.PHOTO_SUFFIXES)


def _area(region: _Region, size: shapes.Size, file: Path) -> shapes.Area:
    across, down, degrees = size[0] / 100, size[1] / 100, region.get("rotation", 0)
    if "rle" in region:
        return shapes.bitmap(_decode_brush(bytes(region["rle"]), size)[..., 3] > 127)
    if "imageDataURL" in region:
        image = images.decode(base64.b64decode(region["imageDataURL"].partition(",")[2]), file)
        return shapes.bitmap(np.asarray(image.convert("RGBA"))[..., 3] > 127)
    if "points" in region:
        return shapes.outlines([(x * across, y * down) for x, y in region["points"]])
    x, y = region["x"] * across, region["y"] * down
    if "radiusX" in region:
        return shapes.ellipse((x, y), (region["radiusX"] * across, region["radiusY"] * down), degrees)
    if "height" in region:
        return shapes.box(x, y, x + region["width"] * across, y + region["height"] * down, degrees, (x, y))
    return shapes.points((x, y))


def _decode_brush(data: bytes, size: shapes.Size) -> np.ndarray:
    """RGBA. After a header come runs: a bit for one value or many, which of four widths the length has, the length."""
    bits = io.BytesIO((np.unpackbits(np.frombuffer(data, np.uint8)) + ord("0")).tobytes())

    def take(count: int) -> int:
        return int(bits.read(count), 2)

    total, value_bits = take(32), take(5) + 1
    if total != 4 * size[0] * size[1] or total > 4 * limits.PHOTO_PIXELS:
        raise ValueError("a brush mask does not fit its image")
    length_bits, values, start = [take(4) + 1 for _ in range(4)], np.zeros(total, np.uint8), 0
    while start < total:
        repeats = take(1)
        length = take(length_bits[take(2)]) + 1
        values[start : start + length] = take(value_bits) if repeats else [take(value_bits) for _ in range(length)]
        start += length
    return values.reshape(size[1], size[0], 4)
