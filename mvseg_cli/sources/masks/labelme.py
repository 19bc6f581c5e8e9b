"""LabelMe's JSON: one file an image."""

import base64
import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NotRequired

import numpy as np
from scipy import ndimage
from skimage.measure import approximate_polygon
from typing_extensions import TypedDict

from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.sources.masks import shapes
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.sources.masks.objects import Objects, connected_parts, rings_of
from mvseg_cli.support import images
from mvseg_cli.support.fingerprint import fingerprint
from mvseg_cli.support.shapes import shaped

# A person has to drag the corners, so an outline may stray by this share of the diagonal, and specks are left out.
_TOLERANCE, _SPECK_SHARE = 0.001, 0.00005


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
    # A digest of the shapes that a model gave. LabelMe keeps keys that it does not know.
    mvsegPrediction: NotRequired[object]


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
        mask = shapes.drawn_mask(file, names, (image["imageWidth"], image["imageHeight"]), found)
        yield replace(mask, is_prediction="mvsegPrediction" in image and image["mvsegPrediction"] == _digest(found))


def _digest(found: list[shapes.Shape]) -> str:
    """It outlasts a tool's rounding."""
    outlines = [np.rint(own.area.rings[0]) if isinstance(own.area, shapes.Outlines) else None for own in found]
    return fingerprint([own.name for own in found], outlines)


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


def format_prediction(ids: np.ndarray, space: LabelSpace, photo_name: str) -> bytes:
    """LabelMe's polygons have no holes, so what lies within a thing comes after it. Id 0 is `__ignore__`."""
    height, width = ids.shape
    # Unlabelled pixels are objects here too, or the polygons around them would cover them.
    objects, parts = Objects.of(np.ones_like(ids), ids), []
    for class_id, whole in zip(objects.instances, objects.masks(), strict=True):
        for part, corner in connected_parts(*whole):
            if part.sum() > _SPECK_SHARE * ids.size:
                filled = ndimage.binary_fill_holes(part, np.ones((3, 3)))
                ring = max(rings_of(filled, corner), key=len)
                simple = approximate_polygon(ring, _TOLERANCE * math.hypot(width, height))
                corners = (simple if len(simple) > 3 else ring)[:-1].round(1)
                parts.append((filled.sum(), space.classes.get(class_id, "__ignore__"), corners))
    parts.sort(key=lambda part: -part[0])
    polygon: dict[str, object] = {"group_id": None, "description": "", "shape_type": "polygon", "flags": {}}
    content = {
        "version": "5.4.1",
        "flags": {},
        "shapes": [{"label": name, "points": corners.tolist(), **polygon} for _, name, corners in parts],
        "imagePath": photo_name,
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
        "mvsegPrediction": _digest([shapes.Shape(name, shapes.outlines(corners)) for _, name, corners in parts]),
    }
    return json.dumps(content).encode()
