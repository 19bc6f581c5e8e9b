"""How alike a surface's segments are. Each is described by a row, and alike segments have near rows."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from mvseg_cli.geometry.surface import Surface

# The weights of position in metres, the normal, and colour from 0 to 1: beside features of length 1, and alone.
_WITH_FEATURES, _ALONE = (0.1, 0.2, 0.7), (0.3, 0.4, 2.5)
BLOCK = 2048


def describe_segments(surface: Surface, features: np.ndarray | None) -> np.ndarray:
    """`features` has a row of zeros for a segment that no view gave any."""
    means = [surface.segment_means(own) for own in (surface.offsets, surface.normals, surface.colors / 255)]
    plain = np.hstack([weight * own for weight, own in zip(_ALONE, means, strict=True)])
    if features is None or not features.any():
        return (plain - plain.mean(0)).astype(np.float32)
    seen = features.any(1)
    features = features[seen].astype(np.float32)[KDTree(plain[seen]).query(plain)[1]]
    # What all of a scene's segments share says nothing about any.
    features -= features.mean(0)
    features /= np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-6)
    rows = np.hstack([features, *(weight * own for weight, own in zip(_WITH_FEATURES, means, strict=True))])
    return (rows - rows.mean(0)).astype(np.float32)


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * a @ b.T, 0)


def pooled_features(segments: np.ndarray, feature_map: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The segments in an image of them, and for each its pixels and the sum of the map's features over those."""
    rows, columns = (
        ((np.arange(own) + 0.5) * coarse / own).astype(int)
        for own, coarse in zip(segments.shape, feature_map.shape, strict=False)
    )
    cells, inside = rows[:, None] * feature_map.shape[1] + columns, segments >= 0
    found, index, pixels = np.unique(segments[inside], return_inverse=True, return_counts=True)
    flat = feature_map.reshape(-1, feature_map.shape[2]).astype(np.float32)
    overlap = sparse.csr_array((np.ones(len(index), np.float32), (index, cells[inside])), (len(found), len(flat)))
    return found, pixels, overlap @ flat
