"""What pre-training, propagation and the choice of views are each worth, with 5% of the views labelled.

Every arm but the short one sees the same number of images. The same command continues an interrupted study.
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
    # Steps of 16 images in a whole arm. One that pre-trains spends `pretraining` of them on that.
    steps: int
    pretraining: int
    common: dict[str, Any]
    pretrain: dict[str, Any]
    finetune: dict[str, Any]


SIZES = {
    "cpu": Size(
        "80x64",
        300,
        150,
        {"cpus": 1, "encoder": "resnet18", "channels": 128, "precision": "bf16"},
        {"lr": 3e-3, "projector": 128},
        {"lr": 6e-3},
    ),
    "gpu": Size("640x480", 8000, 4000, {"gpus": 1}, {}, {}),
}
LOSSES = ("pixel_weight", "region_weight", "pool_weight")
PLAIN = {"propagate": False}
# Each arm's pre-training losses, if it has any, and its fine-tuning settings.
ARMS: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "Propagation (the default)": ((), {}),
    "All labels": ((), {"label_fraction": 1.0}),
    "ImageNet, equal compute": ((), PLAIN),
    "Pre-training, all three losses": (LOSSES, PLAIN),
    "Pre-training and propagation": (LOSSES, {}),
    "Propagation, random views": ((), {"choose": "random"}),
    "Propagation, 1% labelled": ((), {"label_fraction": 0.01}),
    "Pre-training, L_pix": (LOSSES[:1], PLAIN),
    "Pre-training, L_reg": (LOSSES[1:2], PLAIN),
    "Pre-training, L_pool": (LOSSES[2:], PLAIN),
    "ImageNet, fine-tuning only": ((), PLAIN | {"short": True}),
    "Random start": ((), PLAIN | {"init": "random"}),
    "Propagation, noisy depth and poses": ((), {"noisy": True}),
}
UNTUNED_ONLY = [arm for arm in ARMS if arm.endswith(("random views", "1% labelled"))]


def add_noise(clean: mvseg_cli.Workspace, noisy: mvseg_cli.Workspace, seed: int) -> None:
    """Depth noise that grows with the square of the range, holes at edges, and 1 cm and 0.3 degrees per axis."""
    generator = np.random.default_rng(seed)
    shutil.rmtree(noisy.root, ignore_errors=True)
    (folder,) = export(clean, noisy.root / "scan")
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


def run_arm(workspace: mvseg_cli.Workspace, size: Size, arm: str, seed: int) -> dict[str, float]:
    losses, options = ARMS[arm]
    options = {"init": "imagenet", "label_fraction": 0.05, "classes": "own", "batch_size": 16} | size.finetune | options
    common = size.common | {"seed": seed}
    steps = size.steps - size.pretraining * bool(losses or options.pop("short", False))
    if options.pop("noisy", False):
        clean, workspace = workspace, mvseg_cli.Workspace(f"{workspace.root}-noisy", workspace.workers.count)
        if not workspace.all_runs():
            add_noise(clean, workspace, seed)
    if losses:
        weights = {name: float(name in losses) for name in LOSSES}
        options["init"] = mvseg_cli.pretrain(
            workspace, steps=size.pretraining, batch_size=8, **common | size.pretrain | weights
        ).name
    run = mvseg_cli.finetune(workspace, "semantic", steps=steps, **common | options)
    result = {"miou": mvseg_cli.evaluate(workspace, run.name)["miou"]}
    if options.get("propagate", True) and options["label_fraction"] < 1:
        summary = workspace.scenes()[0].contents["propagated"].summary
        result |= {"coverage": summary["coverage"], "accuracy": summary["accuracy"]}
    return result


def run_scene(folder: Path, size: Size, scene: str, seed: int, threads: int) -> None:
    reuse_freed_memory()
    torch.set_num_threads(threads)
    workspace = mvseg_cli.Workspace(folder / f"{scene}-{seed}", threads)
    mvseg_cli.render(workspace, scene if scene == "demo" else data(f"homes/{scene}.glb"), size=size.image)
    path = workspace.root / "results.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    for arm in ARMS:
        wanted = (scene == UNTUNED or arm not in UNTUNED_ONLY) and ("noisy" not in arm or (scene, seed) == (UNTUNED, 0))
        if wanted and arm not in results:
            results[arm] = run_arm(workspace, size, arm, seed)
            write_atomically(path, json.dumps(results, indent=1).encode())


def summarize(folder: Path) -> None:
    import matplotlib.pyplot as plt

    scenes = {UNTUNED: "Untuned home", TUNED: "Tuning home", "demo": "Built-in scene"}
    found = {
        scene: [json.loads(path.read_text()) for path in sorted(folder.glob(f"{scene}-?/results.json"))]
        for scene in scenes
    }

    def values(scene: str, arm: str, key: str = "miou") -> np.ndarray:
        return 100 * np.array([seed[arm][key] for seed in found[scene] if key in seed.get(arm, {})])

    def cell(own: np.ndarray, digits: int = 1) -> str:
        spread = f" ± {own.std(ddof=1):.{digits}f}" if len(own) > 1 and own.std() > 1e-9 else ""
        return f"{own.mean():.{digits}f}{spread}" if len(own) else ""

    arms = sorted((arm for arm in ARMS if len(values(UNTUNED, arm))), key=lambda arm: values(UNTUNED, arm).mean())
    print_header("Arm", *scenes.values())
    for arm in arms:
        print_row(arm, *(cell(values(scene, arm)) for scene in scenes))
    print()
    print_header("Propagated labels on the untuned home", "Coverage, %", "Right, %")
    for arm in (arm for arm in ARMS if arm.startswith("Propagation")):
        print_row(arm, cell(values(UNTUNED, arm, "coverage")), cell(values(UNTUNED, arm, "accuracy"), 2))

    figure, panels = plt.subplots(1, 3, figsize=(10, 4.2), sharey=True, layout="constrained")
    for panel, (scene, title) in zip(panels, scenes.items(), strict=True):
        for row, arm in enumerate(arms):
            if len(own := values(scene, arm)):
                color = "#2563c9" if "ropagation" in arm else "#e8890c" if "Pre-training" in arm else "#9aa2af"
                panel.barh(row, own.mean(), color=color)
                panel.plot(own if len(own) > 1 else [], [row] * len(own) if len(own) > 1 else [], "k.", markersize=4)
        panel.set(title=title, xlabel="mIoU on held-out positions", yticks=range(len(arms)), yticklabels=arms)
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
        arguments.jobs or (min(5, available_cores()) if arguments.size == "cpu" else 1),
    )
    work = [(UNTUNED, 0), (UNTUNED, 1), (UNTUNED, 2), (TUNED, 0), ("demo", 0)]
    threads = 1 if arguments.size == "cpu" else available_cores()
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(run_scene, folder, SIZES[arguments.size], *item, threads) for item in work]:
            future.result()
    summarize(folder)


if __name__ == "__main__":
    main()
