"""A video's frames, each of which can be read by itself."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mvseg_cli.sources.scans.scan import OPEN_SOURCES
from mvseg_cli.support import limits
from mvseg_cli.support.errors import reading
from mvseg_cli.support.extras import from_extra
from mvseg_cli.support.fingerprint import digest, fingerprint
from mvseg_cli.support.images import Indexed

_DECODER_BYTES = 1 << 23


@dataclass(frozen=True)
class VideoFrame(Indexed):
    path: Path
    # Its own time stamp, and that of the keyframe from which it is decoded.
    stamp: int
    keyframe: int

    def read(self) -> np.ndarray:
        key = self.path, self.path.stat().st_mtime_ns, threading.get_ident()
        with _reading(self.path):
            return OPEN_SOURCES.get(key, lambda: _Decoder(self.path), _DECODER_BYTES).read(self)

    def __str__(self) -> str:
        return str(self.path)


def video_frames(path: Path, expected: int) -> dict[int, VideoFrame]:
    """By number, without decoding. If there are not as many as `expected`, gaps in time show which were dropped."""
    packets, key_digest = [], ""
    with _reading(path), _open(path) as container:
        stream = container.streams.video[0]
        limits.require_at_most(stream.width * stream.height, limits.VIEW_SIDE**2, "pixels a frame", path, "Shrink it.")
        limits.require_at_most(stream.frames, limits.VIEWS, "frames", path, "Record less at a time.")
        for packet in (packet for packet in container.demux(stream) if packet.pts is not None):
            own = digest(bytes(packet))
            key_digest = own if packet.is_keyframe else key_digest
            packets.append(
                (packet.pts, packet.is_keyframe, packet.is_discard, fingerprint(key_digest, own, packet.pts))
            )
        if not packets or len(packets) < stream.frames:
            raise ValueError("it is cut short")
    packets.sort()
    stamps, numbers = np.array([packet[0] for packet in packets]), np.arange(len(packets))
    if 1 < len(packets) < expected:
        numbers = np.cumsum([0, *np.rint(np.diff(stamps) / max(1, np.median(np.diff(stamps)))).astype(int)])
    frames, keyframe = {}, packets[0][0]
    for number, (stamp, is_keyframe, is_hidden, own) in zip(numbers.tolist(), packets, strict=True):
        keyframe = stamp if is_keyframe else keyframe
        if not is_hidden:
            frames[number] = VideoFrame(own, path, stamp, keyframe)
    return frames


def _reading(path: Path) -> Any:
    return reading(path, "a video", also=(from_extra("phone", "av", path).FFmpegError,))


def _open(path: Path) -> Any:
    # With the format named, the file cannot be a playlist that points elsewhere.
    return from_extra("phone", "av", path).open(str(path), format="mp4")


class _Decoder:
    """It goes on from where it is, unless a keyframe is nearer."""

    def __init__(self, path: Path) -> None:
        self._container = _open(path)
        self._stream = self._container.streams.video[0]
        self._frames: Iterator[Any] = iter(())
        self._last: Any = None

    def read(self, wanted: VideoFrame) -> np.ndarray:
        if self._last is None or not wanted.keyframe <= self._last.pts <= wanted.stamp:
            self._container.seek(wanted.keyframe, stream=self._stream)
            self._frames, self._last = self._container.decode(self._stream), None
        while self._last is None or self._last.pts < wanted.stamp:
            self._last = next(self._frames, None)
            if self._last is None:
                raise ValueError("it is cut short")
        if self._last.pts != wanted.stamp:
            raise ValueError("a frame is damaged")
        return self._last.to_ndarray(format="rgb24")
