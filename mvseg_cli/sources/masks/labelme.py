"""LabelMe's JSON: one file an image."""

import base64
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from mvseg_cli.sources.masks import shapes
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.support import images
from mvseg_cli.support.shapes import shaped


class _Shape(TypedDict):
    label: str
    points: list[tuple[float, float]]
    shape_type: NotRequired[str | None]
    # A PNG file in base64.
    mask: NotRequired[str | None]


class _File(TypedDict):
    shapes: list[object]
    imageHeight: int
    imageWidth: int
    imagePath: NotRequired[str | None]


def recognizes(content: object) -> bool:
    return isinstance(content, dict) and "shapes" in content


def read(file: Path, content: object, strays: Counter[str]) -> Iterator[Mask]:
    image, found = shaped(_File, content), []
    for item in image["shapes"]:
        with shapes.counting_strays(strays):
            shape = shaped(_Shape, item)
            found.append(shapes.Shape(shape["label"], _area(shape, file)))
    if found or not image["shapes"]:
        names = file.name, image.get("imagePath") or file.name
        yield shapes.drawn_mask(file, names, (image["imageWidth"], image["imageHeight"]), found)


def _area(shape: _Shape, file: Path) -> shapes.Area:
    points, kind = shape["points"], shape.get("shape_type") or "polygon"
    if kind in ("polygon", "oriented_rectangle") or (kind == "rectangle" and len(points) == 4):
        return shapes.outlines(points)
    if kind == "rectangle":
        return shapes.box(*points[0], *points[1])
    if kind == "circle":
        return shapes.ellipse(points[0], [math.dist(points[0], points[1])] * 2)
    if kind == "mask":
        inside = np.asarray(images.decode(base64.b64decode(shape.get("mask") or ""), file).convert("L")) > 0
        return shapes.bitmap(inside, (math.floor(points[0][0]), math.floor(points[0][1])))
    if kind == "point":
        return shapes.points(points)
    raise shapes.Stray(kind)
