"""Choosing the views that training never sees."""

import numpy as np


def held_out_views(positions: np.ndarray, fraction: float) -> np.ndarray:
    """Whole camera positions where views share them; otherwise whole stretches, as a video's neighbours are alike."""
    count = len(positions)
    if fraction in (0, 1):
        return np.arange(count if fraction else 0)
    _, position_of = np.unique(np.round(np.nan_to_num(positions, nan=np.inf), 3) + 0.0, axis=0, return_inverse=True)
    distinct = position_of.max() + 1
    # A robot that stands still also repeats positions, but not most of them.
    if np.median(np.bincount(position_of)) > 1:
        held = np.random.default_rng(0).permutation(distinct)[: _share_of(distinct, fraction)]
        return np.flatnonzero(np.isin(position_of, held))
    total = _share_of(count, fraction)
    stretches = int(np.clip(total // 10, 1, 8))
    stretch_of = np.arange(total) * stretches // max(total, 1)
    return np.arange(total) + (2 * stretch_of + 1) * (count - total) // (2 * stretches)


def held_out_photos(count: int, fraction: float) -> np.ndarray:
    total = round(count * fraction) if fraction in (0, 1) else _share_of(count, fraction)
    return np.sort(np.random.default_rng(0).permutation(count)[:total])


def _share_of(count: int, fraction: float) -> int:
    """At least one, and never all."""
    return min(count - 1, max(1, round(count * fraction)))
