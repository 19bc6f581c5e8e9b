"""The points in a labelling tool's files, as clicks."""

import numpy as np

from mvseg_cli.geometry.pieces import color_regions, pixel_at
from mvseg_cli.stages.mask_layer import MaskLayer
from mvseg_cli.stages.mask_targets import Target
from mvseg_cli.store.annotations import Click, Picture
from mvseg_cli.support import images, limits


def add_points(layer: MaskLayer, target: Target, shape: tuple[int, ...]) -> list[Click]:
    """`shape` is that of the picture as the tool showed it. Returns the target's clicks, new or not."""
    mask, picture, drawn, space = target.mask, target.picture, layer.drawn, layer.space()
    limits.require_at_most(len(drawn.clicks) + len(mask.points), limits.CLICKS, "clicks", mask.origin, "Draw masks.")
    marks = np.zeros(shape, np.uint16)
    for name, column, row in mask.points:
        marks[row, column] = space.ids_of([name])[0]
    marks = images.as_stored(marks, target.orientation)
    earlier, clicks = [own for own in drawn.clicks if own.view_id == picture.view_id], []
    for row, column in np.argwhere(marks).tolist():
        click = Click(
            view_id=picture.view_id,
            framing=picture.framing,
            x=(column + 0.5) / marks.shape[1],
            y=(row + 0.5) / marks.shape[0],
            name=space.classes[int(marks[row, column])],
            number=drawn.next_number(),
            origin=str(mask.origin),
        )
        clicks.append(click)
        # One that counts already stays where it is, so that giving it again cannot undo a later correction.
        if not any(map(click.says_as, earlier)):
            drawn.clicks.append(click)
    return clicks


def regions_of_points(layer: MaskLayer, picture: Picture, clicks: list[Click], shape: tuple[int, ...]) -> np.ndarray:
    """In a view that nothing spreads from, each point labels its small region of like colour."""
    scene, ids = layer.scene, np.zeros(shape, np.uint16)
    if picture.view_id not in scene.manifest.view_ids:
        return ids
    view = scene.manifest.view_ids.index(picture.view_id)
    if scene.posed and view in scene.split("train"):
        return ids
    color = images.turned(scene.views.color(view), picture.framing.turn - scene.views_record.framing.turn)
    regions = images.resize_nearest(color_regions(color), (shape[1], shape[0]))
    for click, class_id in zip(clicks, layer.space().ids_of(own.name for own in clicks), strict=True):
        ids[regions == regions[pixel_at(click.x, click.y, shape)]] = class_id
    return ids
