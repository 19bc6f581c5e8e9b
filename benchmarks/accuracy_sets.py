"""The scenes of the accuracy benchmark, and the commands that bring each into a workspace."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.common import data

REPLICA_LABELLED = 12
Words = list[object]


@dataclass(frozen=True)
class DataSet:
    title: str
    # From nothing to a scene with its training labels, and then what only scoring needs.
    bring_in: list[Words]
    bring_in_tests: list[Words] = field(default_factory=list)
    test_scenes: tuple[str, ...] = ("scene",)
    # Which views count as labelled, where all have labels.
    label_fraction: float | None = None
    seeds: int = 1
    # The ResNet's options, as far as they differ between the sets.
    resnet: Words = field(default_factory=list)


def scan(title: str, name: str, *options: object) -> DataSet:
    masks = data(f"{name}-masks")
    return DataSet(
        title,
        [
            ["import", data(f"{name}-scan"), "--name", "scene", "--split", masks / "split.csv", *options],
            ["labels", masks / "train"],
        ],
        [["labels", masks / "test"]],
        seeds=3,
        resnet=["--steps", 300],
    )


def unregistered_kitchen(folder: Path) -> DataSet:
    identity = folder / "identity.txt"
    np.savetxt(identity, np.eye(4))
    options = "--color-intrinsics", 585, 585, 320, 240, "--color-from-depth", identity, "--no-check"
    return scan("Kitchen", "kitchen", *options)


def home() -> DataSet:
    mesh = data("homes/2BedroomApartmentWithBowWindow.glb")
    render: Words = ["render", "--scene", mesh, "--name", "scene", "--size", "160x120", "--grid", 0.8]
    return DataSet("Synthetic home", [render], label_fraction=0.05, resnet=["--steps", 1200])


def replica(walks: Path, folder: Path) -> DataSet:
    """Walk a of both floors is one scene. Every second frame of b and c is scored, as a scene for each floor."""
    training = [frame for floor in (1, 2) for frame in sorted((walks / f"floor{floor}_a/rgb").glob("*.png"))]
    trained_poses = np.array([_pose(frame) for frame in training])
    tests: list[Words] = []
    for floor in (1, 2):
        frames = [frame for walk in "bc" for frame in sorted((walks / f"floor{floor}_{walk}/rgb").glob("*.png"))[::2]]
        # The walks start alike, and a training view must not be scored.
        frames = [own for own in frames if np.abs(trained_poses - _pose(own)).max((1, 2)).min() > 0.01]
        tests.append(["import", _joined(frames, folder / f"floor{floor}"), "--holdout", 1])
    return DataSet(
        "Replica",
        [["import", _joined(training, folder / "scene"), "--holdout", 0]],
        tests,
        test_scenes=("floor1", "floor2"),
        label_fraction=REPLICA_LABELLED / len(training),
        resnet=["--steps", 1200],
    )


def _pose(frame: Path) -> np.ndarray:
    return np.loadtxt(frame.parents[1] / "pose" / f"{frame.stem}.txt")


def _joined(frames: list[Path], scan: Path) -> Path:
    """One scan of links to these frames."""
    links = {scan / name: frames[0].parents[1] / name for name in ("intrinsics.txt", "classes.csv")}
    for index, frame in enumerate(frames):
        for kind, suffix in {"rgb": ".png", "depth": ".png", "semantic": ".png", "pose": ".txt"}.items():
            links[scan / kind / f"{index:04d}{suffix}"] = frame.parents[1] / kind / f"{frame.stem}{suffix}"
    for link, target in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(target.absolute())
    return scan
