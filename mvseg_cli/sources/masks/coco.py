"""COCO's JSON of instances, as COCO, CVAT, Roboflow and Label Studio write it. Ours has run lengths."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NotRequired

import numpy as np
from pycocotools import mask as run_lengths
from typing_extensions import TypedDict

from mvseg_cli.labels.spaces import LabelSpace, is_placeholder, means_unlabelled
from mvseg_cli.sources.masks import shapes
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.sources.masks.objects import Objects, run_starts
from mvseg_cli.support import limits
from mvseg_cli.support.shapes import shaped


class _Image(TypedDict):
    id: int | str
    file_name: str
    # Label Studio has none for an image that nobody labelled.
    height: int | None
    width: int | None


class _Category(TypedDict):
    id: int
    name: str
    supercategory: NotRequired[object]


class _RunLengths(TypedDict):
    counts: str | list[int]


class _Annotation(TypedDict):
    image_id: int | str
    category_id: int
    segmentation: NotRequired[list[list[float]] | list[float] | _RunLengths | None]
    # x, y, and 2 if it can be seen.
    keypoints: NotRequired[list[float] | None]


class _File(TypedDict):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[object]


def recognizes(content: object) -> bool:
    """COCO's own files of captions and panoptic images lie beside those of instances."""
    annotations = content.get("annotations") if isinstance(content, dict) and "images" in content else None
    first = annotations[0] if isinstance(annotations, list) and annotations else {}
    is_other_task = isinstance(first, dict) and first.keys() & {"caption", "segments_info"}
    return annotations is not None and not is_other_task


def read(file: Path, content: object, strays: Counter[str]) -> Iterator[Mask]:
    # COCO's own file of keypoints repeats some outlines, and CVAT's has the points that its file of instances lacks.
    repeats_outlines = "keypoints" in file.name.casefold() and any(file.parent.glob("instances*.json"))
    coco = shaped(_File, content)
    names = {category["id"]: category["name"] for category in coco["categories"]}
    sizes = {image["id"]: (image["width"] or 0, image["height"] or 0) for image in coco["images"]}
    found: dict[int | str, list[shapes.Shape]] = {image_id: [] for image_id in sizes}
    used = set()
    for item in coco["annotations"]:
        with shapes.counting_strays(strays):
            annotation = shaped(_Annotation, item)
            image_id, category = annotation["image_id"], annotation["category_id"]
            area = _area(annotation, sizes[image_id])
            if isinstance(area, shapes.Points) or not repeats_outlines:
                found[image_id].append(shapes.Shape(names[category], area))
            used.add(category)
    # Roboflow names category 0 after the project, as the parent of the others.
    is_parent = any(names.get(0) == category.get("supercategory") for category in coco["categories"] if category["id"])
    if 0 not in used and (is_parent or is_placeholder(names.get(0, ""))):
        names.pop(0, None)
    space = _space({i: name for i, name in names.items() if not means_unlabelled(name)})
    for image in coco["images"]:
        if own := found[image["id"]]:
            # COCO has no drawing order, and a small object in front of a wall is the usual overlap.
            yield shapes.drawn_mask(file, (image["file_name"],), sizes[image["id"]], own, space, smallest_on_top=True)


def _space(names: dict[int, str]) -> LabelSpace:
    if not all(0 <= i < limits.LABEL_ID for i in names):
        return LabelSpace.numbering(names.values())
    # COCO may use id 0, which here means unlabelled.
    return LabelSpace.of({i + (0 in names): name for i, name in names.items()})


def _area(annotation: _Annotation, size: shapes.Size) -> shapes.Area:
    segmentation = annotation.get("segmentation")
    if not segmentation:
        keypoints = np.reshape(annotation.get("keypoints") or [], (-1, 3))
        if not (keypoints[:, 2] == 2).any():
            raise shapes.Stray("box with no outline")
        return shapes.points(keypoints[keypoints[:, 2] == 2, :2])
    if isinstance(segmentation, list):
        rings: list[Any] = segmentation if isinstance(segmentation[0], list) else [segmentation]
        return shapes.points(rings) if all(len(ring) == 2 for ring in rings) else shapes.outlines(*rings)
    counts = segmentation["counts"]
    return shapes.runs(_decode_runs(counts) if isinstance(counts, str) else counts, size, by_column=True)


def _decode_runs(text: str) -> list[int]:
    """COCO's compressed counts: signed groups of 5 bits, from the fourth count on relative to the last but one."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - 48
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32 or shift > 60:
            value -= (code & 16) << (shift - 4)
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def image(index: int, name: str, size: shapes.Size) -> dict[str, object]:
    """Ids count from 1, as some readers take 0 for none."""
    return {"id": index + 1, "file_name": name, "width": size[0], "height": size[1]}


def annotations(index: int, objects: Objects) -> list[dict[str, object]]:
    """Of one image. They get their ids in `format_file`."""
    size, flat = list(objects.image.shape), objects.image.ravel("F")
    starts = run_starts(flat)
    order = np.argsort(flat[starts], kind="stable")
    runs = np.column_stack([starts, np.append(starts[1:], flat.size)])[order]
    # The first part is the unlabelled pixels'.
    by_object = np.split(runs, np.searchsorted(flat[starts][order], np.arange(len(objects.classes)) + 1))[1:]
    found = []
    for class_id, instance, own in zip(objects.classes, objects.instances, by_object, strict=True):
        counts = np.trim_zeros(np.diff(own.ravel(), prepend=0, append=flat.size), "b")
        encoded = run_lengths.frPyObjects({"size": size, "counts": counts.tolist()}, *size)
        found.append(
            {
                "image_id": index + 1,
                "category_id": class_id,
                "segmentation": {"size": size, "counts": encoded["counts"].decode()},
                "area": int(counts[1::2].sum()),
                "bbox": run_lengths.toBbox(encoded).tolist(),
                "iscrowd": 0,
                **({"instance_id": instance} if instance else {}),
            }
        )
    return found


def format_file(
    space: LabelSpace, images: Iterable[dict[str, object]], annotations: Iterable[dict[str, object]]
) -> Iterator[bytes]:
    """In pieces, so that the whole is never in memory."""
    lists = {
        "categories": ({"id": i, "name": name, "supercategory": ""} for i, name in space.classes.items()),
        "images": images,
        "annotations": ({"id": number} | own for number, own in enumerate(annotations, 1)),
    }
    yield b'{"info": {}, "licenses": []'
    for name, items in lists.items():
        yield f',\n"{name}": ['.encode()
        for index, item in enumerate(items):
            yield (b",\n" if index else b"\n") + json.dumps(item).encode()
        yield b"]"
    yield b"}\n"
