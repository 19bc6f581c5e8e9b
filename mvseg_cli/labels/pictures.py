"""Label images as people see them."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.support.images import resize_nearest

_LINE = 20


def overlay(
    photo: Image.Image, ids: np.ndarray, space: LabelSpace, unfamiliar: np.ndarray | None = None
) -> Image.Image:
    """The photo tinted by class, with a legend of the classes by area. Its height is brought within 480 to 1200."""
    scale = min(float(np.clip(photo.height, 480, 1200)) / photo.height, 4000 / photo.width)
    size = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
    ids, palette = resize_nearest(ids, size), space.palette()
    tint = palette[ids]
    if unfamiliar is not None:
        striped = resize_nearest(unfamiliar, size)
        tint[striped] = _stripes(tint.shape[:2])[striped]
        ids = ids * ~striped
    pixels = np.bincount(ids.ravel())
    shown = [int(i) for i in np.argsort(-pixels, kind="stable") if i and pixels[i] > 0.0005 * ids.size][:40]
    picture = Image.new("RGB", (size[0] + 220, max(size[1], _LINE * (len(shown) + 1) + 12)), "white")
    picture.paste(Image.blend(photo.resize(size, Image.Resampling.BICUBIC), Image.fromarray(tint), 0.55))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    for line, class_id in enumerate(shown):
        left, top = size[0] + 10, 8 + _LINE * line
        draw.rectangle((left, top, left + 14, top + 14), tuple(palette[class_id].tolist()), "gray")
        draw.text((left + 22, top - 1), " ".join(space.classes[class_id].split())[:26], "black", font)
    if unfamiliar is not None and unfamiliar.any():
        left, top = size[0] + 10, 8 + _LINE * len(shown)
        picture.paste(Image.fromarray(_stripes((15, 15))), (left, top))
        draw.text((left + 22, top - 1), "unlike anything labelled", "black", font)
    return picture


def _stripes(shape: tuple[int, ...]) -> np.ndarray:
    is_light = np.indices(shape).sum(0) % 12 < 6
    return np.where(is_light[..., None], np.full(3, 235), 60).astype(np.uint8)
