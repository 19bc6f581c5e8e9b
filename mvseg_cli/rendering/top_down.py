"""A picture of one storey from above, with its camera positions."""

import numpy as np
from PIL import Image, ImageDraw

from mvseg_cli.geometry.camera import Camera, pinhole
from mvseg_cli.rendering.rasterizer import Rasterizer

_LONG_SIDE = 900
_MARGIN_METRES = 2.5
# From this far up, perspective is too slight to see.
_ALTITUDE_METRES = 2000.0


def plan_bounds(rasterizer: Rasterizer, positions: np.ndarray) -> np.ndarray:
    """The least and the greatest x and z that the storey's picture shows."""
    low = np.maximum(positions.min(0) - _MARGIN_METRES, rasterizer.low - 0.2)
    return np.array([low, np.minimum(positions.max(0) + _MARGIN_METRES, rasterizer.high + 0.2)])[:, ::2]


def draw_storey(rasterizer: Rasterizer, positions: np.ndarray) -> Image.Image:
    """The scene cut at camera height. X runs to the right and Z down."""
    cut = float(np.median(positions[:, 1]))
    low, high = plan_bounds(rasterizer, positions)
    scale = _LONG_SIDE / (high - low).max()
    width, height = np.ceil((high - low) * scale).astype(int).tolist()
    looking_down = np.array([[1.0, 0, 0, low[0]], [0, 0, -1, cut + _ALTITUDE_METRES], [0, 1, 0, low[1]], [0, 0, 0, 1]])
    camera = Camera(pinhole(scale * _ALTITUDE_METRES, scale * _ALTITUDE_METRES, 0, 0), looking_down)
    color = rasterizer.render(camera, (width, height), near=_ALTITUDE_METRES).color
    color[~color.any(-1)] = 255
    picture = Image.fromarray(color)
    draw = ImageDraw.Draw(picture)
    for segment in (_cross_section(rasterizer, cut) - low) * scale:
        draw.line(segment.ravel().tolist(), fill=(20, 20, 20), width=2)
    for centre in (positions[:, ::2] - low) * scale:
        draw.circle(centre.tolist(), min(6.0, 0.12 * scale), fill=(230, 40, 40), outline="white")
    return picture


def _cross_section(rasterizer: Rasterizer, y: float) -> np.ndarray:
    """Segments (segments, 2 ends, x and z) in which the mesh meets a level plane."""
    vertices, triangles = rasterizer.surfaces.vertices, rasterizer.surfaces.triangles
    y -= rasterizer.origin[1]
    above = (vertices[:, 1] > y)[triangles]
    starts = vertices[triangles[above.any(1) & ~above.all(1)]]
    ends = np.roll(starts, -1, 1)
    crossing = (starts[..., 1] > y) != (ends[..., 1] > y)
    starts, ends = starts[crossing], ends[crossing]
    points = starts + (ends - starts) * ((y - starts[:, 1]) / (ends[:, 1] - starts[:, 1]))[:, None]
    return (points + rasterizer.origin)[:, ::2].reshape(-1, 2, 2)
