"""A bag's image topics: what they hold, and reading one image out of many."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from isal import isal_zlib

from mvseg_cli.sources.ros.bag_file import open_bag, seconds_of
from mvseg_cli.sources.scans.scan import OPEN_SOURCES
from mvseg_cli.support import images, limits
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
# By encoding: the type of a value, the channels in a pixel, and which of them to keep.
_ENCODINGS: dict[str, tuple[str, int, int | list[int]]] = {
    "rgb8": ("u1", 3, [0, 1, 2]),
    "rgba8": ("u1", 4, [0, 1, 2]),
    "bgr8": ("u1", 3, [2, 1, 0]),
    "bgra8": ("u1", 4, [2, 1, 0]),
    "8uc3": ("u1", 3, [2, 1, 0]),
    "mono8": ("u1", 1, [0, 0, 0]),
    "8uc1": ("u1", 1, [0, 0, 0]),
    "mono16": ("u2", 1, 0),
    "16uc1": ("u2", 1, 0),
    "32fc1": ("f4", 1, 0),
}
_PNG = b"\x89PNG"
# Seeking in a bag is slow, so this much of a topic is read at a time.
_WINDOW_BYTES = 1 << 23

Kind = Literal["colour", "grey", "depth"]


def kind_of(message: Any) -> Kind:
    encoding = (message.encoding if hasattr(message, "encoding") else message.format).lower()
    head = message.data[:26].tobytes()
    is_16_bit_png = not hasattr(message, "encoding") and head.startswith(_PNG) and head[24:] == b"\x10\x00"
    if is_16_bit_png or encoding.startswith(("mono16", "16uc1", "32fc1")) or "compresseddepth" in encoding:
        return "depth"
    return "grey" if encoding.startswith(("mono8", "8uc1")) else "colour"


@dataclass(frozen=True)
class BagImage(images.Indexed):
    path: Path
    topic: str
    seconds: float
    # The log times from which, and up to which, it is read together with its neighbours.
    window: tuple[int, int]

    def read(self) -> bytes | np.ndarray:
        bag = open_bag(self.path)

        def load() -> dict[str, Any]:
            with bag.lock:
                return {_digest(message): message for _, _, message in bag.messages([self.topic], *self.window)}

        return _content(OPEN_SOURCES.get((bag, self.topic, self.window), load, _WINDOW_BYTES)[self.digest], self)

    def __str__(self) -> str:
        return f"{self.path} ({self.topic} at {self.seconds:.3f} s)"


class ImageIndex:
    """Where a topic's images are. It keeps none of their pixels."""

    def __init__(self, path: Path, topic: str) -> None:
        self._path, self._topic = path, topic
        self._entries: list[tuple[int, float, str, int]] = []

    def add(self, log_time: int, message: Any) -> None:
        self._entries.append((log_time, seconds_of(message, log_time), _digest(message), len(message.data)))
        limits.require_at_most(len(self._entries), limits.VIEWS, "or more images", self._path, "Split the bag.")

    def images(self) -> list[BagImage]:
        """In the order in which they were taken."""
        entries, found = sorted(self._entries), []
        count = max(1, _WINDOW_BYTES // max(1, *(size for *_, size in entries)))
        for start in range(0, len(entries), count):
            own = entries[start : start + count]
            window = own[0][0], own[-1][0] + 1
            found += [BagImage(digest, self._path, self._topic, seconds, window) for _, seconds, digest, _ in own]
        return sorted(found, key=lambda image: image.seconds)


def _digest(message: Any) -> str:
    stamp = message.header.stamp
    return fingerprint(stamp.sec, stamp.nanosec, len(message.data), isal_zlib.crc32(message.data))


def _content(message: Any, name: object) -> bytes | np.ndarray:
    if not hasattr(message, "encoding"):
        return _compressed(message.data.tobytes(), message.format.lower(), name)
    if message.encoding.lower() not in _ENCODINGS:
        raise MvsegError(f"{name} is encoded as {message.encoding!r}, which mvseg cannot read. Record rgb8 or bgr8.")
    kind, channels, kept = _ENCODINGS[message.encoding.lower()]
    dtype = np.dtype((">" if message.is_bigendian else "<") + kind)
    # Rows may be padded.
    rows = message.data.reshape(message.height, -1)[:, : message.width * channels * dtype.itemsize]
    return np.ascontiguousarray(rows.view(dtype).reshape(message.height, message.width, channels)[..., kept], kind)


def _compressed(data: bytes, description: str, name: object) -> bytes | np.ndarray:
    if "compresseddepth" not in description or data.startswith(_PNG):
        return data
    if not data.startswith(_PNG, 12):
        raise MvsegError(
            f"{name} is compressed as {description!r}, which mvseg cannot read. Record depth raw or as PNG."
        )
    if not description.startswith("32fc1"):
        return data[12:]
    # Metres are stored as quantised inverse depth, by two numbers in the header.
    _, scale, offset = struct.unpack_from("<iff", data)
    inverse = np.asarray(images.decode(data[12:], name), np.float32)
    return np.divide(scale, inverse - offset, out=np.zeros_like(inverse), where=(inverse > 0) & (inverse != offset))
