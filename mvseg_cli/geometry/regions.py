"""Class-agnostic regions of a view. A new method is one function and one line in `METHODS`."""

from collections.abc import Callable

import numpy as np

from mvseg_cli.geometry.felzenszwalb import felzenszwalb
from mvseg_cli.support import limits

_REFERENCE_AREA = 640 * 480


def _slic(color: np.ndarray, scale: float, sigma: float, min_size: int) -> np.ndarray:
    from skimage.segmentation import slic  # slow to import, and rarely wanted

    # SLIC merges segments under half their mean size, and has no counterpart of `scale`.
    return slic(color, n_segments=max(2, color[..., 0].size // (2 * min_size)), sigma=sigma, start_label=1)


METHODS: dict[str, Callable[[np.ndarray, float, float, int], np.ndarray]] = {
    "felzenszwalb": felzenszwalb,
    "slic": _slic,
}


def find_regions(color: np.ndarray, method: str, scale: float, sigma: float, min_size: int) -> np.ndarray:
    """Region ids from 1. `min_size` is in pixels at 640x480, and follows the image's area."""
    area = color.shape[0] * color.shape[1]
    ids = METHODS[method](color, scale, sigma, max(1, round(min_size * area / _REFERENCE_AREA)))
    limits.require_at_most(ids.max(), limits.LABEL_ID, "regions", "A view", "Raise --min-size.")
    return ids.astype(np.uint16)
