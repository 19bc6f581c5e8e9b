"""A scan's frames as views: one size, one pinhole camera each, and depth in millimetres."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from PIL import Image

from mvseg_cli.geometry.camera import Camera, resize_intrinsics, source_pixels
from mvseg_cli.geometry.depth import along_axis, enlarged
from mvseg_cli.geometry.registration import Registration
from mvseg_cli.sources.scans.scan import Frame, Scan
from mvseg_cli.store.views import View
from mvseg_cli.support import images, limits
from mvseg_cli.support.errors import MvsegError

Size = tuple[int, int]
Lens = tuple[float, ...] | None

# A phone's depth is 256 pixels wide, and colour at that size would show too little.
_USEFUL_SIDE = 640


@dataclass(frozen=True)
class FrameReader:
    """`scan` gives the shared fields; its frames are left out, so that a task carries only its own."""

    scan: Scan
    color_size: Size
    depth_size: Size
    size: Size
    registration: Registration = field(default_factory=Registration)

    @classmethod
    def of(cls, scan: Scan, knows_color_camera: bool) -> "FrameReader":
        first = next(frame for frame in scan.frames if frame.depth)
        assert first.depth
        color_size = images.picture_of(images.content_of(first.color), first.color).size
        depth_size = images.read_depth(first.depth).shape[1::-1]
        size = depth_size
        if scan.depth_intrinsics is None and not images.same_shape(color_size, depth_size):
            if not knows_color_camera and scan.color_camera is None:
                raise MvsegError(
                    f"{first.color} is {_text(color_size)} and {first.depth} is {_text(depth_size)}, so they cannot "
                    "show the same view. Give the colour camera with --color-intrinsics FX FY CX CY."
                )
            size = round(depth_size[1] * color_size[0] / color_size[1]), depth_size[1]
        if (enlargement := min(_USEFUL_SIDE, max(color_size)) / max(size)) > 1:
            size = round(size[0] * enlargement), round(size[1] * enlargement)
            scan = replace(scan, keeps_originals=True)
        size = scan.size or size
        limits.require_at_most(
            max(size), limits.VIEW_SIDE, "pixels along one side", first.depth, "Pass a smaller --size."
        )
        return cls(replace(scan, frames=[], trajectory=None), color_size, depth_size, size)

    @property
    def keeps_originals(self) -> bool:
        """A mask drawn on an original must also fit its view."""
        shows_whole_photo = self.scan.depth_intrinsics is None and not self.scan.distortion
        return self.scan.keeps_originals and shows_whole_photo and max(self.color_size) > max(self.size)

    def stated_camera(self, frame: Frame) -> np.ndarray:
        """The depth camera as --intrinsics would give it."""
        intrinsics = self.scan.intrinsics if frame.intrinsics is None else frame.intrinsics
        is_for_files = self.scan.calibrated_size in (None, self.color_size, self.depth_size)
        if intrinsics is not None and self.scan.depth_intrinsics is None and is_for_files:
            return intrinsics
        return self.depth_camera(frame)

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
        known = (values > 0) & (values != 65535) & np.isfinite(values)
        if frame.confidence:
            known &= images.resize_nearest(images.read_depth(frame.confidence), self.depth_size) > 0
        return np.where(known, values, 0)

    def view(self, frame: Frame) -> View:
        depth, target = self.depth(frame)
        color_camera, color_target = self._color_cameras(frame)
        labels = {}
        for layer, mask in frame.masks.items():
            ids = images.as_stored(mask.draw(), frame.label_orientation)
            size = ids.shape[1], ids.shape[0]
            is_whole = images.same_shape(size, self.color_size)
            if size == self.depth_size != self.color_size:
                labels[layer] = self._nearest(ids, self.depth_camera(frame), target, self._depth_lens)
            elif is_whole or mask.may_be_stretched(partial(self.color, frame), frame.label_orientation):
                camera = resize_intrinsics(color_camera, self.color_size, size)
                labels[layer] = self._nearest(ids, camera, color_target, self.scan.distortion)
            else:
                _require_size(size, self.color_size, mask.origin)
        own = Camera(self.registration.intrinsics(target) if self.registration else target, frame.pose)
        if frame.depth_pose is not None:
            from mvseg_cli.geometry.reprojection import reproject_depth

            depth = reproject_depth(depth, Camera(target, frame.depth_pose), own)
        content = images.content_of(frame.color)
        original = None
        if self.keeps_originals:
            original = content if isinstance(content, bytes) else images.encode_jpeg(content)
        return View(frame.source, self._color(frame, content), depth, own, labels, original)

    def color(self, frame: Frame) -> np.ndarray:
        color = self._color(frame, images.content_of(frame.color))
        return np.asarray(images.to_rgb(images.picture_of(color, frame.color)))

    def depth(self, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        """Millimetres at the view's size, and their intrinsics, before any registration."""
        values, camera, target = self.raw_depth(frame), self.depth_camera(frame), self._target(frame)
        if self.scan.ray_depth:
            values = along_axis(values, camera)
        grows = self.size[0] > self.depth_size[0]
        if grows and self._is_plain_resize(camera, self.depth_size, target, self._depth_lens):
            values = enlarged(values, self.size)
        else:
            values = self._nearest(values, camera, target, self._depth_lens)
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

    @property
    def _depth_lens(self) -> Lens:
        return self.scan.distortion if self.scan.depth_distortion is None else self.scan.depth_distortion

    def _color_cameras(self, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        """Of the file and of the view. A lens bends around the true colour camera, where that is known."""
        known = self.scan.color_camera or Registration()
        return known.intrinsics(self.color_camera(frame)), known.intrinsics(self._target(frame))

    def _is_plain_resize(self, camera: np.ndarray, size: Size, target: np.ndarray, lens: Lens) -> bool:
        return not lens and np.allclose(resize_intrinsics(camera, size, self.size), target, atol=1e-3)

    def _nearest(self, pixels: np.ndarray, camera: np.ndarray, target: np.ndarray, lens: Lens) -> np.ndarray:
        """Ids are never blended, nor are the depths of two surfaces."""
        size = pixels.shape[1], pixels.shape[0]
        if self._is_plain_resize(camera, size, target, lens):
            return pixels if size == self.size else images.resize_nearest(pixels, self.size)
        rows, columns = (np.rint(axis).astype(np.int64) for axis in source_pixels(self.size, target, camera, lens))
        return np.pad(pixels, 1)[rows.clip(-1, size[1]) + 1, columns.clip(-1, size[0]) + 1]

    def _color(self, frame: Frame, content: bytes | np.ndarray) -> np.ndarray | bytes:
        image, (camera, target) = images.picture_of(content, frame.color), self._color_cameras(frame)
        _require_size(image.size, self.color_size, frame.color)
        plain = self._is_plain_resize(camera, self.color_size, target, self.scan.distortion)
        if plain and image.format in ("JPEG", "PNG") and self.color_size == self.size:
            return content
        resized = np.asarray(images.to_rgb(image).resize(self.size, Image.Resampling.BILINEAR))
        if plain:
            return resized
        from scipy.ndimage import map_coordinates

        camera = resize_intrinsics(camera, self.color_size, self.size)
        pixels = source_pixels(self.size, target, camera, self.scan.distortion)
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
