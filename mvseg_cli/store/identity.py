"""A view's identity: what it is, whatever its size and its index."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath

import numpy as np

from mvseg_cli.store.annotations import Annotations
from mvseg_cli.store.records import ViewsRecord
from mvseg_cli.support.fingerprint import fingerprint


def rendered_ids(world: object, poses: np.ndarray) -> list[str]:
    """A rendered view is its pose in a `world`, which must change with the mesh and its coordinates."""
    return distinct(fingerprint(world, _rounded(pose)) for pose in poses)


def distinct(keys: Iterable[str]) -> list[str]:
    """A camera that stands still repeats itself, and each repeat is a view of its own."""
    seen: Counter[str] = Counter()
    ids = []
    for key in keys:
        ids.append(fingerprint(key, seen[key]) if seen[key] else key)
        seen[key] += 1
    return ids


def named_ids(source: str, record: ViewsRecord, names: Sequence[str], poses: np.ndarray | None) -> list[str]:
    """Identities by name and pose. Format 1 stored no more of a view's source than that."""
    if record.up is not None and poses is not None:
        return rendered_ids(
            [PurePath(source).name, record.up, record.settings["scale"], record.settings["seed"]], poses
        )
    where = [None] * len(names) if poses is None else map(_rounded, poses)
    return distinct(fingerprint(name, pose) for name, pose in zip(names, where, strict=True))


def recognize(annotations: Annotations, ids: Sequence[str], by_name: Sequence[str]) -> list[str]:
    """The identities of a source's views, where those that a migrated scene knew `by_name` keep theirs."""
    unclaimed = annotations.splits.keys() - annotations.aliases.values() - set(ids)
    for own, named in zip(ids, by_name, strict=True):
        if named in unclaimed and own not in annotations.splits:
            annotations.aliases.setdefault(own, named)
    return [annotations.aliases.get(own, own) for own in ids]


def _rounded(pose: np.ndarray) -> list[list[float]]:
    # Adding zero turns -0.0 into 0.0.
    return (np.round(pose[:3], 4) + 0.0).tolist()
