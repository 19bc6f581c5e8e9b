"""Writing labelled points as binary PLY."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

# Positions are doubles, as a scan's origin can be too far away for floats.
_PROPERTIES = {
    **dict.fromkeys(("x", "y", "z"), ("double", "<f8")),
    **dict.fromkeys(("nx", "ny", "nz"), ("float", "<f4")),
    **dict.fromkeys(("red", "green", "blue"), ("uchar", "u1")),
    "label": ("int", "<i4"),
}
_POINTS_AT_ONCE = 1 << 16


def format_ply(positions: np.ndarray, normals: np.ndarray, colors: np.ndarray, labels: np.ndarray) -> Iterator[bytes]:
    properties = "".join(f"property {kind} {name}\n" for name, (kind, _) in _PROPERTIES.items())
    yield f"ply\nformat binary_little_endian 1.0\nelement vertex {len(labels)}\n{properties}end_header\n".encode()
    row = np.dtype([(name, stored) for name, (_, stored) in _PROPERTIES.items()])
    for start in range(0, len(labels), _POINTS_AT_ONCE):
        columns = [own[start : start + _POINTS_AT_ONCE] for own in (positions, normals, colors, labels)]
        yield unstructured_to_structured(np.column_stack(columns), row).tobytes()
