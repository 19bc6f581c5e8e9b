"""What pre-training, propagation and the choice of views are each worth, with 5% of the views labelled.

In each column, every arm but the short one sees the same number of images.
The same command continues an interrupted study.
"""

import argparse
import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

import mvseg_cli
from benchmarks.common import data, print_header, print_row
from mvseg_cli.geometry.voting import depth_edges
from mvseg_cli.stages.export import export
from mvseg_cli.support.allocator import reuse_freed_memory
from mvseg_cli.support.files import write_atomically
from mvseg_cli.support.workers import available_cores

TUNED, UNTUNED = "1BedroomApartmentWithRoundWall", "2BedroomApartmentWithBowWindow"


@dataclass(frozen=True)
class Size:
    image: str
    # Images a step, and the steps of a whole arm in the short and the long runs.
    batch: int
    short: int
    long: int
    common: dict[str, Any]
    pretrain: dict[str, Any]
    # Fine-tuning's rate from each start. After L_place it is the default, and after other losses ImageNet's.
    rates: dict[str, float]


SIZES = {
    "cpu": Size(
        "80x64",
        8,
        400,
        3600,
        {"cpus": 1, "encoder": "resnet18", "channels": 128, "precision": "bf16"},
        {"lr": 0.015, "encoder_lr_share": 0.15, "projector": 128},
        {"imagenet": 0.02, "random": 0.006},
    ),
    "gpu": Size("640x480", 16, 8000, 24000, {"gpus": 1}, {}, {}),
}
PRETRAINING_SHARE = 0.7
LOSSES = ("pixel_weight", "region_weight", "pool_weight", "place_weight")
PLAIN = {"propagate": False}
# Each arm's pre-training losses, if it has any, and its fine-tuning settings.
ARMS: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "ImageNet, equal compute": ((), PLAIN),
    "Pre-training, all four losses": (LOSSES, PLAIN),
    "Pre-training and propagation": (LOSSES, {}),
    "Propagation (the default)": ((), {}),
    "All labels": ((), {"label_fraction": 1.0}),
    "Pre-training, the paper's three": (LOSSES[:3], PLAIN),
    "Propagation, random views": ((), {"choose": "random"}),
    "Propagation, 1% labelled": ((), {"label_fraction": 0.01}),
    "Pre-training, L_pix": (LOSSES[:1], PLAIN),
    "Pre-training, L_reg": (LOSSES[1:2], PLAIN),
    "Pre-training, L_pool": (LOSSES[2:3], PLAIN),
    "ImageNet, fine-tuning only": ((), PLAIN | {"short": True}),
    "Random start": ((), PLAIN | {"init": "random"}),
    "Propagation, noisy depth and poses": ((), {"noisy": True}),
}
# The long runs have so many of the first arms, by seed.
LONG_ARMS = (6, 2, 2)
UNTUNED_ONLY = [arm for arm in ARMS if arm.endswith(("random views", "1% labelled"))]


@dataclass(frozen=True)
class Column:
    title: str
    scene: str
    seeds: int
    is_long: bool = False

    def folder(self, study: Path, seed: int) -> Path:
        return study / f"{self.scene}-{'long' if self.is_long else 'short'}-{seed}"

    def arms(self, seed: int) -> list[str]:
        if self.is_long:
            return list(ARMS)[: LONG_ARMS[seed]]
        left_out = [] if self.scene == UNTUNED else UNTUNED_ONLY
        return [a for a in ARMS if a not in left_out and ("noisy" not in a or (self.scene, seed) == (UNTUNED, 0))]


COLUMNS = (
    Column("Untuned home, long", UNTUNED, 3, is_long=True),
    Column("Untuned home, short", UNTUNED, 3),
    Column("Tuning home, short", TUNED, 1),
    Column("Built-in scene, short", "demo", 1),
)


def add_noise(clean: mvseg_cli.Workspace, noisy: mvseg_cli.Workspace, seed: int) -> None:
    """Depth noise that grows with the square of the range, holes at edges, and 1 cm and 0.3 degrees per axis."""
    generator = np.random.default_rng(seed)
    shutil.rmtree(noisy.root, ignore_errors=True)
    folder = export(clean, noisy.root / "scan")[0].folder
    shutil.rmtree(folder / "propagated", ignore_errors=True)
    for path in sorted(folder.glob("depth/*.png")):
        depth = np.array(Image.open(path))
        sigma = 1.2 + 1.9 * (depth / 1000 - 0.4) ** 2
        kept = (depth > 0) & ~(depth_edges(depth) & (generator.random(depth.shape) < 0.5))
        Image.fromarray(np.round(generator.normal(depth, sigma) * kept).astype(np.uint16)).save(path)
        pose = np.loadtxt(folder / f"pose/{path.stem}.txt")
        pose[:3, :3] = pose[:3, :3] @ Rotation.from_rotvec(generator.normal(0, 0.3, 3), degrees=True).as_matrix()
        pose[:3, 3] += generator.normal(0, 0.01, 3)
        np.savetxt(folder / f"pose/{path.stem}.txt", pose)
    mvseg_cli.import_data(noisy, folder)


def run_arm(workspace: mvseg_cli.Workspace, size: Size, steps: int, arm: str, seed: int) -> dict[str, float]:
    losses, options = ARMS[arm]
    options = {"init": "imagenet", "label_fraction": 0.05, "classes": "own", "batch_size": size.batch} | options
    common = size.common | {"seed": seed}
    pretraining = round(PRETRAINING_SHARE * steps) * bool(losses or options.pop("short", False))
    if options.pop("noisy", False):
        clean, workspace = workspace, mvseg_cli.Workspace(f"{workspace.root}-noisy")
        if not workspace.all_runs():
            add_noise(clean, workspace, seed)
    if losses:
        off = {name: 0 for name in LOSSES if name not in losses}
        options["init"] = mvseg_cli.pretrain(
            workspace, steps=pretraining, batch_size=size.batch // 2, **common | size.pretrain | off
        ).name
    rate = None if "place_weight" in losses else size.rates.get("imagenet" if losses else options["init"])
    run = mvseg_cli.finetune(workspace, "semantic", steps=steps - pretraining, lr=rate, **common | options)
    result = {"miou": mvseg_cli.evaluate(workspace, run.name)["miou"]}
    if options.get("propagate", True) and options["label_fraction"] < 1:
        choice = {name: run.config.settings[name] for name in ("label_fraction", "choose", "seed")}
        record = mvseg_cli.propagate(workspace, **choice)[0].contents["propagated"]
        result |= {"coverage": record.coverage, "accuracy": record.accuracy}
    return result


def run_column(folder: Path, size: Size, column: Column, seed: int, threads: int) -> None:
    reuse_freed_memory()
    torch.set_num_threads(threads)
    workspace = mvseg_cli.Workspace(column.folder(folder, seed))
    source = column.scene if column.scene == "demo" else data(f"homes/{column.scene}.glb")
    mvseg_cli.render(workspace, source, size=size.image)
    results = read_results(workspace.root)
    for arm in column.arms(seed):
        if arm not in results:
            results[arm] = run_arm(workspace, size, size.long if column.is_long else size.short, arm, seed)
            write_atomically(workspace.root / "results.json", json.dumps(results, indent=1).encode())


def read_results(workspace: Path) -> dict[str, dict[str, float]]:
    path = workspace / "results.json"
    return json.loads(path.read_text()) if path.exists() else {}


def summarize(folder: Path) -> None:
    import matplotlib.pyplot as plt

    def values(column: Column, arm: str, key: str = "miou") -> np.ndarray:
        seeds = [read_results(column.folder(folder, seed)) for seed in range(column.seeds)]
        return 100 * np.array([seed[arm][key] for seed in seeds if key in seed.get(arm, {})])

    def cell(own: np.ndarray, digits: int = 1) -> str:
        spread = f" ± {own.std(ddof=1):.{digits}f}" if len(own) > 1 and own.std() > 1e-9 else ""
        return f"{own.mean():.{digits}f}{spread}" if len(own) else ""

    untuned = COLUMNS[1]
    arms = sorted((arm for arm in ARMS if len(values(untuned, arm))), key=lambda arm: values(untuned, arm).mean())
    print_header("Arm", *(column.title for column in COLUMNS))
    for arm in arms:
        print_row(arm, *(cell(values(column, arm)) for column in COLUMNS))
    print()
    print_header("Propagated labels on the untuned home", "Coverage, %", "Right, %")
    for arm in (arm for arm in ARMS if arm.startswith("Propagation")):
        print_row(arm, cell(values(untuned, arm, "coverage")), cell(values(untuned, arm, "accuracy"), 2))

    figure, panels = plt.subplots(1, len(COLUMNS), figsize=(11.5, 4.2), sharex=True, sharey=True, layout="constrained")
    for panel, column in zip(panels, COLUMNS, strict=True):
        for row, arm in enumerate(arms):
            if len(own := values(column, arm)):
                color = "#2563c9" if "ropagation" in arm else "#e8890c" if "Pre-training" in arm else "#9aa2af"
                panel.barh(row, own.mean(), color=color)
                panel.plot(own if len(own) > 1 else [], [row] * len(own) if len(own) > 1 else [], "k.", markersize=4)
        panel.set(title=column.title, xlabel="Held-out mIoU", yticks=range(len(arms)), yticklabels=arms)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(folder / "study.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="cpu")
    parser.add_argument("--out", type=Path, default=Path("study"))
    parser.add_argument("--jobs", type=int, help="scenes to work on at once (default: one a core on the CPU)")
    arguments = parser.parse_args()
    folder, jobs = (
        arguments.out / arguments.size,
        arguments.jobs or (available_cores() if arguments.size == "cpu" else 1),
    )
    work = [(column, seed) for column in COLUMNS for seed in range(column.seeds)]
    threads = 1 if arguments.size == "cpu" else available_cores()
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(run_column, folder, SIZES[arguments.size], *item, threads) for item in work]:
            future.result()
    summarize(folder)


if __name__ == "__main__":
    main()
