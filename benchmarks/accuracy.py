"""mIoU from a few labelled views of real scans, against two baselines, and what each part is worth.

The same command continues an interrupted benchmark. Every arm runs the real commands, with only the options shown.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import mvseg_cli
from benchmarks import accuracy_sets
from benchmarks.accuracy_sets import DataSet, Words
from benchmarks.common import hardware, print_header, print_row, run_command
from benchmarks.trials import on_a_core_each, over_seeds, parse_options, scores_on_tests
from mvseg_cli.geometry.camera import pixel_map
from mvseg_cli.geometry.projection import Tolerance, project, warp
from mvseg_cli.support.files import write_atomically

DEFAULT, PROBE, RESNET = "The default", "A linear layer on DINOv2-S", "ResNet-18 DeepLabV3+"
NO_PROPAGATE, ALL_LABELS, UNREGISTERED = "`--no-propagate`", "All views labelled", "Colour not registered"
SCANS, EVERY_SET = ("kitchen", "hololens"), ("kitchen", "hololens", "replica", "home")
# Each arm's options for `finetune semantic`, and the sets that it runs on.
ARMS: dict[str, tuple[Words, tuple[str, ...]]] = {
    DEFAULT: ([], EVERY_SET),
    NO_PROPAGATE: (["--no-propagate"], EVERY_SET),
    ALL_LABELS: ([], ("replica",)),
    PROBE: ([], EVERY_SET),
    RESNET: (["--encoder", "resnet18", "--crop", 128, "--batch-size", 4], EVERY_SET),
    UNREGISTERED: ([], ("kitchen",)),
    "`--camera-changes 0`": (["--camera-changes", 0], EVERY_SET),
    "`--given-share 0`": (["--given-share", 0], SCANS),
    "`--balance 0 --iou-weight 0`": (["--balance", 0, "--iou-weight", 0], SCANS),
}
# The same for `propagate`, whose labels are scored.
LABEL_ARMS: dict[str, tuple[Words, tuple[str, ...]]] = {
    "`--no-features`": (["--no-features"], EVERY_SET),
    "`--choose random`": (["--choose", "random"], ("replica", "home")),
    UNREGISTERED: ([], ("kitchen",)),
    DEFAULT: ([], EVERY_SET),
}


@dataclass(frozen=True)
class Task:
    name: str
    data: DataSet
    arm: str
    seed: int
    out: Path

    @property
    def run_name(self) -> str:
        return f"{re.sub('[^a-z0-9]+', '-', self.arm.lower()).strip('-')}-{self.seed}"

    @property
    def workspace(self) -> Path:
        return self.out / (f"{self.name}-unregistered" if self.arm.endswith(UNREGISTERED) else self.name)

    @property
    def path(self) -> Path:
        return self.out / "results" / self.name / f"{self.run_name}.json"

    def choice(self) -> Words:
        fraction = None if self.arm == ALL_LABELS else self.data.label_fraction
        return ["--scene", "scene", *(["--label-fraction", fraction] if fraction else [])]

    def command(self, *words: object) -> tuple[float, float]:
        return run_command(*words, "-w", self.workspace)

    def save(self, result: dict[str, float]) -> None:
        write_atomically(self.path, json.dumps(result).encode())
        print(f"{self.name}, {self.arm}, seed {self.seed}: {result}", flush=True)


def train_and_score(task: Task, is_first: bool = False) -> None:
    """The first run in a workspace is timed from nothing, and sees no test label until it has its model."""
    data, is_new = task.data, not task.workspace.exists()
    costs = [task.command(*words) for words in data.bring_in if is_first]
    if task.arm == PROBE:
        return task.save({"miou": _probe(task)})
    options = [*ARMS[task.arm][0], *(data.resnet if task.arm == RESNET else [])]
    # Replica's own classes are scored, which by default would be mapped to ADE20K's.
    options += [*task.choice(), "--classes", "own", "--seed", task.seed, "--run", task.run_name]
    costs.append(task.command("finetune", "semantic", *options))
    for words in data.bring_in_tests if is_first else []:
        task.command(*words)
    result = scores_on_tests(task.workspace, task.run_name, data)
    if is_new:
        result |= {"minutes": sum(seconds for seconds, _ in costs) / 60, "gb": max(gb for _, gb in costs)}
    task.save(result)


def score_labels(task: Task) -> None:
    """On the other training views where they have truth, and otherwise on the test views."""
    task.command("propagate", *task.choice(), *LABEL_ARMS[task.arm.removeprefix("labels ")][0])
    record = mvseg_cli.Workspace(task.workspace).scene("scene").contents["propagated"]
    scored = record if task.data.label_fraction else record.held_out
    task.save({name: getattr(scored, name) for name in ("miou", "coverage", "accuracy")})


def _probe(task: Task) -> float:
    from benchmarks.probe import probe_miou
    from mvseg_cli.settings.labelling import PropagateSettings
    from mvseg_cli.stages.propagate import Propagation

    workspace = mvseg_cli.Workspace(task.workspace)
    scene, choice = workspace.scene("scene"), PropagateSettings(label_fraction=task.data.label_fraction)
    labelled = Propagation(workspace, scene, choice, "classes").sources
    return probe_miou(scene, labelled, workspace.scenes(task.data.test_scenes))


def grey_errors(scene: mvseg_cli.Scene) -> np.ndarray:
    """The mean difference between matched pixels of the selected pairs: as it is, and less each pair's median."""
    table, views, cameras, errors = scene.pairs(), scene.views, scene.cameras, []
    pairs = np.column_stack([table.a, table.b])[table.selected]
    for a, b in pairs[:: len(pairs) // 100 + 1]:
        projection = project(views.depth(a), views.depth(b), pixel_map(cameras[a], cameras[b]), Tolerance())
        grey_a, grey_b = (views.color(view) @ [0.299, 0.587, 0.114] for view in (a, b))
        difference = (warp(grey_a, projection) - grey_b)[projection >= 0]
        errors.append([np.abs(difference).mean(), np.abs(difference - np.median(difference)).mean()])
    return np.mean(errors, 0)


def print_tables(sets: dict[str, DataSet], out: Path) -> None:
    def cell(name: str, arm: str, key: str, scale: float = 100) -> str:
        paths = [Task(name, sets[name], arm, seed, out).path for seed in range(sets[name].seeds)]
        return over_seeds(paths, key, scale)

    titles = [own.title for own in sets.values()]
    print_header("Model, mIoU", *titles)
    for arm in ARMS:
        print_row(arm, *(cell(name, arm, "miou") for name in sets))
    print_row("Minutes from import to the default model", *(cell(name, DEFAULT, "minutes", 1) for name in sets))
    print_row("Its peak memory, GB", *(cell(name, DEFAULT, "gb", 1) for name in sets))
    print()
    print_header("Propagated labels, mIoU", *titles)
    for arm in reversed(LABEL_ARMS):
        print_row(arm, *(cell(name, f"labels {arm}", "miou") for name in sets))
    for key, title in {"coverage": "The default's coverage, %", "accuracy": "Of that, right, %"}.items():
        print_row(title, *(cell(name, f"labels {DEFAULT}", key) for name in sets))
    if "replica" in sets:
        print("\nThe default on Replica's floors:", *(cell("replica", DEFAULT, f"floor{n}") for n in (1, 2)))
    if (out / "kitchen-unregistered").exists():
        before, after = (grey_errors(*mvseg_cli.pairs(out / name)) for name in ("kitchen-unregistered", "kitchen"))
        for title, old, new in zip(("as it is", "with exposure evened out"), before, after, strict=True):
            print(f"The kitchen's grey-level error, {title}: {old:.1f} to {new:.1f}, {1 - new / old:.0%} less.")
    print(hardware())


def main() -> None:
    sets, out, only = parse_options(__doc__, "accuracy", "kitchen/the-default-0")
    sets["home"] = accuracy_sets.home()

    def pending(arms: dict[str, tuple[Words, tuple[str, ...]]], prefix: str = "") -> list[Task]:
        tasks = [
            Task(name, accuracy_sets.unregistered_kitchen(out) if arm == UNREGISTERED else own, prefix + arm, seed, out)
            for arm, (_, names) in arms.items()
            for name, own in sets.items()
            for seed in range(own.seeds if prefix + arm in (DEFAULT, NO_PROPAGATE) else 1)
            if name in names
        ]
        return [t for t in tasks if not t.path.exists() and re.search(only, f"{t.name}/{t.run_name}")]

    # The timed runs have the machine to themselves.
    for task in pending({arm: ARMS[arm] for arm in (DEFAULT, UNREGISTERED)}):
        if task.seed == 0:
            train_and_score(task, is_first=True)
    for task in pending(LABEL_ARMS, "labels "):
        score_labels(task)
    on_a_core_each(train_and_score, sorted(pending(ARMS), key=lambda task: task.name != "replica"))
    print_tables(sets, out)


if __name__ == "__main__":
    main()
