"""A folder that the user names for results, in which only mvseg's own earlier files are ever replaced."""

import json
from collections.abc import Sequence
from pathlib import Path

from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import remove_unfinished, write_atomically
from mvseg_cli.support.text import read_json


class OutputFolder:
    """Claims all the `names` on construction, so a clash is found before any work."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path = path
        record = path / ".mvseg-files.json"
        with reading(record, "a list of files", "Choose another folder."):
            ours = set(read_json(record, "Choose another folder.")) if record.exists() else set()
        for name in names:
            if name not in ours and (path / name).exists():
                raise MvsegError(f"{path / name} exists, and mvseg did not write it. Choose another folder with --out.")
        write_atomically(record, json.dumps(sorted(ours.union(names))).encode())
        remove_unfinished(path, recursive=False)

    def write(self, name: str, data: bytes) -> Path:
        write_atomically(self.path / name, data, durable=False)
        return self.path / name
