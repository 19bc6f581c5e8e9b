"""How `pretrain` starts and loads with 800 scenes, and how `pairs` grows with the views in one place.

The 800 are hard links to one scene's files, so they are all in the system's cache, as one scene's are.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.common import hardware, print_header, print_row, run_command
from mvseg_cli import Workspace
from mvseg_cli.settings.training import PretrainSettings
from mvseg_cli.store.records import PAIRS, PairsRecord
from mvseg_cli.support.allocator import reuse_freed_memory
from mvseg_cli.training.samples.pair_crops import AugmentedPairs
from mvseg_cli.training.samples.pairs import ScenePairs

SCENES = 800
# A scene's size and grid, and the crop that is loaded from it.
ROOMS = {"small": ("160x120", 1.2, 96), "full": ("640x480", 0.5, 384)}
_WARM_UP, _TIMED = 40, 120


def samples_a_second(workspace: Workspace, scenes: int, crop: int) -> float:
    settings = PretrainSettings(crop=crop, place_weight=0)
    source = AugmentedPairs([ScenePairs(scene) for scene in workspace.scenes()[:scenes]], settings)
    for step in range(_WARM_UP + _TIMED):
        if step == _WARM_UP:
            start = time.process_time()
        for slot in range(settings.batch_size):
            source(step, slot)
    return _TIMED * settings.batch_size / (time.process_time() - start)


def pretraining(folder: Path, size: str, grid: float, crop: int) -> None:
    run_command("render", "--scene", "demo", "--size", size, "--grid", grid, "--no-smooth", "-w", folder)
    run_command("precompute", "-w", folder)
    workspace = Workspace(folder)
    scene = workspace.scene("demo")
    for copy in range(1, SCENES):
        if not (target := scene.folder.with_name(f"demo-{copy}")).exists():
            shutil.copytree(scene.folder, target, copy_function=os.link)
    # The sizes that a CPU has by default.
    one_step = "--steps", 1, "--crop", 128, "--batch-size", 4
    seconds, memory = run_command("pretrain", *one_step, "--overwrite", "-w", folder)
    one, many = (samples_a_second(workspace, count, crop) for count in (1, SCENES))
    rates = f"{one:.0f}", f"{many:.0f}", f"{many / one:.0%}"
    print_row(f"{len(scene):,} views at {size}", f"{seconds:.0f} s", f"{memory:.1f} GB", *rates)


def crowding(folder: Path, size: str) -> None:
    for grid in (0.5, 0.16):
        words = "-w", folder / f"{size}-{grid}"
        run_command("render", "--scene", "demo", "--size", size, "--grid", grid, "--no-smooth", *words)
        seconds, _ = run_command("pairs", *words)
        scene = Workspace(words[1]).scene("demo")
        record = scene.current(PAIRS, PairsRecord)
        print_row(size, *(f"{count:,}" for count in (len(scene), record.candidates, record.selected)), f"{seconds:.1f}")
        shutil.rmtree(words[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=ROOMS, nargs="+", default=list(ROOMS))
    rooms = {name: ROOMS[name] for name in parser.parse_args().only}
    reuse_freed_memory()
    print(hardware(), "\n")
    with tempfile.TemporaryDirectory() as folder:
        print_header("Each scene", "One step of `pretrain`", "Memory", "Samples a second: one scene", "All", "Share")
        for name, room in rooms.items():
            pretraining(Path(folder, name), *room)
        print_header("Size", "Views", "Candidates", "Pairs", "`pairs`, s")
        for size, _, _ in rooms.values():
            crowding(Path(folder), size)


if __name__ == "__main__":
    main()
