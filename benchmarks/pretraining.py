"""Whether `pretrain` first gives a better model, with the same labels and the same fine-tuning.

The same command continues an interrupted benchmark. All of it takes two cores about twelve hours; `--only` runs a part.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.accuracy_sets import REPLICA_LABELLED, DataSet, Words
from benchmarks.common import hardware, print_header, print_row, run_command
from benchmarks.trials import on_a_core_each, over_seeds, parse_options, scores_on_tests
from mvseg_cli.support.files import write_atomically

SEEDS = 3
WITHOUT, WITH, LONGER = "without", "with", "longer"
_RESNET = ["--paper", "--encoder", "resnet18", "--crop", 64]


@dataclass(frozen=True)
class Protocol:
    title: str
    pretraining: Words
    finetuning: Words
    # A fine-tuning of so many steps sees as many crops as the two together.
    equal_steps: int
    # Of the views, if not their own.
    size: str | None = None
    needs_gpu: bool = False


PROTOCOLS = {
    "default": Protocol("The default", [], [], 6000),
    "unspread": Protocol("`--no-propagate`", [], ["--no-propagate"], 6000),
    # Its gain follows the number of pairs seen, and small views allow three times as many.
    "paper": Protocol(
        "The paper's, on a ResNet-18",
        [*_RESNET, "--batch-size", 16, "--steps", 2500],
        [*_RESNET, "--batch-size", 4, "--steps", 1200],
        21_200,
        "128x128",
    ),
    "resnet50": Protocol(
        "The paper's, on a ResNet-50",
        ["--paper", "--crop", 192, "--steps", 5000, "--compile"],
        ["--paper", "--crop", 192, "--steps", 1000],
        11_000,
        needs_gpu=True,
    ),
}


@dataclass(frozen=True)
class Trial:
    name: str
    data: DataSet
    protocol: str
    # How many views count as labelled, where all have labels.
    views: int | None
    arm: str
    seed: int
    out: Path

    @property
    def run_name(self) -> str:
        return "-".join(str(part) for part in (self.protocol, self.views, self.arm, self.seed) if part is not None)

    @property
    def workspace(self) -> Path:
        size = PROTOCOLS[self.protocol].size
        return self.out / (f"{self.name}-{size}" if size else self.name)

    def bring_in(self) -> None:
        size = PROTOCOLS[self.protocol].size
        for words in (*self.data.bring_in, *self.data.bring_in_tests):
            run_command(*words, *(["--size", size] if size else []), "-w", self.workspace)

    @property
    def path(self) -> Path:
        return self.out / "results" / self.name / f"{self.run_name}.json"


def run_trial(trial: Trial) -> None:
    protocol, start = PROTOCOLS[trial.protocol], "imagenet"
    common = ["--scene", "scene", "--seed", trial.seed, "-w", trial.workspace]
    if trial.arm == WITH:
        start = f"pretrain-{'resnet' if protocol.pretraining else 'default'}-{trial.seed}"
        run_command("pretrain", *protocol.pretraining, "--run", start, *common)
    options = [*protocol.finetuning, "--classes", "own", "--init", start, "--run", trial.run_name]
    if trial.arm == LONGER:
        options += ["--steps", protocol.equal_steps]
    if trial.views and trial.data.label_fraction:
        options += ["--label-fraction", trial.data.label_fraction / REPLICA_LABELLED * trial.views]
    run_command("finetune", "semantic", *options, *common)
    result = scores_on_tests(trial.workspace, trial.run_name, trial.data)
    write_atomically(trial.path, json.dumps(result).encode())
    print(f"{trial.name}/{trial.run_name}: {result}", flush=True)


def print_table(rows: list[list[Trial]]) -> None:
    def cell(trials: list[Trial], arm: str) -> str:
        return over_seeds(trial.path for trial in trials if trial.arm == arm)

    print_header("Set", "Labelled views", "Protocol", "Without", "With `pretrain`", "Without, at equal compute")
    for trials in rows:
        first, cells = trials[0], (cell(trials, arm) for arm in (WITHOUT, WITH, LONGER))
        print_row(first.data.title, first.views or 6, PROTOCOLS[first.protocol].title, *cells)
    print(hardware())


def main() -> None:
    sets, out, only = parse_options(__doc__, "accuracy/pretraining", "replica/paper-12-with-0")
    cases: list[tuple[str, str, int | None]] = [(name, "default", None) for name in sets if name != "replica"]
    if "replica" in sets:
        cases = [("replica", protocol, views) for protocol in PROTOCOLS for views in (12, 26)] + cases
    arms = [(arm, seed) for seed in range(SEEDS) for arm in (WITH, WITHOUT)] + [(LONGER, 0)]
    rows = [[Trial(name, sets[name], *case, *arm, out) for arm in arms] for name, *case in cases]
    pending = [trial for row in rows for trial in row if not trial.path.exists()]
    pending = [trial for trial in pending if re.search(only, f"{trial.name}/{trial.run_name}")]
    pending = [trial for trial in pending if torch.cuda.is_available() or not PROTOCOLS[trial.protocol].needs_gpu]
    for trial in {trial.workspace: trial for trial in pending}.values():
        trial.bring_in()
    on_a_core_each(run_trial, pending)
    print_table(rows)


if __name__ == "__main__":
    main()
