"""What a model keeps of its mIoU under moved cameras and other light, with and without varied views.

The same command continues an interrupted benchmark. Options that it does not know go to `finetune semantic`.
"""

import argparse
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import mvseg_cli
from benchmarks.common import data, hardware, print_header, print_row, run_command
from benchmarks.trials import on_a_core_each, over_seeds
from mvseg_cli.rendering.varying import tilted_pose
from mvseg_cli.support.files import write_atomically

ARMS = {"grid": 0, "varied": 4}
COLUMNS = {"plain": "Plain", "moved": "Moved", "relit": "Other light", "both": "Both", "kept": "Kept under both, %"}
_MOST_LOWER_METRES, _MOST_DEGREES_DOWN = 0.5, 25


@dataclass(frozen=True)
class Trial:
    workspace: Path
    arm: str
    options: list[str]

    @property
    def path(self) -> Path:
        return self.workspace / f"{self.arm}.json"


def bring_in(workspace: Path, source: object) -> None:
    """Both arms hold out the same grid points. `moved` has those views from lower down, and pitched down."""
    render = "render", "--scene", source, "--size", "160x120", "-w", workspace
    for arm, varied in ARMS.items():
        run_command(*render, "--grid", 0.8, "--name", arm, "--varied", varied)
    grid, generator, moved = mvseg_cli.Workspace(workspace).scene("grid"), np.random.default_rng(0), []
    for pose in grid.cameras.world_from_camera[grid.held_out()]:
        lower, down = generator.uniform(0, [_MOST_LOWER_METRES, _MOST_DEGREES_DOWN])
        yaw = np.degrees(np.arctan2(-pose[0, 2], -pose[2, 2]))
        moved.append(tilted_pose(pose[:3, 3] - [0, lower, 0], yaw, -down, 0).ravel())
    np.savetxt(workspace / "moved.txt", moved)
    run_command(*render, "--poses", workspace / "moved.txt", "--name", "moved", "--holdout", 1)


def run_trial(trial: Trial) -> None:
    workspace, arm = trial.workspace, trial.arm
    run_command("finetune", "semantic", "--scene", arm, "--run", arm, *trial.options, "-w", workspace)
    plain, moved = (mvseg_cli.evaluate(workspace, arm, scene) for scene in ("grid", "moved"))
    result = {"plain": plain["miou"], "moved": moved["miou"], "relit": plain["relit_miou"], "both": moved["relit_miou"]}
    write_atomically(trial.path, json.dumps(result | {"kept": result["both"] / result["plain"]}).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=Path("accuracy/robustness"))
    parser.add_argument("--only", default="", help="a pattern for the names to run, such as `demo/varied`")
    arguments, options = parser.parse_known_args()
    sources = {"demo": "demo", "home": data("homes/2BedroomApartmentWithBowWindow.glb")}
    trials = [Trial(arguments.out.absolute() / name, arm, options) for name in sources for arm in ARMS]
    pending = [own for own in trials if re.search(arguments.only, f"{own.workspace.name}/{own.arm}")]
    pending = [own for own in pending if not own.path.exists()]
    for workspace in {own.workspace for own in pending}:
        bring_in(workspace, sources[workspace.name])
    on_a_core_each(run_trial, pending)
    print_header("Scene", "Views", *COLUMNS.values())
    for trial in trials:
        print_row(trial.workspace.name, trial.arm, *(over_seeds([trial.path], key) for key in COLUMNS))
    print(hardware())


if __name__ == "__main__":
    main()
