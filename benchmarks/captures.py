"""The kitchen scan in every capture's layout against the original, and the cost of a ten-minute bag.

It needs the `dev` extra, and 20 GB of temporary disk.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import mvseg_cli
from benchmarks.common import data, hardware, print_header, print_row, run_command
from tests.sources import bags, captures, layouts

RATE = 30


def compare_layouts(folder: Path, kitchen: mvseg_cli.Scene, frames: list) -> None:
    expected = kitchen.pairs()
    print_header("Layout", "Same candidate pairs", "Largest difference in IoU")
    for layout in captures.CAPTURES + bags.BAGS:
        own = folder / layout.__name__
        own.mkdir()
        mvseg_cli.import_data(own / "w", layout(own / "scan", frames, kitchen.cameras.intrinsics[0]))
        found = mvseg_cli.pairs(own / "w", all_frames=True)[0].pairs()
        same = np.array_equal([found.a, found.b], [expected.a, expected.b])
        print_row(layout.__name__, same, f"{np.abs(found.iou - expected.iou).max():.4f}" if same else "")
        shutil.rmtree(own)


def time_bags(folder: Path, kitchen: mvseg_cli.Scene, frames: list) -> None:
    """The scan there and back, again and again: JPEG colour and raw depth at 640x480."""
    bag, loop = bags.Recording(ros1=True), frames + frames[::-1]
    print_header("Minutes", "Frames", "Bag, GB", "Seconds to import", "Peak memory, GB")
    for minutes in (1, 10):
        own = (loop[index % len(loop)] for index in range(minutes * 60 * RATE))
        path = bag.save(folder / "long.bag", bag.robot(own, kitchen.cameras.intrinsics[0], "tf", "jpeg", RATE))
        seconds, gb = run_command("import", path, "-w", folder / "long")
        print_row(minutes, minutes * 60 * RATE, f"{path.stat().st_size / 1e9:.1f}", f"{seconds:.0f}", f"{gb:.2f}")
        path.unlink()
        shutil.rmtree(folder / "long")


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        mvseg_cli.import_data(folder / "original", data("kitchen-scan"))
        (kitchen,) = mvseg_cli.pairs(folder / "original", all_frames=True)
        frames = layouts.frames_of(kitchen, range(len(kitchen)))
        compare_layouts(folder, kitchen, frames)
        print()
        time_bags(folder, kitchen, frames)
    print(hardware())


if __name__ == "__main__":
    main()
