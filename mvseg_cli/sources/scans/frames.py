"""A scan's frames as views: one size, one pinhole camera each, and depth in millimetres."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from mvseg_cli.geometry.camera import Camera, resize_intrinsics
from mvseg_cli.geometry.registration import Registration
from mvseg_cli.sources.scans.scan import Frame, Scan
from mvseg_cli.store.views import View
from mvseg_cli.support import images, limits
from mvseg_cli.support.errors import MvsegError

Size = tuple[int, int]


@dataclass(frozen=True)
class FrameReader:
    """`scan` gives the shared fields; its frames are left out, so that a task carries only its own."""

    scan: Scan
    color_size: Size
    depth_size: Size
    size: Size
    # OpenCV's k1, k2, p1, p2, k3.
    distortion: tuple[float, ...] | None
    registration: Registration = field(default_factory=Registration)

    @classmethod
    def of(cls, scan: Scan, distortion: tuple[float, ...] | None, knows_color_camera: bool) -> "FrameReader":
        first = next(frame for frame in scan.frames if frame.depth)
        assert first.depth
        color_size = images.picture_of(images.content_of(first.color), first.color).size
        depth_size = images.read_depth(first.depth).shape[1::-1]
        size = depth_size
        if scan.depth_intrinsics is None and not images.same_shape(color_size, depth_size):
            if not knows_color_camera:
                raise MvsegError(
                    f"{first.color} is {_text(color_size)} and {first.depth} is {_text(depth_size)}, so they cannot "
                    "show the same view. Give the colour camera with --color-intrinsics FX FY CX CY."
                )
            size = round(depth_size[1] * color_size[0] / color_size[1]), depth_size[1]
        size = scan.size or size
        limits.require_at_most(
            max(size), limits.VIEW_SIDE, "pixels along one side", first.depth, "Pass a smaller --size."
        )
        return cls(replace(scan, frames=[], trajectory=None), color_size, depth_size, size, distortion)

    def depth_camera(self, frame: Frame) -> np.ndarray:
        if self.scan.depth_intrinsics is not None:
            return self._fitted(self.scan.depth_intrinsics, self.depth_size, self.depth_size)
        return self._camera_for(frame, self.depth_size)

    def raw_depth(self, frame: Frame) -> np.ndarray:
        """In the file's unit, with 0 for every way of saying that there is none."""
        if frame.depth is None:
            return np.zeros(self.depth_size[::-1], np.uint16)
        values = images.read_depth(frame.depth)
        _require_size(values.shape[::-1], self.depth_size, frame.depth)
        return np.where((values > 0) & (values != 65535) & np.isfinite(values), values, 0)

    def view(self, frame: Frame) -> View:
        depth_camera, color_camera = self.depth_camera(frame), self.color_camera(frame)
        depth, target = self.depth(frame)
        labels = {}
        for layer, source in frame.labels.items():
            ids = self.scan.class_lists[layer].check(self.scan.read_labels(source), source)
            ids = images.as_stored(ids, frame.label_orientation)
            size = ids.shape[1], ids.shape[0]
            if size == self.depth_size != self.color_size:
                labels[layer] = self._nearest(ids, depth_camera, target)
            elif images.same_shape(size, self.color_size):
                labels[layer] = self._nearest(ids, resize_intrinsics(color_camera, self.color_size, size), target)
            else:
                _require_size(size, self.color_size, source)
        camera = Camera(target, frame.pose)
        if self.registration:
            camera = Camera(self.registration.intrinsics(target), frame.pose)
        if frame.depth_pose is not None:
            from mvseg_cli.geometry.reprojection import reproject_depth

            depth = reproject_depth(depth, Camera(target, frame.depth_pose), camera)
        return View(frame.source, self._color(frame.color, color_camera, target), depth, camera, labels)

    def color(self, frame: Frame) -> np.ndarray:
        color = self._color(frame.color, self.color_camera(frame), self._target(frame))
        return np.asarray(images.to_rgb(images.picture_of(color, frame.color)))

    def depth(self, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        """Millimetres at the view's size, and their intrinsics, before any registration."""
        target = self._target(frame)
        values = self._nearest(self.raw_depth(frame), self.depth_camera(frame), target)
        millimetres = np.rint(values * (1000 / self.scan.depth_scale))
        millimetres[millimetres >= min(65535, 1000 * (self.scan.max_depth or math.inf))] = 0
        return millimetres.astype(np.uint16), target

    def color_camera(self, frame: Frame) -> np.ndarray:
        """As the scan states it, which unless it has two cameras is the depth camera at the colour's size."""
        if self.scan.depth_intrinsics is None:
            if self.color_size == self.depth_size:
                return self.depth_camera(frame)
            if not images.same_shape(self.color_size, self.depth_size):
                return resize_intrinsics(self.depth_camera(frame), self.depth_size, self.color_size)
        return self._camera_for(frame, self.color_size)

    def _target(self, frame: Frame) -> np.ndarray:
        camera = self.depth_camera(frame)
        return camera if self.size == self.depth_size else resize_intrinsics(camera, self.depth_size, self.size)

    def _camera_for(self, frame: Frame, size: Size) -> np.ndarray:
        intrinsics = self.scan.intrinsics if frame.intrinsics is None else frame.intrinsics
        if intrinsics is None:
            raise MvsegError(
                f"{frame.color} has no intrinsics. Save them as intrinsics.txt, or pass --intrinsics FX FY CX CY."
            )
        # One matrix may be the colour image's or the depth image's: its principal point tells which.
        stated = self.scan.calibrated_size or min(
            self.color_size, self.depth_size, key=lambda s: _off_centre(intrinsics, s)
        )
        return self._fitted(intrinsics, stated, size)

    def _fitted(self, intrinsics: np.ndarray, stated: Size, size: Size) -> np.ndarray:
        if self.scan.depth_intrinsics is not None and _off_centre(intrinsics, stated) > 0.1:
            # ScanNet's exporter resizes images and leaves the sensor's matrices as they were.
            stated = min((640, 480), (1296, 968), key=lambda s: _off_centre(intrinsics, s))
        if _off_centre(intrinsics, stated) > 0.2 or not (
            self.scan.depth_intrinsics is not None or images.same_shape(stated, size)
        ):
            raise MvsegError(
                f"The intrinsics, with their centre at ({intrinsics[0, 2]:g}, {intrinsics[1, 2]:g}), are not for "
                f"{_text(size)} images. Pass the right ones with --intrinsics FX FY CX CY."
            )
        return intrinsics if stated == size else resize_intrinsics(intrinsics, stated, size)

    def _is_plain_resize(self, camera: np.ndarray, size: Size, target: np.ndarray) -> bool:
        return not self.distortion and np.allclose(resize_intrinsics(camera, size, self.size), target, atol=1e-3)

    def _source_pixels(self, camera: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The source row and column that each pixel of the result shows."""
        rows, columns = np.indices(self.size[::-1])
        x, y = (columns - target[0, 2]) / target[0, 0], (rows - target[1, 2]) / target[1, 1]
        if self.distortion:
            k1, k2, p1, p2, k3 = self.distortion
            r2 = x * x + y * y
            radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
            x, y = (
                x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
                y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y,
            )
        return y * camera[1, 1] + camera[1, 2], x * camera[0, 0] + camera[0, 2]

    def _nearest(self, pixels: np.ndarray, camera: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Depths and ids are never blended."""
        size = pixels.shape[1], pixels.shape[0]
        if self._is_plain_resize(camera, size, target):
            return pixels if size == self.size else images.resize_nearest(pixels, self.size)
        rows, columns = (np.rint(axis).astype(np.int64) for axis in self._source_pixels(camera, target))
        return np.pad(pixels, 1)[rows.clip(-1, size[1]) + 1, columns.clip(-1, size[0]) + 1]

    def _color(self, source: images.ImageSource, camera: np.ndarray, target: np.ndarray) -> np.ndarray | bytes:
        content = images.content_of(source)
        image = images.picture_of(content, source)
        _require_size(image.size, self.color_size, source)
        plain = self._is_plain_resize(camera, self.color_size, target)
        if plain and image.format in ("JPEG", "PNG") and self.color_size == self.size:
            return content
        resized = np.asarray(images.to_rgb(image).resize(self.size, Image.Resampling.BILINEAR))
        if plain:
            return resized
        from scipy.ndimage import map_coordinates

        pixels = self._source_pixels(resize_intrinsics(camera, self.color_size, self.size), target)
        return np.stack([map_coordinates(resized[..., c], pixels, order=1, mode="grid-constant") for c in range(3)], -1)


def _off_centre(intrinsics: np.ndarray, size: Size) -> float:
    return float(np.abs(intrinsics[:2, 2] / size - 0.5).max())


def _text(size: tuple[int, ...]) -> str:
    return f"{size[0]}x{size[1]}"


def _require_size(size: tuple[int, ...], expected: Size, source: object) -> None:
    if size != expected:
        raise MvsegError(
            f"{source} is {_text(size)}, but the scan's frames are {_text(expected)}. Replace or remove it."
        )
