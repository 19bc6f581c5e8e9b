"""Time, memory and disk of whole commands on large inputs. Everything is generated; name cases to run only those."""

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.common import folder_bytes, hardware, print_header, print_row, run_command
from mvseg_cli import Workspace
from mvseg_cli.geometry.camera import level_pose
from mvseg_cli.settings.data import PairSettings
from mvseg_cli.stages.pairs import paired_views
from mvseg_cli.store.records import PAIRS, PairsRecord


def write_replica_rooms(folder: Path, rooms: int, cells: int) -> Path:
    """Empty 4 x 3 x 2.6 m rooms side by side, in Replica's layout, with `cells` squared quads on each surface."""
    v, u = np.indices((cells + 1, cells + 1)).reshape(2, -1) / cells
    sides = [(u, v, 0), (v, u, 1), (0, u, v), (1, v, u), (v, 0, u), (u, 1, v)]
    cube = np.concatenate([np.stack(np.broadcast_arrays(*side), 1) for side in sides]) * [4, 3, 2.6]
    corners = np.array([divmod(room, 10) for room in range(rooms)]) @ [[4.5, 0, 0], [0, 3.5, 0]] + [0.25, 0.25, 0]
    vertices = np.zeros(rooms * len(cube), [("position", "<f4", 3), ("color", "u1", 3)])
    vertices["position"] = (corners[:, None] + cube).reshape(-1, 3)
    vertices["color"] = 128 + 100 * np.sign(np.sin(vertices["position"] * [3, 4, 5] + 1))
    index = np.arange(len(vertices), dtype=np.uint32).reshape(-1, cells + 1, cells + 1)
    faces = np.zeros(6 * rooms * cells**2, [("count", "u1"), ("corners", "<u4", 4), ("object", "<u2")])
    faces["count"], faces["object"] = 4, np.arange(len(faces)) // cells**2 % 6 + 1
    faces["corners"] = np.stack(
        [index[:, :-1, :-1], index[:, :-1, 1:], index[:, 1:, 1:], index[:, 1:, :-1]], -1
    ).reshape(-1, 4)
    lines = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(vertices)}",
        *(f"property float {a}" for a in "xyz"),
    ]
    lines += [*(f"property uchar {color}" for color in ("red", "green", "blue")), f"element face {len(faces)}"]
    lines += ["property list uint8 uint32 vertex_indices", "property uint16 object_id", "end_header\n"]
    (folder / "habitat").mkdir(parents=True)
    (folder / "habitat/mesh_semantic.ply").write_bytes("\n".join(lines).encode() + vertices.tobytes() + faces.tobytes())
    classes = [{"id": 40, "name": "floor"}, {"id": 31, "name": "ceiling"}, {"id": 93, "name": "wall"}]
    (folder / "habitat/info_semantic.json").write_text(
        json.dumps({"classes": classes, "id_to_label": [-1, 40, 31, 93, 93, 93, 93]})
    )
    return folder


def to_shards(case: str, folder: Path, options: Sequence[object]) -> Workspace:
    costs = [
        run_command(*words, "-w", folder) for words in (["render", "--no-smooth", *options], ["pairs"], ["precompute"])
    ]
    (scene,) = Workspace(folder).scenes()
    counts = scene.current(PAIRS, PairsRecord)
    print_row(
        case,
        *(f"{count:,}" for count in (len(scene), counts.candidates, counts.selected)),
        *(f"{seconds:.0f} s" for seconds, _ in costs),
        f"{max(peak for _, peak in costs):.2f} GB",
        f"{folder_bytes(folder) / 1e9:.2f} GB",
        f"{folder_bytes(scene.folder / 'shards') / counts.selected / 1000:.1f} KB",
    )
    return Workspace(folder)


def dense_mesh(folder: Path) -> None:
    to_shards("2M quads, 640x480", folder / "w", ["--scene", write_replica_rooms(folder / "room", 1, 578)])


def full_size(folder: Path) -> None:
    workspace = to_shards("Built-in scene, 0.32 m grid, 640x480", folder, ["--scene", "demo", "--grid", 0.32])
    seconds, _ = run_command("report", "-w", folder)
    size = (workspace.root / "report.html").stat().st_size
    print(f"Its report takes {seconds:.0f} s and {size / 1e6:.1f} MB.", file=sys.stderr)


def many_views(folder: Path) -> None:
    for rooms in (7, 63):
        to_shards(
            f"{rooms} rooms, 64x48",
            folder / f"w{rooms}",
            ["--scene", write_replica_rooms(folder / str(rooms), rooms, 12), "--size", "64x48"],
        )


def video(folder: Path) -> None:
    """Slow loops of the living room at 30 Hz, and then only their keyframes."""
    seconds = np.arange(5000) / 30
    path = np.stack([3.3 + 0.9 * np.cos(seconds / 6), 1.5 + 0 * seconds, 2.4 + 0.9 * np.sin(seconds / 5)], 1)
    poses = np.array([level_pose(position, 12 * time) for position, time in zip(path, seconds, strict=True)])
    for case in ("30 Hz video", "Its keyframes alone"):
        np.savetxt(folder / "poses.txt", poses.reshape(-1, 16))
        workspace = to_shards(
            f"{case}, 320x240", folder / case, ["--scene", "demo", "--size", "320x240", "--poses", folder / "poses.txt"]
        )
        poses = poses[paired_views(workspace.scene("demo"), PairSettings())]


def main() -> None:
    cases = {case.__name__: case for case in (dense_mesh, full_size, many_views, video)}
    print(hardware(), "\n")
    print_header(
        "Input", "Views", "Candidates", "Pairs", "render", "pairs", "precompute", "Peak memory", "Disk", "A pair"
    )
    for name in sys.argv[1:] or cases:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](Path(folder))


if __name__ == "__main__":
    main()
