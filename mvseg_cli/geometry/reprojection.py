"""Moving a depth image into another camera."""

import numpy as np

from mvseg_cli.geometry.camera import Camera, pixel_map
from mvseg_cli.support.compiled import kernel

# Neighbouring depth pixels overlap by this share, so that a slanted surface gets no cracks.
_OVERLAP = 0.05


def reproject_depth(depth: np.ndarray, camera: Camera, target: Camera) -> np.ndarray:
    """Millimetres as another camera close by sees them, at the same size. What only that one sees has none."""
    zoom = np.diag(target.intrinsics)[:2] / np.diag(camera.intrinsics)[:2]
    return _splat(np.ascontiguousarray(depth), pixel_map(target, camera), zoom[0], zoom[1])


@kernel
def _splat(depth: np.ndarray, m: np.ndarray, zoom_x: float, zoom_y: float) -> np.ndarray:
    """Each pixel covers its own area in the result, and the nearest surface wins."""
    height, width = depth.shape
    result = np.zeros_like(depth)
    for row in range(height):
        for column in range(width):
            d = np.float64(depth[row, column])
            z = (m[2, 0] * column + m[2, 1] * row + m[2, 2]) * d + m[2, 3]
            if d == 0 or not d / 2 < z < 65534:
                continue
            u = ((m[0, 0] * column + m[0, 1] * row + m[0, 2]) * d + m[0, 3]) / z
            v = ((m[1, 0] * column + m[1, 1] * row + m[1, 2]) * d + m[1, 3]) / z
            reach_x, reach_y = (0.5 + _OVERLAP) * zoom_x * d / z, (0.5 + _OVERLAP) * zoom_y * d / z
            for y in range(max(0, int(np.ceil(v - reach_y))), min(height, int(np.floor(v + reach_y)) + 1)):
                for x in range(max(0, int(np.ceil(u - reach_x))), min(width, int(np.floor(u + reach_x)) + 1)):
                    if result[y, x] == 0 or z < result[y, x]:
                        result[y, x] = np.uint16(z + 0.5)
    return result
