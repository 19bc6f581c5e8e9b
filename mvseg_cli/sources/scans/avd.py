"""The Active Vision Dataset, with GMU's dense labels."""

from pathlib import Path
from typing import Any

import numpy as np

from mvseg_cli.geometry.camera import invert, pinhole
from mvseg_cli.labels.class_lists import read_class_list
from mvseg_cli.labels.layers import MACHINE, SEMANTIC
from mvseg_cli.sources.matrices import checked_intrinsics
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan
from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import by_stem, files_in, find
from mvseg_cli.support.images import DEPTH_SUFFIXES, PHOTO_SUFFIXES, ImageSource, as_label_ids
from mvseg_cli.support.text import data_lines

# People drew the first kind. The second was propagated by a program, so it is kept apart as `machine`.
_LABEL_FOLDERS = {SEMANTIC: "final_label", MACHINE: "label_pred_geom_only_85_with_smoothness_0.5"}
_CALIBRATED = (1070.0, 1069.126, 927.269, 545.76)
_ONE_FOCAL_LENGTH = ("SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")


def recognizes(folder: Path) -> bool:
    return bool(find(folder, "jpg_rgb") and find(folder, "image_structs.mat"))


def read(folder: Path) -> Scan:
    poses = _read_poses(find(folder, "image_structs.mat") or folder / "image_structs.mat")
    depths = by_stem(files_in(find(folder, "high_res_depth"), DEPTH_SUFFIXES))
    labels = {layer: by_stem(files_in(find(folder, name), {".mat"})) for layer, name in _LABEL_FOLDERS.items()}
    frames = []
    for color in files_in(find(folder, "jpg_rgb"), PHOTO_SUFFIXES):
        stem = color.stem.casefold()
        own_labels: dict[str, ImageSource] = {layer: files[stem] for layer, files in labels.items() if stem in files}
        frames.append(Frame(color, depths.get(stem[:-2] + "03"), poses.get(stem, NO_POSE), own_labels))
    scan = Scan(frames, max_depth=7.0, size=(640, 360), read_labels=_read_labels)
    scan.class_lists = {layer: read_class_list("avd") for layer, files in labels.items() if files}
    folders = [folder, *(find(find(root, "camera_params"), folder.name) for root in (folder.parent, folder))]
    if path := next(filter(None, (find(own, "cameras.txt") for own in folders)), None):
        scan.intrinsics, scan.calibrated_size = _read_colmap_camera(path)
    else:
        scan.intrinsics, scan.calibrated_size = pinhole(*_CALIBRATED), (1920, 1080)
        scan.notes.append(f"No cameras.txt: using AVD's calibrated camera {_CALIBRATED}.")
    return scan


def _load_mat(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    scipy_errors = MatReadError, NotImplementedError, MemoryError, TypeError, UnboundLocalError
    with reading(path, "a MATLAB file", also=scipy_errors):
        for name, shape, _ in whosmat(path):
            limits.require_at_most(
                np.prod(shape, dtype=float), limits.PHOTO_PIXELS, f"values in {name}", path, "Replace it."
            )
        return loadmat(path)


def _numbers(value: object) -> np.ndarray:
    if not isinstance(value, np.ndarray) or (value.size and value.dtype.kind not in "uif"):
        raise ValueError("a matrix holds no numbers")
    return value


def _read_poses(path: Path) -> dict[str, np.ndarray]:
    content = _load_mat(path)
    with reading(path, "AVD's image list"):
        scale = float(_numbers(content["scale"]).item()) / 1000
        poses = {}
        entries = np.ravel(content["image_structs"])
        for name, rotation, translation in zip(entries["image_name"], entries["R"], entries["t"], strict=True):
            rotation, translation = _numbers(rotation), _numbers(translation)
            if rotation.size and translation.size:
                camera_from_world = np.eye(4)
                camera_from_world[:3, :3], camera_from_world[:3, 3] = rotation, translation.ravel() * scale
                poses[Path(str(np.asarray(name).item())).stem.casefold()] = invert(camera_from_world)
        return poses


def _read_labels(path: Path) -> np.ndarray:
    content = _load_mat(path)
    with reading(path, "AVD's labels"):
        if "mapLabel" in content:
            ids = _numbers(content["mapLabel"])
        else:
            ids = np.maximum(_numbers(content["smoothedPredCp"]), 1) - 1
        return as_label_ids(ids.reshape(ids.shape[:2]), path)


def _read_colmap_camera(path: Path) -> tuple[np.ndarray, tuple[int, int]]:
    for _, words in data_lines(path):
        with reading(path, "a COLMAP camera"):
            values = [float(word) for word in words[4:8]]
            fx, fy, cx, cy = [values[0], *values[:3]] if words[1].upper() in _ONE_FOCAL_LENGTH else values
            return checked_intrinsics(pinhole(fx, fy, cx, cy), path), (int(words[2]), int(words[3]))
    raise MvsegError(f"{path} lists no camera. Remove it, or pass --intrinsics.")
