"""Writes frames of (colour, depth in mm, pose) as ROS bags, with the rosbags and mcap libraries."""

import struct

import numpy as np
from mcap.writer import Writer as McapWriter
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from mvseg_cli.support.images import encode, encode_png
from tests.sources.captures import MOUNT

START = 1_700_000_000
MAP_FROM_ODOM = np.array([[0.0, -1, 0, 3], [1, 0, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]])


class Recording:
    def __init__(self, ros1):
        self.ros1, self.store = ros1, get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
        self.store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))

    def make(self, kind, *values, **fields):
        package, name = kind.split("/")
        return self.store.types[f"{package}/msg/{name}"](*values, **fields)

    def header(self, seconds, frame):
        stamp = self.make("builtin_interfaces/Time", *divmod(round(seconds * 1e9) + START * 10**9, 10**9))
        return self.make("std_msgs/Header", *[0] * self.ros1, stamp, frame)

    def image(self, seconds, frame, pixels, encoding):
        rows = np.pad(np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1), ((0, 0), (0, 4)))
        fields = *pixels.shape[:2], encoding, int(pixels.dtype.byteorder == ">"), rows.shape[1], rows.ravel()
        return self.make("sensor_msgs/Image", self.header(seconds, frame), *fields)

    def compressed(self, seconds, frame, data, description):
        header = self.header(seconds, frame)
        return self.make("sensor_msgs/CompressedImage", header, description, np.frombuffer(data, np.uint8))

    def info(self, frame, intrinsics, size, lens=(0,) * 5):
        matrices = np.array(lens, float), intrinsics.ravel(), np.eye(3).ravel(), np.pad(intrinsics, (0, 1))[:3].ravel()
        region = self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        return self.make(
            "sensor_msgs/CameraInfo", self.header(0, frame), *size[::-1], "plumb_bob", *matrices, 0, 0, region
        )

    def parts(self, pose, kind):
        turn = self.make("geometry_msgs/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
        return self.make(f"geometry_msgs/{kind}", *pose[:3, 3]), turn

    def tf(self, seconds, parent, child, pose):
        transform = self.make("geometry_msgs/Transform", *self.parts(pose, "Vector3"))
        stamped = self.make("geometry_msgs/TransformStamped", self.header(seconds, parent), child, transform)
        return self.make("tf2_msgs/TFMessage", [stamped])

    def odometry(self, seconds, child, pose):
        pose = self.make("geometry_msgs/Pose", *self.parts(pose, "Point"))
        twist = self.make("geometry_msgs/Twist", *[self.make("geometry_msgs/Vector3", 0, 0, 0)] * 2)
        pose = self.make("geometry_msgs/PoseWithCovariance", pose, np.zeros(36))
        twist = self.make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36))
        return self.make("nav_msgs/Odometry", self.header(seconds, "odom"), child, pose, twist)

    def robot(self, frames, intrinsics, poses="tf", packing="raw", rate=10):
        """Each message with its topic and the second at which it is logged. Depth is aligned to colour."""
        yield "/tf_static", 0, self.tf(0, "base_link", "camera", MOUNT)
        for i, (color, depth, pose) in enumerate(frames):
            t, base = i / rate, pose @ np.linalg.inv(MOUNT)
            if i == 0:
                yield "/camera/color/camera_info", 0, self.info("camera", intrinsics, color.shape[1::-1])
            if poses == "tf":
                yield "/tf", t, self.tf(t, "/map", "odom", MAP_FROM_ODOM)
                yield "/tf", t, self.tf(t, "odom", "base_link", np.linalg.inv(MAP_FROM_ODOM) @ base)
            elif poses:
                yield poses, t, self.odometry(t, "base_link", base)
            for topic, message in self.images(t, color, depth, packing):
                yield f"/camera/{topic}", t + 0.4 / rate, message

    def images(self, t, color, depth, packing):
        if packing == "raw":
            yield "color/image_raw", self.image(t, "/camera", color[..., ::-1], "bgr8")
            yield "depth/image_raw", self.image(t + 0.004, "camera", depth.astype(">u2"), "16UC1")
            return
        jpeg = encode(Image.fromarray(color), "JPEG", quality=90)
        yield "color/image_raw/compressed", self.compressed(t, "camera", jpeg, "rgb8; jpeg compressed bgr8")
        if packing in ("jpeg", "metres"):
            own = (
                (depth, "16UC1") if packing == "jpeg" else (np.float32(np.where(depth, depth / 1000, np.nan)), "32FC1")
            )
            yield "depth/image", self.image(t, "camera", *own)
            return
        kind, scale, offset = "16UC1", 0, 0
        if packing == "inverse":
            kind, scale, offset = "32FC1", 30000, -1000
            depth = np.where(depth, np.rint(1000 * scale / np.maximum(depth, 500) + offset), 0).astype(np.uint16)
        data = struct.pack("<iff", 0, scale, offset) + encode_png(depth)
        yield "depth/image/compressedDepth", self.compressed(t, "camera", data, f"{kind}; compressedDepth png")

    def serialized(self, messages):
        serialize = self.store.serialize_ros1 if self.ros1 else self.store.serialize_cdr
        for topic, seconds, message in messages:
            kind = message.__msgtype__
            yield topic, kind, START * 10**9 + round(seconds * 1e9), bytes(serialize(message, kind))

    def save(self, path, messages, writer=None):
        writer, connections = writer or (rosbag1.Writer(path) if self.ros1 else rosbag2.Writer(path, version=8)), {}
        with writer:
            for topic, kind, time, data in self.serialized(messages):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=self.store)
                writer.write(connections[topic], time, data)
        return path

    def save_mcap(self, path, messages):
        with path.open("wb") as file:
            writer, channels = McapWriter(file), {}
            writer.start("ros1" if self.ros1 else "ros2")
            for topic, kind, time, data in self.serialized(messages):
                if topic not in channels:
                    name, encoding = (kind.replace("/msg", ""), "ros1") if self.ros1 else (kind, "cdr")
                    channels[topic] = writer.register_channel(topic, encoding, writer.register_schema(name, "", b""))
                writer.add_message(channels[topic], time, data, time)
            writer.finish()
        return path


def ros1_bag(folder, frames, intrinsics):
    bag, writer = Recording(True), rosbag1.Writer(folder.with_suffix(".bag"))
    writer.set_compression(writer.CompressionFormat.LZ4)
    return bag.save(folder.with_suffix(".bag"), bag.robot(frames, intrinsics), writer)


def ros2_sqlite(folder, frames, intrinsics):
    bag = Recording(False)
    return bag.save(folder, bag.robot(frames, intrinsics, "/odom", "png"))


def ros2_mcap(folder, frames, intrinsics):
    bag, writer = Recording(False), rosbag2.Writer(folder, version=9, storage_plugin=rosbag2.StoragePlugin.MCAP)
    return bag.save(folder, bag.robot(frames, intrinsics, packing="metres"), writer)


def bare_mcap(folder, frames, intrinsics):
    bag = Recording(False)
    return bag.save_mcap(folder.with_suffix(".mcap"), bag.robot(frames, intrinsics, packing="inverse"))


def ros1_mcap(folder, frames, intrinsics):
    bag = Recording(True)
    return bag.save_mcap(folder.with_suffix(".mcap"), bag.robot(frames, intrinsics, "/odom"))


BAGS = [ros1_bag, ros2_sqlite, ros2_mcap, bare_mcap, ros1_mcap]
