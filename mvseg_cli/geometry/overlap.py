"""The IoU of every overlapping pair of regions, in one pass over the pixels."""

from typing import NamedTuple

import numpy as np

from mvseg_cli.support.compiled import kernel

MATCH_IOU = 0.2
_LARGEST_TABLE = 1 << 20


class Overlaps(NamedTuple):
    """One row per overlapping pair of regions, sorted by `region_a`, then `region_b`."""

    region_a: np.ndarray
    region_b: np.ndarray
    iou: np.ndarray


def region_overlaps(warped_a: np.ndarray, regions_b: np.ndarray) -> Overlaps:
    """Overlaps of view a's regions, warped into view b, with b's regions.

    Both are images of ids from 0 to 65535. In `warped_a`, 0 marks invalid pixels, which yield no row but count
    towards the size of b's regions.
    """
    if warped_a.shape != regions_b.shape:
        raise ValueError(f"the images differ in shape: {warped_a.shape} and {regions_b.shape}")
    a, b = _as_ids(warped_a), _as_ids(regions_b)
    rows, columns = int(a.max(initial=0)) + 1, int(b.max(initial=0)) + 1
    if rows * columns <= _LARGEST_TABLE:
        table = _count_pairs(a, b, rows, columns)
        codes = np.flatnonzero(table)
        counts = table[codes]
    else:
        codes, counts = np.unique(a.astype(np.int64) * columns + b, return_counts=True)
    return Overlaps(*_ious(codes, counts, rows, columns))


def projected_overlaps(regions_a: np.ndarray, regions_b: np.ndarray, projection: np.ndarray) -> Overlaps:
    return region_overlaps(_warp_ids(regions_a.ravel(), projection.ravel()), regions_b.ravel())


def _as_ids(image: np.ndarray) -> np.ndarray:
    if image.dtype != np.uint16 and (image.min(initial=0) < 0 or image.max(initial=0) > 65535):
        raise ValueError("region ids must lie between 0 and 65535")
    return np.ascontiguousarray(image, np.uint16).ravel()


@kernel
def _warp_ids(ids_a: np.ndarray, projection: np.ndarray) -> np.ndarray:
    warped = np.empty(len(projection), np.uint16)
    for i in range(len(projection)):
        warped[i] = ids_a[np.uint32(max(projection[i], 0))] * (projection[i] >= 0)
    return warped


@kernel
def _count_pairs(a: np.ndarray, b: np.ndarray, rows: int, columns: int) -> np.ndarray:
    table = np.zeros(rows * columns, np.int64)
    whole = len(a) // 8 * 8
    # Most stretches of 8 pixels hold one pair of ids, which four 64-bit comparisons show.
    words_a, words_b = a[:whole].view(np.uint64), b[:whole].view(np.uint64)
    repeat = np.uint64(0x0001000100010001)
    for stretch in range(whole // 8):
        i, word = np.uint64(8 * stretch), np.uint64(2 * stretch)
        same_a, same_b, following = np.uint64(a[i]) * repeat, np.uint64(b[i]) * repeat, word + np.uint64(1)
        if (
            (words_a[word] ^ same_a)
            | (words_a[following] ^ same_a)
            | (words_b[word] ^ same_b)
            | (words_b[following] ^ same_b)
        ):
            for j in range(i, i + np.uint64(8)):
                table[np.uint64(a[j] * columns + b[j])] += 1
        else:
            table[np.uint64(a[i] * columns + b[i])] += 8
    for j in range(whole, len(a)):
        table[a[j] * columns + b[j]] += 1
    return table


@kernel
def _ious(codes: np.ndarray, counts: np.ndarray, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size_a, size_b = np.zeros(rows, np.int64), np.zeros(columns, np.int64)
    invalid = 0
    for i in range(len(codes)):
        size_a[codes[i] // columns] += counts[i]
        size_b[codes[i] % columns] += counts[i]
        invalid += codes[i] < columns
    found = len(codes) - invalid
    region_a, region_b, iou = np.empty(found, np.uint16), np.empty(found, np.uint16), np.empty(found, np.float64)
    for i in range(found):
        a, b, shared = codes[invalid + i] // columns, codes[invalid + i] % columns, counts[invalid + i]
        region_a[i], region_b[i], iou[i] = a, b, shared / (size_a[a] + size_b[b] - shared)
    return region_a, region_b, iou
