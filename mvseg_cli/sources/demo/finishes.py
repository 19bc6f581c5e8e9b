"""Generated textures, each with its DMS material."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from mvseg_cli.rendering.mesh import Texture

_SIDE = 256
_Y, _X = np.indices((_SIDE, _SIDE)) / _SIDE

Color = tuple[float, float, float]


@dataclass(frozen=True)
class Finish:
    material: str
    color: Color = (1, 1, 1)
    texture: Texture | None = None
    # The metres that one repeat of the texture covers; 0 stretches it over the surface once.
    metres: float = 1.0
    glows: bool = False


def _texture(values: np.ndarray) -> Texture:
    rgb = np.broadcast_to(values[..., None] if values.ndim == 2 else values, (_SIDE, _SIDE, 3))
    return Texture((np.dstack([rgb, np.ones((_SIDE, _SIDE))]).clip(0, 1) * 255).astype(np.uint8))


def _noise(generator: np.random.Generator, across: float, down: float) -> np.ndarray:
    """Tiling noise of unit spread, smooth over this many texels."""
    frequency = np.fft.fftfreq(_SIDE)
    damping = 1 / (1 + (frequency * across * 3) ** 2 + (frequency[:, None] * down * 3) ** 2) ** 1.2
    noise = np.fft.ifft2(np.fft.fft2(generator.normal(size=(_SIDE, _SIDE))) * damping).real
    return (noise - noise.mean()) / noise.std()


def _courses(
    generator: np.random.Generator, columns: int, rows: int, stagger: float, joint: float
) -> tuple[np.ndarray, np.ndarray]:
    """For tiles, bricks or planks: a random value per piece, and where the joints are."""
    row = (_Y * rows).astype(int)
    along = (_X * columns + stagger * row) % columns
    joints = (along % 1 < joint * columns) | (_Y * rows % 1 < joint * rows)
    return generator.normal(size=(rows, columns))[row, along.astype(int)], joints


def painting(generator: np.random.Generator) -> Finish:
    """Hills under a sun."""
    sky, land = generator.uniform(0.6, 1, 3), generator.uniform(0.15, 0.6, 3)
    pixels = sky * (0.8 + 0.25 * _Y[..., None])
    pixels[np.hypot(_X - generator.uniform(0.2, 0.8), _Y - 0.25) < 0.1] = (0.98, 0.75, 0.35)
    for ridge in range(4):
        crest = 0.42 + 0.14 * ridge + 0.07 * np.sin(_X * generator.uniform(4, 11) + generator.uniform(0, 6))
        pixels[crest < _Y] = land + (sky - land) * (0.6 - 0.22 * ridge)
    return Finish("Photograph/painting", texture=_texture(pixels + 0.02 * _noise(generator, 3, 1)[..., None]), metres=0)


def _outlook(generator: np.random.Generator) -> np.ndarray:
    pixels = np.array([0.62, 0.78, 0.97]) + (0.35 * _Y + 0.07 * _noise(generator, 40, 14).clip(0))[..., None]
    trees = 0.68 + 0.06 * _noise(generator, 16, 16) < _Y
    pixels[trees] = (np.array([0.47, 0.62, 0.4]) + 0.06 * _noise(generator, 3, 3)[..., None])[trees]
    return pixels


def _rug(generator: np.random.Generator, ground: Color, figure: Color) -> Finish:
    rim = np.minimum(np.minimum(_X, 1 - _X) * 1.4, np.minimum(_Y, 1 - _Y))
    diamonds = np.abs(_X * 6 % 1 - 0.5) + np.abs(_Y * 4 % 1 - 0.5)
    marked = np.where(rim < 0.12, rim * 25 % 1 < 0.4, diamonds * 4 % 1 < 0.3)
    pixels = np.where(marked[..., None], figure, ground) + 0.04 * _noise(generator, 0.4, 0.4)[..., None]
    return Finish("Carpet/rug", texture=_texture(pixels), metres=0)


def _sprigs() -> np.ndarray:
    image = Image.new("RGB", (_SIDE, _SIDE), (196, 208, 200))
    draw = ImageDraw.Draw(image)
    for x, y in ((64, 64), (192, 192)):
        draw.line((x, y - 45, x, y + 50), fill=(120, 146, 134), width=3)
        for step in range(4):
            for side in (-26, 2):
                draw.ellipse((x + side, y - 42 + 21 * step, x + side + 24, y - 30 + 21 * step), fill=(138, 164, 150))
    return np.asarray(image) / 255


def make_finishes(generator: np.random.Generator) -> dict[str, Finish]:
    def noise(across: float, down: float) -> np.ndarray:
        return _noise(generator, across, down)

    def varied(red: float, green: float, blue: float) -> Color:
        red, green, blue = (np.array([red, green, blue]) + generator.uniform(-0.05, 0.05, 3)).clip(0, 1)
        return red, green, blue

    def tiles(columns: int, rows: int, stagger: float, joint_tone: float) -> Texture:
        tone, joints = _courses(generator, columns, rows, stagger, 0.012)
        return _texture(np.where(joints, joint_tone, 0.93 + 0.025 * tone + 0.012 * noise(10, 10)))

    grain = _texture(0.86 + 0.045 * noise(0.8, 40) + 0.03 * np.sin(_X * 20 * np.pi + 1.5 * noise(30, 90)))
    plank, gaps = _courses(generator, 2, 16, 0.375, 0.004)
    planks = _texture(0.86 + 0.05 * plank + 0.03 * noise(25, 0.5) - 0.2 * gaps)
    brick, mortar = _courses(generator, 4, 12, 0.5, 0.012)
    bricks = np.where(mortar[..., None], 0.78, (1 + 0.1 * brick + 0.06 * noise(1, 1))[..., None] * [0.68, 0.38, 0.29])
    weave = _texture(0.9 + 0.03 * noise(0.3, 4) + 0.03 * noise(4, 0.3))
    stripes = _texture(0.95 - 0.25 * (_X * 4 % 1 < 0.3) - 0.15 * (_Y * 4 % 1 < 0.3) + 0.02 * noise(0.4, 0.4))
    plaster, hide = _texture(0.97 + 0.006 * noise(2, 2)), _texture(0.88 + 0.05 * noise(12, 12) + 0.03 * noise(0.6, 0.6))
    marble = _texture(0.93 - 0.3 * np.exp(-14 * np.abs(noise(50, 30))) + 0.015 * noise(4, 4))
    wicker = _texture(0.75 + 0.22 * np.sin(_Y * 32 * np.pi + np.pi * np.floor(_X * 8)) * np.sin(_X * 8 % 1 * np.pi))
    paint = "Paint/plaster/enamel"
    return {
        "wall": Finish(paint, (0.96, 0.93, 0.87), plaster),
        "study wall": Finish(paint, varied(0.66, 0.75, 0.82), plaster),
        "white": Finish(paint, (0.97, 0.97, 0.96)),
        "units": Finish(paint, varied(0.45, 0.58, 0.54)),
        "wallpaper": Finish("Wallpaper", texture=_texture(_sprigs()), metres=0.45),
        "brick": Finish("Brickwork", texture=_texture(bricks), metres=0.9),
        "planks": Finish("Wood", (0.86, 0.66, 0.45), planks, 2.0),
        "oak": Finish("Wood", (0.88, 0.7, 0.48), grain, 0.7),
        "walnut": Finish("Wood", (0.52, 0.35, 0.24), grain, 0.7),
        "floor tile": Finish("Tile", (0.68, 0.67, 0.65), tiles(2, 2, 0, 0.6), 0.8),
        "wall tile": Finish("Tile", (0.84, 0.94, 0.95), tiles(3, 6, 0.5, 0.72), 0.75),
        "carpet": Finish("Carpet/rug", (0.76, 0.71, 0.64), _texture(0.88 + 0.06 * noise(0.5, 0.5)), 0.8),
        "rug": _rug(generator, varied(0.62, 0.25, 0.2), (0.88, 0.8, 0.66)),
        "blue rug": _rug(generator, varied(0.25, 0.35, 0.5), (0.8, 0.82, 0.82)),
        "upholstery": Finish("Fabric/cloth", varied(0.36, 0.47, 0.6), weave, 0.5),
        "linen": Finish("Fabric/cloth", (1, 0.98, 0.95), weave, 0.5),
        "ochre": Finish("Fabric/cloth", varied(0.9, 0.68, 0.3), weave, 0.5),
        "plaid": Finish("Fabric/cloth", varied(0.78, 0.42, 0.38), stripes, 0.5),
        "curtain": Finish("Fabric/cloth", varied(0.8, 0.74, 0.62), weave, 0.5),
        "shade": Finish("Fabric/cloth", (1, 0.95, 0.8), weave, 0.5, glows=True),
        "leather": Finish("Leather", (0.6, 0.33, 0.18), hide, 0.6),
        "marble": Finish("Stone, polished", texture=marble),
        "steel": Finish("Metal", (0.78, 0.8, 0.83), _texture(0.9 + 0.03 * noise(60, 0.4))),
        "iron": Finish("Metal", (0.17, 0.17, 0.18)),
        "porcelain": Finish("Ceramic", (1, 1, 1)),
        "terracotta": Finish("Ceramic", (0.78, 0.45, 0.3), plaster),
        "glaze": Finish("Ceramic", varied(0.2, 0.5, 0.55)),
        "plastic": Finish("Plastic, non-clear", (0.14, 0.14, 0.16)),
        "screen": Finish("Glass", (0.1, 0.12, 0.16), _texture(1 - 0.5 * (_X + _Y) / 2), 0),
        "bottle": Finish("Glass", (0.18, 0.42, 0.25)),
        "pane": Finish("Glass", texture=_texture(_outlook(generator)), metres=0, glows=True),
        "mirror": Finish("Mirror", (0.8, 0.9, 0.94), _texture(0.9 + 0.08 * np.sin(9 * (_X + _Y))), 0),
        "leaf": Finish("Foliage", (0.3, 0.56, 0.26), hide, 0.4),
        "soil": Finish("Soil/mud", (0.25, 0.18, 0.12), hide, 0.1),
        "wicker": Finish("Wicker", (0.85, 0.68, 0.42), wicker, 0.25),
        "cardboard": Finish("Cardboard", (0.74, 0.58, 0.4), plaster),
        "fruit": Finish("Food", (0.98, 0.58, 0.14)),
    } | {f"book {i}": Finish("Paper", varied(*generator.uniform(0.2, 0.85, 3))) for i in range(8)}
