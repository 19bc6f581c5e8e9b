"""Scenes, files and plain reference implementations for the tests."""

import json
import re
import shlex
import shutil
import signal
import struct
import subprocess
import sys

import click
import numpy as np
import trimesh
from click.testing import CliRunner
from PIL import Image

from benchmarks.common import hdf5_digest
from mvseg_cli import Workspace
from mvseg_cli.cli import mvseg
from mvseg_cli.geometry.places import find_places
from mvseg_cli.rendering.mesh import Material, Part, join_parts
from mvseg_cli.stages.surface import fuse
from mvseg_cli.stages.verify import verify

TINY = {"encoder": "test_resnet", "channels": 16, "batch_size": 4, "cpus": 1, "init": "random"}
TINY_FLAGS = ["--encoder", "test_resnet", "--channels", "16", "--batch-size", "4", "--init", "random"]
COMMAND = [sys.executable, "-m", "mvseg_cli"]

# Name, least corner, greatest corner, material, colour.
ROOM = [
    ("floor_001", (-2.4, -0.1, -1.9), (2.4, 0, 1.9), "Wood", (0.6, 0.4, 0.2)),
    ("ceiling_001", (-2.4, 2.6, -1.9), (2.4, 2.7, 1.9), "Plaster", (1, 1, 1)),
    ("wall_001", (-2.5, 0, -1.9), (-2.4, 2.6, 1.9), "Paint", (0.9, 0.8, 0.6)),
    ("wall_002", (2.4, 0, -1.9), (2.5, 2.6, 1.9), "Paint", (0.9, 0.8, 0.6)),
    ("wall_003", (-2.4, 0, -2.0), (2.4, 2.6, -1.9), "Paint", (0.9, 0.8, 0.6)),
    ("wall_004", (-2.4, 0, 1.9), (2.4, 2.6, 2.0), "Tile", (0.5, 0.8, 0.9)),
    ("bed_001", (-2.4, 0, -1.9), (-0.7, 0.55, 0.2), "Cotton", (0.2, 0.3, 0.8)),
    ("table_001", (0.7, 0.7, 0.6), (1.7, 0.75, 1.4), "Steel", (0.2, 0.7, 0.3)),
    ("wardrobe_001", (1.3, 0, -1.9), (2.4, 2.1, -1.3), "Oak", (0.8, 0.2, 0.2)),
    ("gizmo_001", (-1.0, 1.0, 1.7), (0.2, 1.9, 1.9), "Unobtainium", (0.9, 0.1, 0.9)),
]


def box(low, high):
    return trimesh.creation.box(bounds=[low, high])


def mesh_of(bounds):
    """A Mesh of solid, one-sided boxes, numbered from 1 as instances."""
    boxes = [box(low, high) for low, high in bounds]
    parts = [Part(b.vertices, b.faces, 0, labels={"instance": i}) for i, b in enumerate(boxes, 1)]
    return join_parts(parts, [Material(double_sided=False)])


def write_room(path, matrix=None):
    lines, count = [f"mtllib {path.stem}.mtl"], 0
    for name, low, high, material, _ in ROOM:
        piece = box(low, high)
        vertices = piece.vertices if matrix is None else piece.vertices @ np.transpose(matrix)
        lines += [f"o {name}", f"usemtl {material}", *("v {} {} {}".format(*v) for v in vertices)]
        lines += ["f {} {} {}".format(*(face + count + 1)) for face in piece.faces]
        count += len(vertices)
    path.write_text("\n".join(lines))
    path.with_suffix(".mtl").write_text("".join(f"newmtl {m}\nKd {r} {g} {b}\n" for *_, m, (r, g, b) in ROOM))
    return path


class Glb:
    """Writes a glTF file field by field."""

    def __init__(self):
        self.json = {"asset": {"version": "2.0"}, "bufferViews": [], "accessors": []}
        self.binary = b""

    def view(self, data):
        self.json["bufferViews"].append({"buffer": 0, "byteOffset": len(self.binary), "byteLength": len(data)})
        self.binary += data + bytes(-len(data) % 4)
        return len(self.json["bufferViews"]) - 1

    def accessor(self, values, dtype=np.float32):
        values = np.array(values, dtype).reshape(len(values), -1)
        kind = {np.float32: 5126, np.uint16: 5123}[dtype]
        shape = ["SCALAR", "VEC2", "VEC3", "VEC4"][values.shape[1] - 1]
        self.json["accessors"].append(
            {"bufferView": self.view(values.tobytes()), "componentType": kind, "count": len(values), "type": shape}
        )
        return len(self.json["accessors"]) - 1

    def quad(self, uv_scale=1, **primitive):
        """A 2 m square at z = 0 that faces +Z."""
        attributes = {
            "POSITION": self.accessor([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]),
            "TEXCOORD_0": self.accessor(np.array([[0, 1], [1, 1], [1, 0], [0, 0]]) * uv_scale),
        }
        primitive = {"attributes": attributes, "indices": self.accessor([0, 1, 2, 0, 2, 3], np.uint16), **primitive}
        self.json.setdefault("meshes", []).append({"primitives": [primitive]})
        return primitive

    def save(self, path, **fields):
        text = json.dumps(self.json | {"buffers": [{"byteLength": len(self.binary)}]} | fields).encode()
        text += b" " * (-len(text) % 4)
        body = (
            struct.pack("<I4s", len(text), b"JSON")
            + text
            + struct.pack("<I4s", len(self.binary), b"BIN\0")
            + self.binary
        )
        path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body)
        return path


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def read_image(path):
    with Image.open(path) as image:
        return np.array(image)


def cli(*words, fails=False):
    """Run a command in this process. Any exception but a clean exit fails the test."""
    result = CliRunner().invoke(mvseg, list(map(str, words)), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    for advice in commands_in(result.output):
        parse(advice)
    return result


def commands_in(text):
    """The commands that a message advises."""
    return ["".join(found) for found in re.findall(r"`(mvseg [^`]+)`|(?:Next|repair|Run): (mvseg .*)", text)]


def parse(line):
    """The settings that a command line gives. It raises if mvseg would refuse the line."""
    command, words = mvseg, shlex.split(line, comments=True)[1:] if isinstance(line, str) else list(line)
    while isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    return command.settings_from(command.make_context("mvseg", words))


def repair(workspace):
    """Follow verify's advice, in its order. One round must be enough."""
    problems = verify(workspace)
    for problem in problems:
        cli(*shlex.split(problem.repair)[1:])
    assert not verify(workspace)
    return problems


def places_of(scene, count):
    return find_places(fuse(Workspace(), scene, scene.split("train")), count)


def layer_images(scene, name):
    return [None if ids is None else ids.tolist() for ids in map(scene.layer(name).image, range(len(scene)))]


def writable_copy(folder, target):
    shutil.copytree(folder, target, copy_function=shutil.copyfile)
    for path in (target, *target.rglob("*/")):
        path.chmod(0o755)
    return target


def start(*words, **options):
    # Tests that a shell runs in the background would otherwise hand on that Ctrl-C is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(
        [*COMMAND, *map(str, words)], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, **options
    )


def data_files(folder):
    """A digest of each HDF5 file's data, by its relative path."""
    return {str(path.relative_to(folder)): hdf5_digest(path) for path in folder.rglob("*.h5")}


def modification_times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.h5")}


def flip_bit(path, share=0.5):
    data = bytearray(path.read_bytes())
    data[int(len(data) * share)] ^= 4
    path.write_bytes(data)


def plain_projection(depth_a, camera_a, depth_b, camera_b, metres=0.02):
    """The definition, step by step in float64. Exact halves round up."""
    height, width = depth_a.shape
    rows, columns = np.indices(depth_b.shape).reshape(2, -1)
    z = depth_b.ravel() / 1000
    in_b = np.linalg.inv(camera_b.intrinsics) @ np.stack([columns * z, rows * z, z])
    a_from_b = np.linalg.inv(camera_a.world_from_camera) @ camera_b.world_from_camera
    x, y, z_a = camera_a.intrinsics @ (a_from_b[:3, :3] @ in_b + a_from_b[:3, 3:])
    with np.errstate(all="ignore"):
        u, v = np.floor(x / z_a + 0.5 + 1e-8), np.floor(y / z_a + 0.5 + 1e-8)
        inside = (z > 0) & (z_a > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
        index = np.where(inside, v * width + u, 0).astype(int)
    found = depth_a.ravel()[index] / 1000
    return np.where(inside & (found > 0) & (abs(z_a - found) <= metres + 0.02 * found), index, -1).reshape(
        depth_b.shape
    )


def plain_iou(scene, a, b):
    views = [(scene.views.depth(view), scene.cameras[view]) for view in (a, b)]
    x, y = ((plain_projection(*one, *other) >= 0).sum() / (other[0] > 0).sum() for one, other in (views, views[::-1]))
    return x * y / (x + y - x * y) if x and y else 0.0


def brute_force_overlaps(warped, regions):
    found = {}
    for a in np.unique(warped[warped > 0]):
        in_a = warped == a
        for b in np.unique(regions[in_a]):
            found[int(a), int(b)] = (in_a & (regions == b)).sum() / (in_a | (regions == b)).sum()
    return found


def write_photos(folder, count, ids=(0, 1), names=("background", "chair")):
    """Each is a red box, the second class, on its own greenish ground."""
    generator = np.random.default_rng(0)
    for index in range(count):
        photo = generator.integers([0, 80, 0], [90, 255, 255], (3, 4, 3)).astype(np.uint8).repeat(16, 0).repeat(16, 1)
        mask, (top, left) = np.full((48, 64), ids[0], np.uint8), generator.integers(0, 24, 2)
        photo[top : top + 24, left : left + 30], mask[top : top + 24, left : left + 30] = (230, 20, 20), ids[1]
        save_image(folder / f"images/{index:03d}.png", photo)
        save_image(folder / f"masks/{index:03d}.png", mask)
    (folder / "classes.csv").write_text(f"id,name\n{ids[0]},{names[0]}\n{ids[1]},{names[1]}\n")
    return folder
