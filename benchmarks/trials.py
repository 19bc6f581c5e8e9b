"""What the benchmarks of accuracy share: their options, a core for each run, and scores over seeds."""

import argparse
import hashlib
import json
import multiprocessing
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import mvseg_cli
from benchmarks import accuracy_sets
from benchmarks.accuracy_sets import DataSet
from mvseg_cli.support.workers import available_cores

_ENCODED: dict[tuple[bytes, int | None], object] = {}


def parse_options(description: str, out: str, example: str) -> tuple[dict[str, DataSet], Path, str]:
    """The real sets, the folder to work in, and the pattern for the names to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--replica", type=Path, help="the folder of Replica walks; without it that set is left out")
    parser.add_argument("--out", type=Path, default=Path(out))
    parser.add_argument("--only", default="", help=f"a pattern for the names to run, such as `{example}`")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    sets = {"kitchen": accuracy_sets.scan("Kitchen", "kitchen"), "hololens": accuracy_sets.scan("HoloLens", "hololens")}
    if arguments.replica:
        sets["replica"] = accuracy_sets.replica(arguments.replica, arguments.out.absolute() / "walks")
    return sets, arguments.out.absolute(), arguments.only


def on_a_core_each(function: Callable[[Any], None], trials: Sequence[Any]) -> None:
    """That wastes less than all cores on each in turn."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(min(8, available_cores()), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(function, trials))


def scores_on_tests(workspace: Path, run: str, data: DataSet) -> dict[str, float]:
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
        scores = mvseg_cli.evaluate(workspace, run, data.test_scenes, split="test", relit=False)
    return {"miou": scores["miou"]} | {row["scene"]: row["miou"] for row in scores["rows"] if row["scene"] != "scene"}


def over_seeds(paths: Iterable[Path], key: str = "miou", scale: float = 100) -> str:
    """The mean and standard deviation of the results that there are."""
    results = [json.loads(path.read_text()) for path in paths if path.exists()]
    values = scale * np.array([result[key] for result in results if key in result])
    if not len(values):
        return ""
    return f"{values.mean():.1f}" + (f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else "")
