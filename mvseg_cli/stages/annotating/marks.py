"""The edits that a click, a brush, a polygon and the eraser make."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.pieces import color_regions, pixel_at
from mvseg_cli.sources.masks import shapes
from mvseg_cli.stages.annotating.actions import Mark
from mvseg_cli.stages.annotating.classes import class_id, offered_classes
from mvseg_cli.stages.clicks import ClickSpreader
from mvseg_cli.stages.given import Size, view_size
from mvseg_cli.stages.mask_layer import MaskLayer
from mvseg_cli.store.annotations import Click, Edit, encode_mask
from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.images import resize_nearest


@dataclass(frozen=True)
class OnSurface:
    """What a training view of a posed scene has."""

    spreader: ClickSpreader
    camera: Camera


def marking(layer: MaskLayer, mark: Mark, view: int, surface: OnSurface | None, edit_id: str) -> Edit:
    """A mask's file is written here, and counts once the edit is made."""
    scene, space = layer.scene, offered_classes(layer)
    size = view_size(scene.views, scene.manifest.size, view)
    own = 1 if mark.tool == "eraser" else class_id(space, mark.name)
    edit = Edit(
        id=edit_id, says="eraser" if mark.tool == "eraser" else f"{mark.tool} {mark.name}", view_id=mark.view_id
    )
    if space != layer.drawn.classes:
        edit.classes = layer.drawn.classes, space
    if mark.tool == "click" and not all(0 <= share <= 1 for share in mark.points[0]):
        raise MvsegError("That is outside the picture.")

    if mark.tool == "polygon":
        area = _polygon(mark, size)
    elif mark.tool == "brush":
        area = _stroke(mark, size)
    elif mark.tool == "eraser":
        area, drawn = _stroke(mark, size), layer.given().drawn(view)
        edit.clicks = [(click, None) for click in _erased_clicks(mark, view, area, surface)] if surface else []
        area &= drawn is not None and drawn > 0
    elif surface:
        edit.clicks = [(None, _click(layer, mark, view, surface, own, edit_id))]
        area = _corrected_area(mark, view, surface, own, size)
    else:
        regions = resize_nearest(color_regions(scene.views.color(view), coarse=True), size)
        area = regions == regions[pixel_at(*mark.points[0], regions.shape)]

    if area.any():
        mask, data = encode_mask(mark.view_id, area * np.uint16(own), space, scene.views_record.framing, "")
        mask.write(scene.annotations_folder, data)
        erases = mark.tool == "eraser"
        update = {"edit": edit_id, "erases": erases, "classes": {} if erases else mask.classes}
        edit.masks = [(None, mask.model_copy(update=update))]
    elif not edit.clicks:
        is_eraser = mark.tool == "eraser"
        raise MvsegError("You gave no label there to erase." if is_eraser else "That covers none of the picture.")
    return edit


def _click(layer: MaskLayer, mark: Mark, view: int, surface: OnSurface, own: int, edit_id: str) -> Click:
    """One on an odd part of a segment that has another class corrects that part, and not the whole."""
    limits.require_at_most(len(layer.drawn.clicks) + 1, limits.CLICKS, "clicks", layer.scene.name, "Use the brush.")
    spreader, (x, y) = surface.spreader, mark.points[0]
    pieces = spreader.pieces(view, surface.camera)
    piece = pieces.at(x, y)
    segment = pieces.segments[piece]
    is_again = any(other.segment >= 0 and pieces.at(*other.pin[:2]) == piece for other in spreader.counting(view))
    is_local = segment >= 0 and spreader.clicked.ids[segment] not in (0, own) and pieces.is_odd[piece] and not is_again
    return Click(
        view_id=mark.view_id,
        framing=spreader.given.framing,
        x=x,
        y=y,
        name=offered_classes(layer).classes[own],
        number=layer.drawn.next_number(),
        is_local=bool(is_local),
        edit=edit_id,
    )


def _corrected_area(mark: Mark, view: int, surface: OnSurface, own: int, size: Size) -> np.ndarray:
    """Masks lie over clicks. So a click on a mistake in one also paints over it, across its surface and colour."""
    drawn, pixel = surface.spreader.given.drawn(view), pixel_at(*mark.points[0], size[::-1])
    if drawn is None or drawn[pixel] in (0, own):
        return np.zeros(size[::-1], bool)
    pieces = surface.spreader.pieces(view, surface.camera)
    piece = pieces.at(*mark.points[0])
    alike = pieces.regions == pieces.regions[piece]
    if pieces.segments[piece] >= 0:
        alike |= pieces.segments == pieces.segments[piece]
    return resize_nearest(alike[pieces.image], size) & (drawn == drawn[pixel])


def _erased_clicks(mark: Mark, view: int, area: np.ndarray, surface: OnSurface) -> list[Click]:
    """Those under the stroke. A tap also takes those that label its spot, from whichever view."""
    spreader = surface.spreader
    own = [click for click in spreader.clicks if click.view == view]
    erased = [click for click in own if area[pixel_at(*click.pin[:2], area.shape)]]
    if not erased and len(mark.points) == 1 and all(0 <= share <= 1 for share in mark.points[0]):
        pieces = spreader.pieces(view, surface.camera)
        piece = pieces.at(*mark.points[0])
        erased = [click for click in spreader.clicks if click.segment == pieces.segments[piece] >= 0]
        erased = erased or [c for c in own if pieces.regions[pieces.at(*c.pin[:2])] == pieces.regions[piece]]
    return [click.click for click in erased]


def _polygon(mark: Mark, size: Size) -> np.ndarray:
    area = np.zeros(size[::-1], bool)
    if len(mark.points) > 2:
        area.flat[shapes.outlines(np.multiply(mark.points, size)).pixels(size)] = True
    return area


def _stroke(mark: Mark, size: Size) -> np.ndarray:
    # Pillow's shapes are even only at whole pixels, and reach this far around their middle one.
    image, reach = Image.new("1", size), int(mark.radius * size[0] - 0.5)
    points, draw = [(math.floor(x * size[0]), math.floor(y * size[1])) for x, y in mark.points], ImageDraw.Draw(image)
    draw.line(points, 1, 2 * reach + 1)
    draw.point(points, 1)
    for point in points:
        draw.circle(point, reach, 1)
    return np.array(image)
