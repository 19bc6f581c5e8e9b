"""How long the README's four commands take on two cores, on a room in Replica's layout and a small set in DMS's."""

import contextlib
import tempfile
from pathlib import Path

from PIL import Image

import mvseg_cli
from benchmarks.common import data, hardware, print_header, print_row, run_command

COMMANDS = "render --scene replica", "pairs --iou 0.3 0.7", "pretrain --cpus 2", "finetune dms46"


def write_dms(folder: Path, workspace: Path) -> None:
    """Views of the built-in scene stand in for DMS's photos. Its material ids are DMS's."""
    (scene,) = mvseg_cli.render(workspace, "demo", size="1024x768", grid=1.6)
    for split, views in {"train": scene.split("train"), "validation": scene.held_out()}.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for view in views:
            Image.fromarray(scene.views.color(view)).save(folder / "images" / split / f"{view}.jpg")
            labels = scene.layer("material").require(view).astype("uint8")
            Image.fromarray(labels).save(folder / "labels" / split / f"{view}.png")


def main() -> None:
    replica = data("habitat/scenes/replica_dataset").absolute()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_dms(Path("data/DMS_v1"), Path("generated"))
        Path("data/replica_dataset").symlink_to(replica)
        print_header("Command", "Minutes", "Peak memory, GB")
        for command in COMMANDS:
            seconds, gb = run_command(*command.split())
            print_row(f"`{command}`", f"{seconds / 60:.1f}", f"{gb:.1f}")
        sizes = ", ".join(f"{len(scene)} in {scene.name}" for scene in mvseg_cli.Workspace("workspace").all_scenes())
        scores = mvseg_cli.evaluate("workspace")
        print(f"Views: {sizes}. The model scores {100 * scores['miou']:.1f} mIoU.", hardware())


if __name__ == "__main__":
    main()
