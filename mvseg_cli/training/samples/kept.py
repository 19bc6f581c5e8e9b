"""Keeping a small scene decoded, as a GPU takes views faster than a machine's cores can decode them."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from mvseg_cli.support.workers import available_cores

Key = TypeVar("Key", bound=Hashable)
Arrays = TypeVar("Arrays", bound=tuple[np.ndarray, ...])
_MOST_BYTES = 2e9


def decoded_if_small(decode: Callable[[Key], Arrays], keys: Sequence[Key]) -> dict[Key, Arrays]:
    """All of them or none. Loaders that start later share this memory."""
    sampled = [sum(array.nbytes for array in decode(key)) for key in keys[:: len(keys) // 8 + 1]]
    if np.mean(sampled) * len(keys) > _MOST_BYTES:
        return {}
    with ThreadPoolExecutor(available_cores()) as pool:
        return dict(zip(keys, pool.map(decode, keys), strict=True))
