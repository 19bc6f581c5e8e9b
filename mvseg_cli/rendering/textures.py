"""All of a mesh's textures and their mipmaps in one array, and the look-ups into it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from mvseg_cli.rendering.mesh import Texture
from mvseg_cli.support import lanes
from mvseg_cli.support.compiled import inlined
from mvseg_cli.support.lanes import Lanes

_WRAPS = {"repeat": 0, "clamp": 1, "mirror": 2}
REPEAT, _, _MIRROR = _WRAPS.values()

# Where a mipmap level starts among the texels, its width and its height.
Level = tuple[int, int, int]


class TexturePool(NamedTuple):
    texels: np.ndarray  # int32, red in the low byte
    levels: np.ndarray  # rows of Level
    textures: np.ndarray  # rows of first level, level count, wrap of u, wrap of v, and whether filtered


def pack_textures(textures: Sequence[Texture]) -> TexturePool:
    levels: list[Level] = []
    rows, total = [], 0
    for texture in textures:
        height, width = texture.pixels.shape[:2]
        count = max(width, height).bit_length() if texture.filtered else 1
        rows.append((len(levels), count, *(_WRAPS[wrap] for wrap in texture.wrap), texture.filtered))
        for level in range(count):
            levels.append((total, max(1, width >> level), max(1, height >> level)))
            total += levels[-1][1] * levels[-1][2]
    texels = np.zeros(total + 1, np.int32)
    for texture, (first, count, *_) in zip(textures, rows, strict=True):
        # As RGBX, alpha is averaged like a colour and does not blacken transparent texels.
        image = Image.frombytes("RGBX", texture.pixels.shape[1::-1], texture.pixels.tobytes())
        for offset, width, height in levels[first : first + count]:
            image = image.resize((width, height), Image.Resampling.BOX)
            texels[offset : offset + width * height] = np.frombuffer(image.tobytes(), "<i4")
    return TexturePool(texels, np.array(levels, np.int64).reshape(-1, 3), np.array(rows, np.int64).reshape(-1, 5))


@inlined
def describe(textures: np.ndarray, index: int) -> tuple[int, int, int, int, int]:
    return textures[index, 0], textures[index, 1], textures[index, 2], textures[index, 3], textures[index, 4]


@inlined
def level_of(levels: np.ndarray, index: int) -> Level:
    return levels[index, 0], levels[index, 1], levels[index, 2]


@inlined
def wrap(t: Lanes, mode: int) -> Lanes:
    """Texture coordinates brought into [0, 1], even those that are not numbers."""
    if mode == REPEAT:
        t = t - lanes.floor(t)
    elif mode == _MIRROR:
        t = 1 - lanes.absolute(t - 2 * lanes.floor(t * 0.5) - 1)
    return lanes.where(t > 0, lanes.where(t < 1, t, 1), 0)


@inlined
def nearest(texels: np.ndarray, level: Level, u: Lanes, v: Lanes) -> Lanes:
    offset, width, height = level
    x, y = lanes.convert(u * width, np.int32), lanes.convert(v * height, np.int32)
    return lanes.gather(
        texels, lanes.where(y < height, y, height - 1) * width + lanes.where(x < width, x, width - 1), offset
    )


@inlined
def mix(a: Lanes, b: Lanes, weight: Lanes) -> Lanes:
    """Blend texels, with `weight` of 256 for b. Red and blue share one multiplication."""
    red_blue = (a & 0xFF00FF) * (256 - weight) + (b & 0xFF00FF) * weight + 0x800080
    green = (a & 0xFF00) * (256 - weight) + (b & 0xFF00) * weight + 0x8000
    return (red_blue >> 8 & 0xFF00FF) | (green >> 8 & 0xFF00)


@inlined
def _neighbours(t: Lanes, size: int, mode: int) -> tuple[Lanes, Lanes, Lanes]:
    """The texels before and after a coordinate along one axis, and the weight of the second."""
    fixed = lanes.convert(t * (size * 256), np.int32) + 128
    after, last = fixed >> 8, size - 1
    before = lanes.where(after > 0, after - 1, last if mode == REPEAT else 0)
    return before, lanes.where(after < size, after, 0 if mode == REPEAT else last), fixed & 255


@inlined
def bilinear(texels: np.ndarray, level: Level, u: Lanes, v: Lanes, wrap_u: int, wrap_v: int) -> Lanes:
    offset, width, height = level
    left, right, across = _neighbours(u, width, wrap_u)
    top, bottom, down = _neighbours(v, height, wrap_v)
    upper = mix(
        lanes.gather(texels, top * width + left, offset), lanes.gather(texels, top * width + right, offset), across
    )
    lower = mix(
        lanes.gather(texels, bottom * width + left, offset),
        lanes.gather(texels, bottom * width + right, offset),
        across,
    )
    return mix(upper, lower, down)
