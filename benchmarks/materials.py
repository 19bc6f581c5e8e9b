"""Materials from masks on 5% of the built-in scene's views, against labels on all. Run it again to continue it."""

import argparse
import shutil
from pathlib import Path

import mvseg_cli
from benchmarks.common import hardware, print_header, print_row, run_command
from mvseg_cli.labels.layers import SOURCE_LAYERS

SHARE = 0.05


def bring_in(out: Path) -> None:
    """The scene with its labels, and again as a scan that has none but the masks of the suggested views."""
    run_command("render", "--scene", "demo", "--size", "320x240", "--grid", 0.8, "-w", out / "all")
    if (out / "few/scenes/demo/annotations/masks").exists():
        return
    run_command("export", out / "export", "-w", out / "all")
    scan, truth = out / "scan", out / "export/demo/material"
    shutil.copytree(truth.parent, scan, ignore=shutil.ignore_patterns(*SOURCE_LAYERS), dirs_exist_ok=True)
    (scene,) = mvseg_cli.import_data(out / "few", scan, name="demo")
    run_command("suggest", round(SHARE * len(scene.split("train"))), "--materials", "-w", out / "few")
    suggested = [int(path.stem.removeprefix("demo-")) for path in (out / "few/to-label").glob("*.png")]
    (out / "masks").mkdir(exist_ok=True)
    for view in (*suggested, *scene.split("test")):
        shutil.copy(truth / f"{view:06d}.png", out / "masks")
    run_command("labels", out / "masks", "--classes", "dms", "-w", out / "few")


def score(workspace: Path, run: str, *options: object) -> str:
    run_command("finetune", "dms46", "--scene", "demo", "--run", run, *options, "-w", workspace)
    scores = mvseg_cli.Workspace(workspace).run(run).evaluation() or mvseg_cli.evaluate(workspace, run, relit=False)
    return f"{100 * scores['miou']:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("accuracy/materials"))
    out = parser.parse_args().out.absolute()
    bring_in(out)
    scene = mvseg_cli.Workspace(out / "few").scene("demo")
    masks = len(scene.masks("materials")) - len(scene.split("test"))
    print_header("Labelled views", "mIoU")
    print_row(masks, score(out / "few", "masks", "--init", "imagenet"))
    print_row(f"All {len(scene.split('train'))}", score(out / "all", "all"))
    run_command("pretrain", "-w", out / "few")
    print_row(f"{masks}, after `pretrain`", score(out / "few", "pretrained", "--init", "pretrain"))
    print(f"On {len(scene.split('test'))} held-out views.", hardware())


if __name__ == "__main__":
    main()
