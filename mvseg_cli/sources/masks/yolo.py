"""Writing Ultralytics' YOLO segmentation: one line of a class and a polygon for each object."""

from collections.abc import Collection, Mapping

import yaml

from mvseg_cli.sources.masks.objects import Objects, connected_parts, joined, rings_of


def format_data(names: list[str], folders: Collection[str]) -> bytes:
    """Its paths are relative to the file itself."""
    splits = {folder: f"images/{folder}" for folder in ("train", "val", "test") if folder in folders}
    # Ultralytics refuses a file that lacks either of these.
    splits.setdefault("train", "images/train")
    splits.setdefault("val", splits.get("test", splits["train"]))
    return yaml.safe_dump(splits | {"names": dict(enumerate(names))}, sort_keys=False).encode()


def format_labels(objects: Objects, index_of: Mapping[int, int]) -> bytes:
    """Where no instance is known, each connected part of a class is an object."""
    lines, size = [], objects.image.shape[::-1]
    for class_id, instance, whole in zip(objects.classes, objects.instances, objects.masks(), strict=True):
        for part in [whole] if instance else connected_parts(*whole):
            shares = (joined(rings_of(*part)) / size).ravel().tolist()
            lines.append(f"{index_of[class_id]}{' %.6f' * len(shares) % tuple(shares)}\n")
    return "".join(lines).encode()
