"""A picture as a camera in the same place would take it, if pitched and rolled."""

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

_MOST_DEGREES = np.array([20, 8])


def draw_tilt(generator: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """A homography from a place in the tilted picture to one in the plain. It zooms in until no corner is empty."""
    width, height = size
    # A photo's lens may be unknown, so each is taken to span 53 degrees.
    lens = np.array([[max(size), 0, width / 2], [0, max(size), height / 2], [0, 0, 1]])
    turn = Rotation.from_euler("XZ", generator.uniform(-_MOST_DEGREES, _MOST_DEGREES), degrees=True)
    tilt = lens @ turn.as_matrix() @ np.linalg.inv(lens)
    corners = tilt @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
    corners = corners[:2] / corners[2]
    low, span = corners.min(1), np.ptp(corners, axis=1)
    scale = (size / span).min()
    x, y = generator.random(2) * (size - scale * span) - scale * low
    return np.array([[scale, 0, x], [0, scale, y], [0, 0, 1]]) @ tilt


def warped(
    image: Image.Image, size: tuple[int, int], to_source: np.ndarray, resampling: Image.Resampling, fill: int = 0
) -> Image.Image:
    """`to_source` is a homography from a place in the result to one in the image."""
    kind = Image.Transform.PERSPECTIVE if to_source[2, :2].any() else Image.Transform.AFFINE
    return image.transform(size, kind, (to_source / to_source[2, 2]).ravel()[:8].tolist(), resampling, fillcolor=fill)
