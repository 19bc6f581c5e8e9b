"""What would bound the chain from mesh to shards on many cores, from py-spy's samples of it on one worker."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import data, hardware, print_header, print_row, run_command

CORES = 16
_SAMPLES_A_SECOND = 100


def sampled_seconds(words: list[object], *options: str) -> tuple[float, float]:
    """Of one command's main thread, and of its worker."""
    with tempfile.NamedTemporaryFile("r") as stacks:
        spy = [Path(sys.executable).with_name("py-spy"), "record", "--nonblocking", "--format", "raw", *options]
        command = [sys.executable, "-m", "mvseg_cli", *words, "--workers", 1]
        arguments = [*spy, "--rate", _SAMPLES_A_SECOND, "--output", stacks.name, "--", *command]
        # Its exit status is not the command's, and is often 1 after a whole recording.
        subprocess.run(list(map(str, arguments)), capture_output=True)
        lines = stacks.read().splitlines()
    if not lines:
        sys.exit("py-spy took no samples. It needs leave to trace its own child.")
    in_worker = sum(int(line.rpartition(" ")[2]) for line in lines if "_worker (" in line)
    in_all = sum(int(line.rpartition(" ")[2]) for line in lines)
    return (in_all - in_worker) / _SAMPLES_A_SECOND, in_worker / _SAMPLES_A_SECOND


def main() -> None:
    commands = ["render", "--scene", data("rooms/kitchen.glb"), "--no-smooth"], ["pairs"], ["precompute"]
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        # This compiles the kernels.
        run_command(*commands[0], "--size", "64x48", "--grid", 2, "-w", f"{folder}/small")
        run_command("precompute", "-w", f"{folder}/small")
        for words in commands:
            alone, shared = sampled_seconds([*words, "-w", f"{folder}/all"])
            _, locked = sampled_seconds([*words, "-w", f"{folder}/locked"], "--gil")
            # One worker holds the GIL while the others compute, so it binds only once it is always held.
            rows[words[0]] = alone, shared, locked, alone + max(locked, shared / CORES)
    rows["all three"] = tuple(map(sum, zip(*rows.values(), strict=True)))
    print(hardware(), "\n")
    print_header("Command", "Main thread", "Workers", "Of that, with the GIL", f"Best on {CORES} cores", "Gain")
    for name, seconds in rows.items():
        print_row(name, *(f"{own:.1f} s" for own in seconds), f"{(seconds[0] + seconds[1]) / seconds[3]:.1f}x")


if __name__ == "__main__":
    main()
