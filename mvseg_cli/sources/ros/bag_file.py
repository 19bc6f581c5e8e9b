"""The messages in a ROS 1 bag, a ROS 2 bag or an MCAP file."""

import re
import threading
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from mvseg_cli.sources.scans.scan import OPEN_SOURCES
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.extras import from_extra
from mvseg_cli.support.files import files_in, find
from mvseg_cli.support.text import read_text

BAG_SUFFIXES = frozenset({".bag", ".mcap", ".db3"})
TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_CURE = "If its recording was cut short, mend it with `rosbag reindex`, `ros2 bag reindex` or `mcap recover`."


def is_bag(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() in BAG_SUFFIXES
    return bool(find(path, "metadata.yaml") and files_in(path, {".mcap", ".db3", ".zstd"}))


def open_bag(path: Path) -> "Bag":
    """Once in each process, as opening reads the whole index."""
    return OPEN_SOURCES.get((path, path.stat().st_mtime_ns), lambda: Bag(path))


def seconds_of(message: Any, log_time: int) -> float:
    """When it was measured. Some drivers leave that empty."""
    stamp = message.header.stamp
    return stamp.sec + stamp.nanosec / 1e9 or log_time / 1e9


def frame_name(name: str) -> str:
    return name.strip().lstrip("/")


class Bag:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Its readers share one file position.
        self.lock = threading.Lock()
        self._typesys = from_extra("ros", "rosbags.typesys", path)
        self._mcap: Any = None
        # By topic, the type of its messages, as in `sensor_msgs/msg/Image`.
        self.topics: dict[str, str] = {}
        if path.is_dir() and files_in(path, {".zstd"}) and not files_in(path, BAG_SUFFIXES):
            raise MvsegError(
                f"{path} was compressed file by file. Run `zstd -d` on its .zstd files, and import it again."
            )
        # Here, or its absence would be blamed on the file.
        from_extra("ros", "mcap", path)
        with self._reading():
            self._is_ros1 = self._open_mcap() if path.suffix.lower() == ".mcap" else self._open_rosbag()
        # The standard definitions serve, so those in the file, which the library would compile, are never read.
        stores = self._typesys.Stores
        self._types = self._typesys.get_typestore(stores.ROS1_NOETIC if self._is_ros1 else stores.ROS2_HUMBLE)
        for name in set(TF_TYPES) - self._types.types.keys():
            self._types.register(self._typesys.get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))

    def of_type(self, *types: str) -> list[str]:
        return sorted(topic for topic, own in self.topics.items() if own in types)

    def messages(
        self, topics: Collection[str], start: int | None = None, stop: int | None = None
    ) -> Iterator[tuple[str, int, Any]]:
        """Each one's topic, the nanosecond at which it was logged, and the message."""
        deserialize = self._types.deserialize_ros1 if self._is_ros1 else self._types.deserialize_cdr
        with self._reading():
            for topic, log_time, data in self._raw_messages(topics, start, stop) if topics else ():
                yield topic, log_time, deserialize(data, self.topics[topic])

    def _reading(self) -> AbstractContextManager[None]:
        # The libraries under it raise errors of every kind.
        return reading(self.path, "a ROS bag", _CURE, also=(Exception,))

    def _open_mcap(self) -> bool:
        """rosbags does not read the MCAP files of ROS 1."""
        self._mcap = from_extra("ros", "mcap.reader", self.path).SeekingReader(self.path.open("rb"))
        summary = self._mcap.get_summary()
        if summary is None:
            raise ValueError("it has no index")
        counts = summary.statistics.channel_message_counts if summary.statistics else {}
        channels = [own for own in summary.channels.values() if own.message_encoding in ("ros1", "cdr")]
        for channel in (own for own in channels if not counts or counts.get(own.id)):
            parts = summary.schemas[channel.schema_id].name.split("/")
            self.topics[channel.topic] = f"{parts[0]}/msg/{parts[-1]}"
        return any(channel.message_encoding == "ros1" for channel in channels)

    def _open_rosbag(self) -> bool:
        is_ros1, paths = self.path.suffix.lower() == ".bag" and self.path.is_file(), [self.path]
        # The library would unpack such a bag's files outside the workspace.
        metadata = find(self.path, "metadata.yaml")
        if metadata and re.search(r"compression_mode\W*file", read_text(metadata), re.IGNORECASE):
            paths = files_in(self.path, BAG_SUFFIXES)
        library = from_extra("ros", "rosbags.rosbag1" if is_ros1 else "rosbags.rosbag2", self.path)
        self._readers = [library.Reader(path) for path in paths]
        for reader in self._readers:
            reader.open()
            self.topics |= {own.topic: own.msgtype for own in reader.connections if own.msgcount}
        return is_ros1

    def _raw_messages(
        self, topics: Collection[str], start: int | None, stop: int | None
    ) -> Iterator[tuple[str, int, bytes]]:
        if self._mcap:
            # Without chunks, putting them in order would hold them all.
            in_order = bool(self._mcap.get_summary().chunk_indexes)
            found = self._mcap.iter_messages(
                list(topics), starting_at=start, ending_before=stop, log_time_order=in_order
            )
            for _, channel, message in found:
                yield channel.topic, message.log_time, message.data
            return
        for reader in self._readers:
            if connections := [own for own in reader.connections if own.topic in topics]:
                for connection, log_time, data in reader.messages(connections, start, stop):
                    yield connection.topic, log_time, data
