"""What clicks are worth: a simulated user's labels on Replica, and its models on the real scans.

The same command continues an interrupted benchmark.
"""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import mvseg_cli
from benchmarks.accuracy_sets import DataSet
from benchmarks.clicker import Clicker
from benchmarks.common import hardware, print_header, print_row, run_command
from benchmarks.trials import on_a_core_each, over_seeds, parse_options, scores_on_tests
from mvseg_cli.stages.annotating.session import Session
from mvseg_cli.support.files import write_atomically

CURVE, SCAN_CLICKS = (25, 50, 100, 200, 400), 100
USERS = {
    "surface": ("Clicks the surface that is most wrong over all views", Clicker.click_the_worst_surface),
    "patch": ("Clicks the worst patch in any one view", Clicker.click_the_worst_patch),
    "led": ("Sees only the views that the page leads to", Clicker.click_where_led),
}


@dataclass(frozen=True)
class Trial:
    name: str
    data: DataSet
    user: str
    out: Path

    @property
    def path(self) -> Path:
        return self.out / "results" / self.name / f"{self.user}.json"

    @property
    def labelled(self) -> Path:
        return self.out / self.name


def unlabelled_copy(trial: Trial) -> Path:
    """A workspace whose scene has never had a label."""
    workspace, words = trial.out / f"{trial.name}-{trial.user}", list(trial.data.bring_in[0])
    shutil.rmtree(workspace, ignore_errors=True)
    if trial.name == "replica":
        without = shutil.ignore_patterns("semantic", "classes.csv")
        words[1] = shutil.copytree(words[1], workspace / "source/scene", symlinks=True, ignore=without)
    run_command(*words, "-w", workspace)
    return workspace


def run_trial(trial: Trial) -> None:
    scene, workspace = mvseg_cli.Workspace(trial.labelled).scene("scene"), unlabelled_copy(trial)
    layer, result = scene.layer("semantic"), {}
    known = np.intersect1d(scene.split("train"), np.flatnonzero(layer.present())).tolist()
    truth = {view: layer.require(view) for view in known}
    user = Clicker(Session(mvseg_cli.Workspace(workspace), "scene"), scene.space("semantic"), truth)
    for count in range(1, (CURVE[-1] if trial.name == "replica" else SCAN_CLICKS) + 1):
        USERS[trial.user][1](user)
        if count in CURVE:
            result[str(count)] = user.miou()
    result["views"] = len(user.session.finish().clicks())
    if trial.name != "replica":
        run_command("finetune", "semantic", "--run", "semantic", "-w", workspace)
        for words in trial.data.bring_in_tests:
            run_command(*words, "-w", workspace)
        result |= scores_on_tests(workspace, "semantic", trial.data)
    write_atomically(trial.path, json.dumps(result).encode())
    print(f"{trial.name}/{trial.user}: {result}", flush=True)


def main() -> None:
    sets, out, only = parse_options(__doc__, "accuracy/clicks", "kitchen/patch")
    users = {name: list(USERS) if name == "replica" else ["patch"] for name in sets}
    trials = [Trial(name, sets[name], user, out) for name in sets for user in users[name]]
    pending = [own for own in trials if not own.path.exists() and re.search(only, f"{own.name}/{own.user}")]
    for trial in {trial.name: trial for trial in pending}.values():
        for words in trial.data.bring_in:
            run_command(*words, "-w", trial.labelled)
    on_a_core_each(run_trial, pending)
    print_header("Set", "User", *(f"Labels at {count} clicks" for count in CURVE), "Model")
    for trial in trials:
        cells = (over_seeds([trial.path], key) for key in (*map(str, CURVE), "miou"))
        print_row(trial.data.title, USERS[trial.user][0], *cells)
    print(hardware())


if __name__ == "__main__":
    main()
