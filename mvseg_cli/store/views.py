"""A scene's views, and its layers of one label image per view."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.labels.spaces import ID_COUNT
from mvseg_cli.store import hdf5
from mvseg_cli.store.series import Series
from mvseg_cli.support import images

MIN_DEPTH_SHARE = 0.1
THUMBNAIL_SHAPE = (6, 8, 3)
_THUMBNAIL_SIZE = THUMBNAIL_SHAPE[1], THUMBNAIL_SHAPE[0]


@dataclass(frozen=True)
class View:
    """One view on its way into the store. Colour is RGB uint8, or an image file to keep as it is."""

    source: str
    color: np.ndarray | bytes
    depth: np.ndarray | None = None
    camera: Camera | None = None
    labels: Mapping[str, np.ndarray] = field(default_factory=dict)
    # The larger image file that the colour was made from, to label on.
    original: bytes | None = None


@dataclass(frozen=True)
class Cameras:
    """The cameras of all a scene's views. A view without a usable pose has NaN."""

    intrinsics: np.ndarray
    world_from_camera: np.ndarray
    depth_share: np.ndarray

    def __getitem__(self, view: int) -> Camera:
        return Camera(self.intrinsics[view], self.world_from_camera[view])

    @property
    def positions(self) -> np.ndarray:
        return self.world_from_camera[:, :3, 3]

    @property
    def has_pose(self) -> np.ndarray:
        return np.isfinite(self.positions[:, 0])

    @property
    def usable(self) -> np.ndarray:
        return self.has_pose & (self.depth_share >= MIN_DEPTH_SHARE)


class Layer(Series):
    def has(self, view: int) -> bool:
        reader, row = self.locate(view)
        return bool(reader.array("present", row))

    def image(self, view: int) -> np.ndarray | None:
        """The view's ids as uint16, or None if the layer leaves it out."""
        if not self.has(view):
            return None
        reader, row = self.locate(view)
        stored = reader.image("ids", row)
        if isinstance(stored, bytes):
            return np.asarray(images.decode(stored, reader.path)).astype(np.uint16)
        return stored

    def require(self, view: int) -> np.ndarray:
        ids = self.image(view)
        if ids is None:
            raise KeyError(f"{self.folder} has no image for view {view}")
        return ids

    def version(self, view: int) -> Hashable:
        """Changes with the view's image."""
        return self, view

    def present(self) -> np.ndarray:
        return np.concatenate([self.reader(file).array("present") for file in self.files()])

    def counts(self) -> np.ndarray:
        """Rows of (view, id, pixels)."""
        return np.concatenate([self.reader(file).array("counts") for file in self.files()])

    def pixels_by_id(self, views: np.ndarray | None = None) -> np.ndarray:
        counts = self.counts()
        if views is not None:
            counts = counts[np.isin(counts[:, 0], views)]
        return np.bincount(counts[:, 1], counts[:, 2], ID_COUNT)

    def write(self, file: int, images_in_order: Iterable[np.ndarray | None]) -> None:
        writer = _LayerWriter(self, file)
        for ids in images_in_order:
            writer.add(ids)
        writer.save()


class PropagatedLayer(Layer):
    def confidence(self, view: int) -> np.ndarray:
        """From 0 to 255. Format 1 stored none, and kept only labels that it was sure of."""
        reader, row = self.locate(view)
        if reader.has("confidence"):
            return np.asarray(reader.image("confidence", row))
        return np.where(self.require(view) > 0, 255, 0).astype(np.uint8)

    def write_with_confidence(self, file: int, images_in_order: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        writer, stack = _LayerWriter(self, file), []
        for ids, confidence in images_in_order:
            writer.add(ids)
            stack.append(hdf5.compress(confidence))
        writer.save(confidence=stack)


class _LayerWriter:
    def __init__(self, layer: Layer, file: int) -> None:
        self._layer, self._file = layer, file
        self._stack: list[hdf5.Stored] = []
        self._counts = [np.empty((0, 3), np.int64)]

    def add(self, ids: np.ndarray | None) -> None:
        if ids is not None:
            flat = ids.ravel()
            # Counting runs is many times quicker than counting pixels.
            ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
            pixels = np.bincount(flat[ends], np.diff(ends, prepend=-1)).astype(np.int64)
            found = np.flatnonzero(pixels)
            view = self._layer.rows(self._file)[len(self._stack)]
            self._counts.append(np.stack([np.full_like(found, view), found, pixels[found]], 1))
        self._stack.append(None if ids is None else hdf5.compress(ids.astype(np.uint16, copy=False)))

    def save(self, **beside: Sequence[hdf5.Stored]) -> None:
        arrays = {
            "present": np.array([item is not None for item in self._stack]),
            "counts": np.concatenate(self._counts),
        }
        hdf5.write(self._layer.path(self._file), self._layer.fingerprint, arrays, {"ids": self._stack, **beside})


class Views(Series):
    def color(self, view: int) -> np.ndarray:
        reader, row = self.locate(view)
        stored = reader.image("color", row)
        if isinstance(stored, bytes):
            return np.array(images.to_rgb(images.decode(stored, reader.path)))
        return stored

    def depth(self, view: int) -> np.ndarray:
        reader, row = self.locate(view)
        return np.asarray(reader.image("depth", row))

    def picture_file(self, view: int) -> bytes | None:
        """The source's JPEG or PNG file, where it was kept as it came."""
        reader, row = self.locate(view)
        stored = reader.image("color", row)
        return stored if isinstance(stored, bytes) else None

    def original(self, view: int) -> bytes | None:
        reader, row = self.locate(view)
        stored = reader.image("original", row) if reader.has("original") else None
        return stored if isinstance(stored, bytes) else None

    def sources(self) -> list[str]:
        return [name for file in self.files() for name in self.reader(file).texts("source")]

    def thumbnails(self) -> np.ndarray:
        """They tell a picture at any size. Format 1 stored none."""
        parts = []
        for file in self.files():
            reader = self.reader(file)
            if reader.has("thumbnail"):
                parts.append(reader.array("thumbnail"))
            else:
                pictures = (reader.image("color", row) for row in range(len(self.rows(file))))
                parts.append(np.array([images.thumbnail(picture, _THUMBNAIL_SIZE) for picture in pictures]))
        return np.concatenate(parts)

    def cameras(self) -> Cameras:
        names = ("intrinsics", "world_from_camera", "depth_share")
        return Cameras(*(np.concatenate([self.reader(file).array(name) for file in self.files()]) for name in names))

    def write(self, file: int, views: Iterable[View], layers: Mapping[str, Layer]) -> None:
        """Write one file of views, and the same file of each layer. Only one view is held uncompressed."""
        writers = {name: _LayerWriter(layer, file) for name, layer in layers.items()}
        stacks: dict[str, list[hdf5.Stored]] = {"color": []}
        sources, thumbnails, cameras, shares = [], [], [], []
        for view in views:
            sources.append(view.source)
            thumbnails.append(images.thumbnail(view.color, _THUMBNAIL_SIZE))
            stacks["color"].append(view.color if isinstance(view.color, bytes) else hdf5.compress(view.color))
            if view.original:
                stacks.setdefault("original", []).append(view.original)
            if view.depth is not None and view.camera is not None:
                stacks.setdefault("depth", []).append(hdf5.compress(view.depth))
                cameras.append(view.camera)
                shares.append(np.count_nonzero(view.depth) / view.depth.size)
            for name, writer in writers.items():
                writer.add(view.labels.get(name))
        arrays: dict[str, np.ndarray | list[str]] = {"source": sources, "thumbnail": np.array(thumbnails)}
        if cameras:
            arrays["intrinsics"] = np.array([camera.intrinsics for camera in cameras], np.float64)
            arrays["world_from_camera"] = np.array([camera.world_from_camera for camera in cameras], np.float64)
            arrays["depth_share"] = np.array(shares)
        for writer in writers.values():
            writer.save()
        hdf5.write(self.path(file), self.fingerprint, arrays, stacks)
