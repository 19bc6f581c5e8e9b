"""Messages and progress bars, all on stderr."""

import shlex
import sys
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress(label: str, total: int, unit: str, done: int = 0, hidden: bool = False) -> tqdm:
    # A log file gets a line now and then, and none from short jobs.
    seconds = 0.2 if sys.stderr.isatty() else 30.0
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        file=sys.stderr,
        mininterval=seconds,
        maxinterval=max(10.0, seconds),
        delay=seconds,
        leave=False,
        disable=hidden,
        dynamic_ncols=True,
        smoothing=0.05,
    )


def byte_size(count: float) -> str:
    return tqdm.format_sizeof(count, "B")


def duration(seconds: float) -> str:
    if seconds < 45:
        return "under a minute"
    count, unit = (round(seconds / 60), "minute") if seconds < 2 * 3600 else (round(seconds / 3600), "hour")
    return f"about {count:,} {unit}{'s' * (count != 1)}"


def some_of(items: Sequence[Any], shown: int = 5) -> str:
    listed = ", ".join(str(item) for item in items[:shown])
    return listed if len(items) <= shown else f"{listed} and {len(items) - shown} more"


def command_line(*words: object) -> str:
    return shlex.join(["mvseg", *map(str, words)])
