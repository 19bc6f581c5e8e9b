"""SIGKILL the real commands at seeded random moments, resume them, and compare with an unbroken run."""

import argparse
import hashlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from safetensors.numpy import load_file

from benchmarks.common import hdf5_digest, run_command
from mvseg_cli.stages.verify import verify
from mvseg_cli.support.files import folders_in


def stages(state: Path, training: bool) -> list[list[object]]:
    tiny = ["--encoder", "test_resnet", "--channels", 16, "--batch-size", 4, "--crop", 32, "--steps", 12, "--cpus", 1]
    tiny += ["--config", state.parent / "often.toml"]
    demo, scan = ["--scene", "demo"], ["--scene", "scan"]
    data: list[list[object]] = [
        ["render", *demo, "--size", "64x48", "--grid", 1.2],
        ["pairs", "--iou", 0.1, 0.7, "--exact"],
        ["precompute"],
        ["remap"],
        ["export", state / "exported"],
        ["import", state / "exported/demo", "--name", "scan"],
        ["labels", state / "exported/demo/material", "--classes", "dms", *scan],
        ["surface", "--no-features", *demo],
        ["propagate", "--label-fraction", 0.2, "--no-features", *demo],
    ]
    return (
        data
        + [
            ["pretrain", *tiny, "--init", "random", *demo],
            ["finetune", "semantic", *tiny, *demo],
            ["finetune", "dms46", *tiny, "--init", "pretrain", *demo],
        ]
        * training
    )


def digests(state: Path) -> dict[str, str]:
    """Of every file but logs, and of a checkpoint's weights without its start time."""
    found = {}
    for path in state.rglob("*"):
        if path.suffix == ".safetensors":
            content = b"".join(tensor.tobytes() for _, tensor in sorted(load_file(path).items()))
        elif path.suffix == ".h5":
            content = hdf5_digest(path).encode()
        elif path.is_file() and not path.name.startswith(("events.", "config.json")) and path.parent.name != ".locks":
            content = path.read_bytes()
        else:
            continue
        found[str(path.relative_to(state))] = hashlib.sha256(content).hexdigest()
    return found


def activity(state: Path) -> list[int]:
    """Changes when a command first writes."""
    folders = [
        state,
        *folders_in(state),
        *state.glob("workspace/*/"),
        *state.glob("workspace/*/*/"),
        *state.glob("workspace/*/*/layers/"),
    ]
    return [folder.stat().st_mtime_ns for folder in folders if folder.exists()]


def run_killing_after(words: list[object], state: Path, seconds: float | None) -> tuple[bool, float]:
    """Counting from the first write, as most of a short command is start-up. Returns if it was killed, and when."""
    before = activity(state)
    process = subprocess.Popen([sys.executable, "-m", "mvseg_cli", *map(str, words)], stderr=subprocess.PIPE, text=True)
    while process.poll() is None and activity(state) == before:
        time.sleep(0.002)
    start, start_clock = time.perf_counter(), time.time()
    try:
        messages = process.communicate(timeout=seconds)[1]
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        return True, time.perf_counter() - start
    assert process.returncode == 0, messages
    return False, max(path.stat().st_mtime for path in state.rglob("*")) - start_clock


def run(folder: Path, count: int, seed: int, training: bool) -> int:
    """Returns how many kills resumed to the same data."""
    generator, state = random.Random(seed), folder / "state"
    (folder / "often.toml").write_text("checkpoint_seconds = 0")
    state.mkdir()
    commands = [[*words, "-w", state / "workspace"] for words in stages(state, training)]
    kills = Counter(generator.sample(list(range(len(commands))) * -(-count // len(commands)), count))
    survived = 0
    for index, words in enumerate(commands):
        before = shutil.copytree(state, folder / f"before-{index}")
        span = max(0.02, run_killing_after(words, state, None)[1])
        expected, done = digests(state), 0
        while done < kills[index]:
            shutil.rmtree(state)
            shutil.copytree(before, state)
            killed, seconds = run_killing_after(words, state, generator.uniform(0, span))
            if killed:
                run_command(*words)
                differing = {name for name, _ in digests(state).items() ^ expected.items()}
                assert not differing and not verify(state / "workspace"), (
                    f"{words[0]} after {seconds:.3f} s: {differing}"
                )
                done += 1
            else:
                span = max(0.02, seconds)
        survived += done
        print(
            f"{' '.join(map(str, words[: 1 + (words[0] == 'finetune')]))}: {done} kills resumed to the same data",
            flush=True,
        )
    return survived


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as temporary:
        print(run(Path(temporary), arguments.count, arguments.seed, training=True), "in all.")
