"""The IoU of every overlapping pair of regions, in one pass over the pixels."""

from typing import NamedTuple

import numpy as np

from mvseg_cli.support import lanes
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
    if not a.size:
        return Overlaps(a, b, np.empty(0))
    ids_a, ids_b, lengths, rows, columns = _runs(a, b)
    if rows * columns <= _LARGEST_TABLE:
        codes, counts = _tally(ids_a, ids_b, lengths, rows, columns)
    else:
        codes, code_of_run = np.unique(ids_a.astype(np.int64) * columns + ids_b, return_inverse=True)
        counts = np.bincount(code_of_run, lengths).astype(np.int32)
    return Overlaps(*_ious(codes, counts, rows, columns))


def _as_ids(image: np.ndarray) -> np.ndarray:
    if image.dtype != np.uint16 and (image.min(initial=0) < 0 or image.max(initial=0) > 65535):
        raise ValueError("region ids must lie between 0 and 65535")
    return np.ascontiguousarray(image, np.uint16).ravel()


@kernel
def _runs(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int]:
    """The two ids and the length of each run of pixels in which neither id changes, and each image's count of ids."""
    ends, count = np.empty(len(a) + 4 * lanes.WIDTH, np.int32), 0
    for first in range(0, len(a), 4 * lanes.WIDTH):
        changes = 0
        for part in range(0, 4 * lanes.WIDTH, lanes.WIDTH):
            i = first + part
            changes |= (
                lanes.bits((lanes.load(a, i) != lanes.load(a, i + 1)) | (lanes.load(b, i) != lanes.load(b, i + 1)))
                << part
            )
        # Writing eight ends whether or not there are so many spares the branch that no processor can predict.
        total = count + lanes.count_bits(changes)
        while True:
            for slot in range(count, count + 8):
                ends[np.uint64(slot)], changes = first + lanes.lowest_bit(changes), changes & (changes - 1)
            count += 8
            if count >= total:
                break
        count = total
    if count == 0 or ends[count - 1] != len(a) - 1:
        ends[count], count = len(a) - 1, count + 1
    ids_a, ids_b, lengths = np.empty(count, np.uint16), np.empty(count, np.uint16), np.empty(count, np.int32)
    before, highest_a, highest_b = -1, 0, 0
    for run in range(count):
        end = ends[run]
        ids_a[run], ids_b[run], lengths[run], before = a[np.uint64(end)], b[np.uint64(end)], end - before, end
        highest_a, highest_b = max(highest_a, ids_a[run]), max(highest_b, ids_b[run])
    return ids_a, ids_b, lengths, highest_a + 1, highest_b + 1


@kernel
def _tally(
    ids_a: np.ndarray, ids_b: np.ndarray, lengths: np.ndarray, rows: int, columns: int
) -> tuple[np.ndarray, np.ndarray]:
    table = np.zeros(rows * columns, np.int32)
    for run in range(len(lengths)):
        table[np.uint64(ids_a[run] * columns + ids_b[run])] += lengths[run]
    codes = np.flatnonzero(table)
    return codes, table[codes]


@kernel
def _ious(codes: np.ndarray, counts: np.ndarray, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size_a, size_b = np.zeros(rows), np.zeros(columns)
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
