"""What the benchmarks share: the test data, timing, and running the real command."""

import hashlib
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import h5py

from mvseg_cli.support.workers import available_cores

DATA = Path(os.environ.get("MVSEG_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
# A process starts with its parent's peak memory as its own, so a small one stands between.
_MEASURE = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def data(name: str) -> Path:
    if not (DATA / name).exists():
        sys.exit(f"{DATA / name} is missing. Set MVSEG_TEST_DATA to the folder of test data.")
    return DATA / name


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(":")[2].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    return f"{names[0] if names else platform.processor()}, {available_cores()} cores"


def seconds_each(function: Callable[[Any], Any], items: Sequence[Any], repeats: int = 3) -> tuple[float, list[Any]]:
    """The best of some warm passes over the items, and the results."""
    function(items[0])
    best, results = float("inf"), []
    for _ in range(repeats):
        results.clear()
        start = time.perf_counter()
        results = [function(item) for item in items]
        best = min(best, time.perf_counter() - start)
    return best / len(items), results


def run_command(*words: object) -> tuple[float, float]:
    """Seconds and peak resident GB of one whole mvseg command."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "mvseg_cli", *map(str, words)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"mvseg {' '.join(map(str, words))} failed:\n{process.stderr}")
    return time.perf_counter() - start, int(process.stdout) * (1 if sys.platform == "darwin" else 1024) / 1e9


def hdf5_digest(path: Path) -> str:
    """Of the data as plain h5py reads it. The compressor may pack the same data in other bytes."""
    digest = hashlib.sha256()
    with h5py.File(path) as file:
        file.visititems(
            lambda name, item: digest.update(name.encode() + item[()].tobytes()) if hasattr(item, "dtype") else None
        )
    return digest.hexdigest()


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|" + "---|" * len(names))
