"""Masks that a labelling tool saved: indexed images with a class list, LabelMe JSON and COCO JSON."""

import base64
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from skimage.draw import disk, polygon

from mvseg_cli.labels.layers import SEMANTIC
from mvseg_cli.labels.maps import lookup_table
from mvseg_cli.labels.spaces import ClassList, LabelSpace, is_placeholder, means_unlabelled, read_class_list
from mvseg_cli.sources.mask_shapes import Coco, CocoAnnotation, CocoImage, LabelMe, RunLengths, Shape
from mvseg_cli.sources.palettes import require_shared_palette
from mvseg_cli.sources.scans.folders import CLASS_FILES, LABEL_FOLDERS
from mvseg_cli.support import images, limits
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import files_in, find
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_json

_LIST_SUFFIXES = {".csv", ".tsv", ".txt", ".names", ".yaml", ".yml", ".xml", ".xlsx", ".pbtxt"}


@dataclass(frozen=True)
class Mask:
    origin: Path
    # The file names that the view may go by, the likeliest first.
    names: tuple[str, ...]
    space: LabelSpace
    # Draws ids of `space`.
    draw: Callable[[], np.ndarray]


@dataclass(frozen=True)
class MaskSet:
    masks: list[Mask]
    # The classes that a list beside the masks, or --classes, names.
    listed: LabelSpace
    # Where the names of id images came from, if there are any.
    class_list: str | None


def read_masks(path: Path, classes: str | Path | None, known: LabelSpace | None, id_offset: int = 0) -> MaskSet:
    """All the masks in a folder or one JSON file. `known` names the ids of images that come with no class list."""
    if not path.exists():
        raise MvsegError(f"{path} does not exist. Name the folder that holds the masks.")
    masks = [mask for file in ([path] if path.is_file() else files_in(path, {".json"})) for mask in _read_json(file)]
    files = files_in(find(path, *LABEL_FOLDERS[SEMANTIC]), images.MASK_SUFFIXES) or files_in(path, images.MASK_SUFFIXES)
    photos = list(filter(_has_colors, files))
    # Colour images beside masks are the views that were labelled. On their own, they are masks saved wrongly.
    if photos and (masks or len(photos) < len(files)):
        say(f"Taking the {len(photos)} colour images in {photos[0].parent} for photos, and not for masks.")
        files = sorted(set(files) - set(photos))
    if not (files or masks):
        raise MvsegError(f"{path} holds no masks. Save them as indexed PNG, LabelMe JSON or COCO JSON.")
    source = classes or find(path.parent if path.is_file() else path, *CLASS_FILES)
    if not files:
        return MaskSet(masks, _listed_beside_shapes(source, required=bool(classes)), None)
    require_shared_palette(files)
    class_list = read_class_list(source) if source else _without_a_list(path, files[0].parent, known)
    class_list = class_list.shifted(id_offset)
    for file in files:
        masks.append(Mask(file, (file.name,), class_list.space, functools.partial(_read_indexed, file, class_list)))
    return MaskSet(masks, class_list.space, class_list.origin)


def _read_json(file: Path) -> list[Mask]:
    content = read_json(file)
    with reading(file, "LabelMe or COCO JSON"):
        if isinstance(content, dict) and "shapes" in content:
            return [_labelme(file, shaped(LabelMe, content))]
        if isinstance(content, dict) and "annotations" in content:
            return list(_coco(file, shaped(Coco, content)))
        raise ValueError("it has neither `shapes` nor `annotations`")


def _listed_beside_shapes(source: str | Path | None, required: bool) -> LabelSpace:
    """Shapes name their own classes, so a tool's list in another form is no obstacle."""
    try:
        return read_class_list(source).space if source else LabelSpace()
    except MvsegError:
        if required:
            raise
        return LabelSpace()


def _without_a_list(path: Path, folder: Path, known: LabelSpace | None) -> ClassList:
    """The scene's own names serve only where nothing suggests that the masks have others."""
    cure = "Save one there as classes.csv (`id,name` a row), or pass --classes"
    if lists := files_in(path, _LIST_SUFFIXES) or files_in(folder, _LIST_SUFFIXES):
        raise MvsegError(
            f"{path} has no class list by a name that mvseg knows, though {lists[0].name} may be one. {cure}."
        )
    if not (known and known.classes and known.name == "own"):
        raise MvsegError(f"{path} has no class list. {cure}" + (f" {known.name}." if known and known.classes else "."))
    return ClassList(known, "the scene's own classes")


def _has_colors(file: Path) -> bool:
    return images.size_and_mode(file)[1] in ("RGB", "RGBA")


def _read_indexed(file: Path, class_list: ClassList) -> np.ndarray:
    return class_list.check(images.read_mask(file), file)


def _canvas(height: int, width: int, origin: Path) -> np.ndarray:
    limits.require_at_most(height * width, limits.PHOTO_PIXELS, "pixels", origin, "Check the image size in it.")
    return np.zeros((height, width), np.uint16)


def _points(coordinates: object) -> np.ndarray:
    points = np.array(coordinates, float).reshape(-1, 2)
    if not (np.abs(points) < 1e6).all():
        raise ValueError("a point is not a number")
    return points


def _fill_polygon(canvas: np.ndarray, points: np.ndarray, value: int) -> None:
    """Tools put pixel (0, 0) between the coordinates 0 and 1."""
    canvas[polygon(points[:, 1] - 0.5, points[:, 0] - 0.5, canvas.shape)] = value


def _labelme(file: Path, content: LabelMe) -> Mask:
    space = LabelSpace.numbering(shape["label"] for shape in content["shapes"])

    def draw() -> np.ndarray:
        with reading(file, "LabelMe JSON"):
            canvas = _canvas(content["imageHeight"], content["imageWidth"], file)
            values = space.ids_of(shape["label"] for shape in content["shapes"])
            for shape, value in zip(content["shapes"], values, strict=True):
                _draw_shape(canvas, shape, value, file)
            return canvas

    return Mask(file, (file.name, content.get("imagePath") or file.name), space, draw)


def _draw_shape(canvas: np.ndarray, shape: Shape, value: int, file: Path) -> None:
    points, kind = _points(shape["points"]), shape.get("shape_type") or "polygon"
    if kind in ("polygon", "oriented_rectangle") or (kind == "rectangle" and len(points) == 4):
        _fill_polygon(canvas, points, value)
    elif kind == "rectangle":
        (x0, y0), (x1, y1) = points
        _fill_polygon(canvas, np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]]), value)
    elif kind == "circle":
        radius = np.linalg.norm(points[1] - points[0])
        canvas[disk(points[0, ::-1] - 0.5, radius, shape=canvas.shape)] = value
    elif kind == "mask":
        inside = np.asarray(images.decode(base64.b64decode(shape.get("mask") or ""), file).convert("L")) > 0
        rows, columns = np.nonzero(inside) + np.floor(points[0, ::-1, None]).astype(int)
        on_canvas = (rows >= 0) & (rows < canvas.shape[0]) & (columns >= 0) & (columns < canvas.shape[1])
        canvas[rows[on_canvas], columns[on_canvas]] = value
    else:
        raise MvsegError(f"{file} has a {kind}, which covers no area. Redraw it as a polygon, or delete it.")


def _coco(file: Path, content: Coco) -> Iterator[Mask]:
    names = {category["id"]: category["name"] for category in content["categories"]}
    # COCO may use id 0, which here means unlabelled.
    used = {annotation["category_id"] for annotation in content["annotations"]}
    if 0 not in used and is_placeholder(names.get(0, "")):
        names.pop(0, None)
    shift = int(not means_unlabelled(names.get(0, "")))
    space = LabelSpace.of({i + shift: name for i, name in names.items() if not means_unlabelled(name)})
    ids = lookup_table({i: i + shift for i, name in names.items() if not means_unlabelled(name)})
    annotations: dict[int | str, list[CocoAnnotation]] = {image["id"]: [] for image in content["images"]}
    for annotation in content["annotations"]:
        if annotation["category_id"] not in names or not annotation.get("segmentation"):
            raise MvsegError(
                f"{file}: annotation {annotation.get('id')} lacks an outline or a listed category. Export masks."
            )
        annotations[annotation["image_id"]].append(annotation)

    def draw(image: CocoImage) -> np.ndarray:
        with reading(file, "COCO JSON"):
            canvas = _canvas(image["height"], image["width"], file)
            areas = [(_coco_pixels(a["segmentation"], canvas), ids[a["category_id"]]) for a in annotations[image["id"]]]
            # COCO has no drawing order, and a small object in front of a wall is the usual overlap.
            for pixels, value in sorted(areas, key=lambda area: -len(area[0])):
                canvas.flat[pixels] = value
            return canvas

    for image in content["images"]:
        if annotations[image["id"]]:
            yield Mask(file, (image["file_name"],), space, functools.partial(draw, image))


def _coco_pixels(segmentation: list[list[float]] | RunLengths | None, like: np.ndarray) -> np.ndarray:
    if isinstance(segmentation, list):
        inside = np.zeros(like.shape, bool)
        for outline in segmentation:
            _fill_polygon(inside, _points(outline), True)
        return np.flatnonzero(inside)
    assert segmentation
    counts = segmentation["counts"]
    runs = _decode_runs(counts) if isinstance(counts, str) else counts
    if sum(runs) != like.size or min(runs) < 0:
        raise ValueError("a run-length mask does not fit its image")
    return np.flatnonzero(np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(like.shape[::-1]).T)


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
