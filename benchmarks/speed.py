"""mvseg against its peers at 640x480: the same input, one core each, warm, with the outputs compared."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree
from skimage.segmentation import felzenszwalb as reference_felzenszwalb

from benchmarks import peers
from benchmarks.common import data, hardware, print_header, print_row, run_command, seconds_each
from mvseg_cli import Scene, Workspace, region_overlaps
from mvseg_cli.geometry import projection
from mvseg_cli.geometry.camera import pixel_map, pixel_maps
from mvseg_cli.geometry.felzenszwalb import felzenszwalb
from mvseg_cli.rendering.rasterizer import Rasterizer
from mvseg_cli.sources.meshes import gltf
from mvseg_cli.support.allocator import reuse_freed_memory

TOLERANCE = projection.Tolerance()
GENERATOR = np.random.default_rng(0)


def report(work: str, peer: str, ours: float, theirs: float, agreement: str) -> None:
    def show(seconds: float) -> str:
        return f"{seconds:,.1f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"

    print_row(work, peer, show(ours), show(theirs), f"{theirs / ours:,.1f}x", agreement)


def sample(rows: np.ndarray, count: int) -> list[int]:
    return GENERATOR.choice(rows, count, replace=False).tolist()


def time_frames(scene: Scene) -> float:
    mesh = gltf.load(data("rooms/kitchen.glb")).mesh
    rasterizer, cameras = Rasterizer(mesh), [scene.cameras[view] for view in sample(np.arange(len(scene)), 64)]
    caster = peers.EmbreeCaster(mesh.vertices, mesh.triangles, cameras[0].intrinsics, scene.size)
    ours, instances = seconds_each(
        lambda camera: rasterizer.render(camera, scene.size).labels["instance"].ravel()[::7].copy(), cameras
    )
    theirs, seen = seconds_each(
        lambda camera: caster.triangles_seen(camera.world_from_camera).ravel()[::7].copy(), cameras
    )
    same = np.mean(np.where(np.array(seen) >= 0, mesh.labels["instance"][np.array(seen)], 0) == instances)
    report("Frame with colour, depth and labels", "embreex, visibility only", ours, theirs, f"{same:.2%} of ids equal")
    return theirs


def time_iou(scene: Scene, command_seconds: float) -> None:
    table, cameras = scene.pairs(), scene.cameras
    depths = np.stack([scene.views.depth(view) for view in range(len(scene))])
    samples = projection.sample_pixels(depths)

    def score(exact: bool) -> np.ndarray:
        both = []
        for a, b in ((table.a, table.b), (table.b, table.a)):
            maps = pixel_maps(
                cameras.intrinsics[a], cameras.world_from_camera[a], cameras.intrinsics[b], cameras.world_from_camera[b]
            )
            shares, source = (
                (projection.exact_visible_shares, depths) if exact else (projection.visible_shares, samples)
            )
            both.append(shares(depths, source, a, b, maps, TOLERANCE))
        return projection.iou_of_shares(*both)

    def with_numpy(dtype: type, keep_points: bool = False) -> tuple[float, np.ndarray]:
        views = [peers.NumpyView(depths[view], cameras[view], dtype, keep_points) for view in range(len(scene))]
        seconds, iou = seconds_each(lambda row: peers.numpy_iou(views[table.a[row]], views[table.b[row]]), rows)
        return seconds, np.array(iou)

    rows = sorted(sample(np.arange(len(table.a)), 200))
    all_seconds, (iou,) = seconds_each(score, [False])
    ours, (theirs, reference) = all_seconds / len(iou), with_numpy(np.float32)
    report("Pair IoU, default", "float32 NumPy", ours, theirs, f"within {np.abs(iou[rows] - reference).max():.4f}")
    all_seconds, (exact_iou,) = seconds_each(score, [True])
    exact_seconds, exact_iou = all_seconds / len(iou), exact_iou[rows]
    report(
        "Pair IoU, `--exact`",
        "float32 NumPy",
        exact_seconds,
        theirs,
        f"within {np.abs(exact_iou - reference).max():.5f}",
    )
    kept = with_numpy(np.float32, keep_points=True)[0]
    for work, seconds in (("Pair IoU, default", ours), ("Pair IoU, `--exact`", exact_seconds)):
        report(work, "the same, points kept", seconds, kept, "as above")
    trees = [
        [KDTree(cameras[v].lift(depths[v])[depths[v] > 0]) for v in (table.a[row], table.b[row])] for row in rows[::16]
    ]
    theirs, tree_iou = seconds_each(lambda both: peers.kdtree_iou(*both), trees, 1)
    report(
        "Pair IoU, default",
        "SciPy KD-trees, prebuilt",
        ours,
        theirs,
        f"within {np.abs(iou[rows[::16]] - tree_iou).max():.2f}",
    )
    theirs, reference = with_numpy(np.float64)
    agreement = f"within {np.abs(table.iou[rows] - reference).max():.4f}"
    report(
        f"`pairs --all-frames --workers 1`, {len(iou):,} pairs",
        "float64 NumPy",
        command_seconds,
        theirs * len(iou),
        agreement,
    )


def time_regions(scene: Scene, show: bool) -> tuple[float, float]:
    """The peers' seconds for one view's regions, and for one pair's overlaps."""
    table, views = scene.pairs(), scene.views
    colors = [views.color(view) for view in sample(np.arange(len(scene)), 12)]
    ours, regions = seconds_each(lambda color: felzenszwalb(color, 85, 0.8, 2000), colors)
    segmenting, reference = seconds_each(lambda color: reference_felzenszwalb(color, 85, 0.8, 2000), colors, 2)
    if show:
        same = sum(
            len(np.unique(a.astype(np.int64) << 32 | b)) == a.max() == b.max() + 1
            for a, b in zip(regions, reference, strict=True)
        )
        report("Felzenszwalb", "scikit-image", ours, segmenting, f"{same} of {len(colors)} partitions equal")
    inputs = []
    for row in sample(np.flatnonzero(table.selected), 20):
        a, b = table.a[row], table.b[row]
        index = projection.project(
            views.depth(a), views.depth(b), pixel_map(scene.cameras[a], scene.cameras[b]), TOLERANCE
        )
        inputs.append((projection.warp(scene.layer("regions").require(a), index), scene.layer("regions").require(b)))
    ours, found = seconds_each(lambda both: region_overlaps(*both), inputs)
    tensors = [[torch.from_numpy(image.astype(np.int32)) for image in both] for both in inputs]
    overlapping, expected = seconds_each(lambda both: peers.torch_overlaps(*both), tensors)
    assert [len(own.iou) for own in found] == list(map(len, expected))
    error = max(
        abs(rows[a, b] - iou) for own, rows in zip(found, expected, strict=True) for a, b, iou in zip(*own, strict=True)
    )
    if show:
        report("Region overlap", "Figure 2 in torch", ours, overlapping, f"within {error:.0e}")
    return segmenting, overlapping


def time_chain(scene: Scene, ours: list[float], frame: float) -> None:
    """The peers' time is extrapolated from samples, and leaves out all loading, shading and storing."""
    table, rows = scene.pairs(), sample(np.arange(len(scene.pairs().a)), 40)
    pairs = [
        [peers.NumpyView(scene.views.depth(v), scene.cameras[v], np.float32) for v in (table.a[row], table.b[row])]
        for row in rows
    ]
    scoring, iou = seconds_each(lambda both: peers.numpy_iou(*both), pairs)
    precise = [
        [peers.NumpyView(scene.views.depth(v), scene.cameras[v], np.float64) for v in (table.a[r], table.b[r])]
        for r in rows
    ]
    theirs = seconds_each(lambda both: peers.numpy_iou(*both), precise)[0] * len(table.a)
    report(f"`pairs --workers 1` on the room, {len(table.a):,} pairs", "float64 NumPy", ours[1], theirs, "as below")
    projecting, _ = seconds_each(lambda both: both[1].projection_into(both[0]), pairs)
    segmenting, overlapping = time_regions(scene, show=False)
    theirs = (
        len(scene) * (frame + segmenting) + len(table.a) * scoring + table.selected.sum() * (projecting + overlapping)
    )
    work = f"Mesh to shards: {len(scene):,} views, {len(table.a):,} candidates, {table.selected.sum():,} pairs"
    report(work, "the peers chained", sum(ours), theirs, f"IoU within {np.abs(table.iou[rows] - iou).max():.4f}")


def machine_gain(scene: Scene) -> tuple[float, float]:
    """Seconds on one thread and on two for work that shares nothing, which bounds what a second core can give."""
    arguments = scene.views.depth(0), scene.views.depth(5), pixel_map(scene.cameras[0], scene.cameras[5]), TOLERANCE

    def spin(_: object) -> None:
        for _ in range(1500):
            projection.project(*arguments)

    one, two = (seconds_each(lambda n: list(ThreadPoolExecutor(n).map(spin, range(2))), [count])[0] for count in (1, 2))
    return one, two


def build(folder: Path, workers: int, *options: object) -> list[float]:
    shutil.rmtree(folder, ignore_errors=True)
    # The peer casts one ray a pixel.
    commands = ["render", "--scene", data("rooms/kitchen.glb"), "--no-smooth", *options], ["pairs"], ["precompute"]
    return [run_command(*words, "-w", folder, "--workers", workers)[0] for words in commands]


def main() -> None:
    start = time.perf_counter()
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as temporary:
        room, scan = Path(temporary, "room"), Path(temporary, "scan")
        build(room, 2, "--size", "64x48", "--grid", 2)  # compiles the kernels
        two, one = build(room, 2), build(room, 1)
        run_command("import", data("kitchen-scan"), "-w", scan)
        copies = [shutil.copytree(scan, f"{scan}-{number}") for number in range(2)]
        pairs_seconds = min(
            run_command("pairs", "--all-frames", "--workers", 1, "-w", own)[0] for own in (*copies, scan)
        )
        run_command("precompute", "-w", scan)
        (rendered,), (scanned,) = Workspace(room).scenes(), Workspace(scan).scenes()

        print(hardware(), "\n")
        print_header("Work", "Peer", "mvseg", "Peer's", "Gain", "Outputs")
        frame = time_frames(rendered)
        time_iou(scanned, pairs_seconds)
        time_regions(scanned, show=True)
        time_chain(rendered, one, frame)
        control = machine_gain(scanned)
    print()
    print_header("Command", "One core", "Two cores", "Gain")
    rows = [*zip(("render", "pairs", "precompute"), one, two, strict=True), ("all three", sum(one), sum(two))]
    for name, alone, both in [*rows, ("control: independent projections", *control)]:
        print_row(name, f"{alone:.1f} s", f"{both:.1f} s", f"{alone / both:.2f}x")
    print(f"\nThe benchmark took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
