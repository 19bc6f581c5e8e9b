"""What one depth image shows by itself."""

import numpy as np

# A bend in inverse depth, as a share of it, that no flat surface or sensor noise makes.
_EDGE_BEND = 0.1


def depth_edges(depth: np.ndarray) -> np.ndarray:
    """Pixels beside a jump in depth. Inverse depth is linear over a plane, however slanted."""
    inverse = 1 / np.where(depth > 0, depth, np.float32(np.nan))
    edges = np.zeros(depth.shape, bool)
    for values, result in ((inverse, edges), (inverse.T, edges.T)):
        result[1:-1] |= np.abs(values[:-2] + values[2:] - 2 * values[1:-1]) > _EDGE_BEND * values[1:-1]
    return edges
