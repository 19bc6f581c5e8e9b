"""Whether `pretrain` first gives a better model, with the same labels and the same fine-tuning.

The same command continues an interrupted benchmark. All of it takes two cores about ten hours; `--only` runs a part.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

import mvseg_cli
from benchmarks import accuracy_sets
from benchmarks.accuracy_sets import REPLICA_LABELLED, DataSet, Words
from benchmarks.common import hardware, print_header, print_row, run_command
from mvseg_cli.support.files import write_atomically
from mvseg_cli.support.workers import available_cores

SEEDS = 3
WITHOUT, WITH, LONGER = "without", "with", "longer"
_RESNET = ["--paper", "--encoder", "resnet18"]


@dataclass(frozen=True)
class Protocol:
    title: str
    pretraining: Words
    finetuning: Words
    # A fine-tuning of so many steps sees as many crops as the two together.
    equal_steps: int


PROTOCOLS = {
    "default": Protocol("The default", [], [], 6000),
    "unspread": Protocol("`--no-propagate`", [], ["--no-propagate"], 6000),
    "paper": Protocol("The paper's", _RESNET, [*_RESNET, "--crop", 128, "--batch-size", 4, "--steps", 1200], 5200),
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
        return self.out / self.name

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
    result = _scores(trial)
    write_atomically(trial.path, json.dumps(result).encode())
    print(f"{trial.name}/{trial.run_name}: {result}", flush=True)


_ENCODED: dict[tuple[bytes, int | None], object] = {}


def _scores(trial: Trial) -> dict[str, float]:
    """All the guided runs have one frozen encoder, so a process encodes each test view once."""
    from mvseg_cli.models.networks import Guided

    encode = Guided.encode

    def remembered(network, normalized):
        if not network.spec.frozen_encoder:
            return encode(network, normalized)
        key = hashlib.sha256(normalized.numpy().tobytes()).digest(), network.spec.patch
        if key not in _ENCODED:
            _ENCODED[key] = encode(network, normalized)
        return _ENCODED[key]

    with mock.patch.object(Guided, "encode", remembered):
        scores = mvseg_cli.evaluate(trial.workspace, trial.run_name, trial.data.test_scenes, split="test")
    return {"miou": scores["miou"]} | {row["scene"]: row["miou"] for row in scores["rows"] if row["scene"] != "scene"}


def print_table(rows: list[list[Trial]]) -> None:
    def cell(trials: list[Trial], arm: str) -> str:
        paths = [trial.path for trial in trials if trial.arm == arm and trial.path.exists()]
        values = np.array([100 * json.loads(path.read_text())["miou"] for path in paths])
        if len(values) < 2:
            return "".join(f"{value:.1f}" for value in values)
        return f"{values.mean():.1f} ± {values.std(ddof=1):.1f} ({len(values)} seeds)"

    print_header("Set", "Labelled views", "Protocol", "Without", "With `pretrain`", "Without, at equal compute")
    for trials in rows:
        first, cells = trials[0], (cell(trials, arm) for arm in (WITHOUT, WITH, LONGER))
        print_row(first.data.title, first.views or 6, PROTOCOLS[first.protocol].title, *cells)
    print(hardware())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replica", type=Path, help="the folder of Replica walks; without it that set is left out")
    parser.add_argument("--out", type=Path, default=Path("accuracy/pretraining"))
    parser.add_argument("--only", default="", help="a pattern for names such as `replica/paper-12-with-0`")
    arguments = parser.parse_args()
    out = arguments.out.absolute()
    sets = {"kitchen": accuracy_sets.scan("Kitchen", "kitchen"), "hololens": accuracy_sets.scan("HoloLens", "hololens")}
    cases: list[tuple[str, str, int | None]] = [(name, "default", None) for name in sets]
    if arguments.replica:
        sets["replica"] = accuracy_sets.replica(arguments.replica, out / "walks")
        cases = [("replica", protocol, views) for protocol in PROTOCOLS for views in (12, 26)] + cases
    arms = [(arm, seed) for seed in range(SEEDS) for arm in (WITH, WITHOUT)] + [(LONGER, 0)]
    rows = [[Trial(name, sets[name], *case, *arm, out) for arm in arms] for name, *case in cases]
    pending = [trial for row in rows for trial in row if not trial.path.exists()]
    pending = [trial for trial in pending if re.search(arguments.only, f"{trial.name}/{trial.run_name}")]
    for name in {trial.name for trial in pending}:
        for words in (*sets[name].bring_in, *sets[name].bring_in_tests):
            run_command(*words, "-w", out / name)
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(min(8, available_cores()), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(run_trial, pending))
    print_table(rows)


if __name__ == "__main__":
    main()
