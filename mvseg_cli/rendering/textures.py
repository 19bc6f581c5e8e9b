"""All of a mesh's textures and their mipmaps in one array, and the look-ups into it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from mvseg_cli.rendering.mesh import Texture
from mvseg_cli.support.compiled import inlined

_WRAPS = {"repeat": 0, "clamp": 1, "mirror": 2}
FIRST_LEVEL, LEVEL_COUNT, WRAP_U, WRAP_V, FILTERED = range(5)
OFFSET, WIDTH, HEIGHT = range(3)


class TexturePool(NamedTuple):
    texels: np.ndarray  # uint32, red in the low byte
    levels: np.ndarray  # (levels, 3): OFFSET, WIDTH, HEIGHT
    textures: np.ndarray  # (textures, 5): FIRST_LEVEL, LEVEL_COUNT, WRAP_U, WRAP_V, FILTERED


def pack_textures(textures: Sequence[Texture]) -> TexturePool:
    levels: list[tuple[int, int, int]] = []
    rows, total = [], 0
    for texture in textures:
        height, width = texture.pixels.shape[:2]
        count = max(width, height).bit_length() if texture.filtered else 1
        rows.append((len(levels), count, *(_WRAPS[wrap] for wrap in texture.wrap), texture.filtered))
        for level in range(count):
            levels.append((total, max(1, width >> level), max(1, height >> level)))
            total += levels[-1][WIDTH] * levels[-1][HEIGHT]
    texels = np.zeros(total + 1, np.uint32)
    for texture, row in zip(textures, rows, strict=True):
        # As RGBX, alpha is averaged like a colour and does not blacken transparent texels.
        image = Image.frombytes("RGBX", texture.pixels.shape[1::-1], texture.pixels.tobytes())
        for offset, width, height in levels[row[FIRST_LEVEL] :][: row[LEVEL_COUNT]]:
            image = image.resize((width, height), Image.Resampling.BOX)
            texels[offset : offset + width * height] = np.frombuffer(image.tobytes(), "<u4")
    return TexturePool(texels, np.array(levels, np.int64).reshape(-1, 3), np.array(rows, np.int64).reshape(-1, 5))


@inlined
def wrap(t: float, mode: int) -> float:
    """A texture coordinate brought into [0, 1]."""
    if mode == 0:
        t -= np.floor(t)
    elif mode == 2:
        t = 1 - abs(t - 2 * np.floor(t * 0.5) - 1)
    return min(t, 1.0) if t > 0 else 0.0


@inlined
def nearest(texels: np.ndarray, offset: int, width: int, height: int, u: float, v: float) -> int:
    return np.int64(
        texels[np.uint64(offset + min(int(v * height), height - 1) * width + min(int(u * width), width - 1))]
    )


@inlined
def mix(a: int, b: int, weight: int) -> int:
    """Blend spread texels, with `weight` of 256 for b."""
    return (a * (256 - weight) + b * weight + 0x8000800080) >> 8 & 0xFF00FF00FF


@inlined
def spread(texel: int) -> int:
    """Red, blue and green at bits 0, 16 and 32, so that one multiplication weighs all three."""
    return (texel & 0xFF00FF) | (texel & 0xFF00) << 24


@inlined
def bilinear(
    texels: np.ndarray, offset: int, width: int, height: int, u: float, v: float, repeat_u: bool, repeat_v: bool
) -> int:
    """A spread texel."""
    x, y = int(u * (width * 256)) - 128, int(v * (height * 256)) - 128
    left, top = x >> 8, y >> 8
    right, bottom = left + 1, top + 1
    if left < 0 or right >= width:
        left, right = (width - 1, 0) if repeat_u else (max(left, 0), max(left, 0))
    if top < 0 or bottom >= height:
        top, bottom = (height - 1, 0) if repeat_v else (max(top, 0), max(top, 0))
    upper, lower = offset + top * width, offset + bottom * width
    a, b = np.int64(texels[np.uint64(upper + left)]), np.int64(texels[np.uint64(upper + right)])
    c, d = np.int64(texels[np.uint64(lower + left)]), np.int64(texels[np.uint64(lower + right)])
    return mix(mix(spread(a), spread(b), x & 255), mix(spread(c), spread(d), x & 255), y & 255)
