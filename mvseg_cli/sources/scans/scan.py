"""What a scan format yields: images and cameras, with no image read yet."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mvseg_cli.geometry.registration import Registration
from mvseg_cli.labels.class_lists import ClassList
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.store.manifest import Split
from mvseg_cli.support.cache import Cache
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.images import ImageSource, read_mask

Key = TypeVar("Key")

NO_POSE = np.full((4, 4), np.nan)
# Open bags and videos, and what was last read from them, in bytes.
OPEN_SOURCES = Cache(1 << 28)
_RUN_SLAM = (
    "Run a SLAM system on the frames, and save its trajectory there as poses.txt: `timestamp tx ty tz qx qy qz qw` a "
    "line with the images named by timestamp, or 16 numbers a line in the images' order."
)


@dataclass(frozen=True)
class Frame:
    color: ImageSource
    depth: ImageSource | None
    # As the file has it; not finite where tracking was lost.
    pose: np.ndarray
    # By layer, the format's own label images; and all of its labels, once they have their class lists.
    labels: dict[str, ImageSource] = field(default_factory=dict)
    masks: dict[str, Mask] = field(default_factory=dict)
    # An image that is 0 where the sensor does not trust its depth.
    confidence: ImageSource | None = None
    # The EXIF orientation in which its labels were drawn.
    label_orientation: int = 1
    # Only where cameras differ between frames.
    intrinsics: np.ndarray | None = None
    # Set where the pose is looked up in the scan's trajectory.
    time: float | None = None
    split: Split | None = None
    # Where depth was taken from another pose than the colour's, which `pose` then is.
    depth_pose: np.ndarray | None = None
    # The name that masks and split files know it by. A file goes by its path within the scan.
    source: str = ""


@dataclass
class Scan:
    frames: list[Frame]
    intrinsics: np.ndarray | None = None
    # Where depth has a camera of its own, where the colour camera stands.
    depth_intrinsics: np.ndarray | None = None
    # Where the format's colour is not registered to its depth, and its sensor is known.
    color_camera: Registration | None = None
    # Whether the format lines depth up with colour by its nature, as a phone does.
    is_registered: bool = False
    # The image size that the intrinsics are for, if the format says.
    calibrated_size: tuple[int, int] | None = None
    # Units per metre in integer depth files. Float ones are in metres.
    depth_scale: float = 1000.0
    max_depth: float | None = None
    size: tuple[int, int] | None = None
    # OpenCV's k1, k2, p1, p2, k3, and perhaps k4, k5, k6. Depth has the colour's, unless it has its own.
    distortion: tuple[float, ...] | None = None
    depth_distortion: tuple[float, ...] | None = None
    # Whether depth is the distance along each pixel's ray.
    ray_depth: bool = False
    # The poses at some times, where frames have times and no poses.
    trajectory: Callable[[np.ndarray], np.ndarray] | None = None
    # Whether the poses were written as quaternions by who knows what program, so that their order is in doubt.
    has_quaternions: bool = False
    # A body_from_camera matrix, where the files do not say whether the poses are the body's or the camera's.
    likely_mount: np.ndarray | None = None
    # Whether to keep photos that are larger than the views, for labelling.
    keeps_originals: bool = False
    # Whether its world's Y is known to point up.
    is_level: bool = False
    # Where a labelling tool's masks may lie.
    mask_folder: Path | None = None
    class_lists: dict[str, ClassList] = field(default_factory=dict)
    read_labels: Callable[[Any], np.ndarray] = read_mask
    # What was assumed for want of a file.
    notes: list[str] = field(default_factory=list)


def phone_scan(frames: list[Frame], intrinsics: np.ndarray | None = None) -> Scan:
    """What holds of all that ARKit records."""
    if intrinsics is None:
        intrinsics = next((frame.intrinsics for frame in frames if frame.intrinsics is not None), None)
    return Scan(frames, intrinsics, is_registered=True, keeps_originals=True, is_level=True)


def frame_number(path: Path) -> str | None:
    numbers = re.findall(r"[0-9]+(?:\.[0-9]+)?", path.stem)
    return ".".join(numbers).lstrip("0") or "0" if numbers else None


def numbered_apart(colors: Sequence[Path], others: Sequence[Path]) -> bool:
    """Whether one list counts from 0 and the other from 1, so that they go together by order and not by number."""
    numbers = [[frame_number(path) or "" for path in paths] for paths in (colors, others)]
    if len(colors) < 2 or len(others) < 2 or not all(number.isdecimal() for own in numbers for number in own):
        return False
    first, second = ([int(number) for number in own] for own in numbers)
    shift = second[0] - first[0]
    if not shift or second[-1] - first[-1] != shift or not set(first) & set(second):
        return False
    if {first[0], second[0]} == {0, 1} and second == [number + shift for number in first]:
        say(
            f"{colors[0].parent} counts from {first[0]} and {others[0].parent} from {second[0]}; pairing them in order."
        )
        return True
    raise MvsegError(
        f"{colors[0].parent} is numbered from {first[0]} to {first[-1]}, and {others[0].parent} from {second[0]} to "
        f"{second[-1]}, so it is unclear which files go together. Give each frame's files the same number."
    )


def match_files(colors: Sequence[Path], others: Sequence[Path], complete: bool = True) -> list[Path | None]:
    """For each colour image, the file with the same name or number. `complete` lists may also match by order."""
    if numbered_apart(colors, others):
        return list(others)
    keys: list[Callable[[Path], str | None]] = [lambda path: path.stem.casefold(), frame_number]
    best: list[Path | None] = [None] * len(colors)
    for key in keys:
        by_key = {key(path): path for path in others}
        if None not in by_key and len(by_key) == len(others) and len(set(map(key, colors))) == len(colors):
            best = max(best, [by_key.get(key(color)) for color in colors], key=lambda found: sum(map(bool, found)))
    matched = sum(map(bool, best))
    if complete and len(colors) == len(others) and matched <= len(colors) // 2:
        return list(others)
    if others and not matched:
        raise MvsegError(
            f"The {len(others)} files in {others[0].parent} match none of the {len(colors)} colour images by name or "
            "number. Give each frame's files the same name."
        )
    return best


def frames_with_poses(colors: Sequence[Path], depths: Sequence[Path], poses: np.ndarray, origin: Path) -> list[Frame]:
    """For one file of poses in the images' order."""
    if len(poses) != len(colors):
        raise MvsegError(f"{origin} has {len(poses)} poses for {len(colors)} colour images. Give each image one pose.")
    return [Frame(*frame) for frame in zip(colors, match_files(colors, depths), poses, strict=True)]


def frames_with_cameras(
    colors: Mapping[Key, Path],
    depths: Mapping[Key, Path],
    confidences: Mapping[Key, Path],
    cameras: Mapping[Key, Path],
    read_camera: Callable[[Path], tuple[np.ndarray, np.ndarray]],
) -> list[Frame]:
    """For a file a frame, with its pose and its intrinsics."""
    frames = []
    for key, color in colors.items():
        pose, intrinsics = read_camera(cameras[key]) if key in cameras else (NO_POSE, None)
        frames.append(Frame(color, depths.get(key), pose, confidence=confidences.get(key), intrinsics=intrinsics))
    return frames


def require_parts(path: Path, depth: object, poses: object, cure: str = "") -> None:
    """Say exactly what a capture lacks."""
    lacking = [name for name, found in (("depth", depth), ("camera poses", poses)) if not found]
    if lacking:
        has = "depth but " if depth else "camera poses but " if poses else ""
        default = "Record it with a depth camera, or a phone that has LiDAR." if not depth else _RUN_SLAM
        raise MvsegError(
            f"{path} has {has}no {' and no '.join(lacking)}, which mvseg does not estimate. {cure or default}"
        )


def no_poses(folder: Path) -> MvsegError:
    return MvsegError(f"{folder} has no camera poses, which mvseg does not estimate. {_RUN_SLAM}")
