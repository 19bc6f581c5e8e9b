"""What one depth image shows by itself."""

import numpy as np
from PIL import Image

from mvseg_cli.support.images import resize_nearest

# A bend in inverse depth, as a share of it, that no flat surface or sensor noise makes.
_EDGE_BEND = 0.1


def depth_edges(depth: np.ndarray) -> np.ndarray:
    """Pixels beside a jump in depth. Inverse depth is linear over a plane, however slanted."""
    inverse = 1 / np.where(depth > 0, depth, np.float32(np.nan))
    edges = np.zeros(depth.shape, bool)
    for values, result in ((inverse, edges), (inverse.T, edges.T)):
        result[1:-1] |= np.abs(values[:-2] + values[2:] - 2 * values[1:-1]) > _EDGE_BEND * values[1:-1]
    return edges


def along_axis(distance: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Depth as z, from the distance along each pixel's ray."""
    rows, columns = np.ogrid[: distance.shape[0], : distance.shape[1]]
    x, y = (columns - intrinsics[0, 2]) / intrinsics[0, 0], (rows - intrinsics[1, 2]) / intrinsics[1, 1]
    return distance / np.sqrt(1 + x * x + y * y)


def enlarged(depth: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Interpolated within a surface, so that a slanted wall gets no steps, and never across a jump or a hole."""
    inverse = 1 / np.where((depth > 0) & ~depth_edges(depth), depth, np.nan).astype(np.float32)
    smooth = 1 / np.asarray(Image.fromarray(inverse).resize(size, Image.Resampling.BILINEAR))
    nearest = resize_nearest(depth, size)
    return np.where(np.abs(smooth - nearest) < _EDGE_BEND / 4 * nearest, smooth, nearest)
