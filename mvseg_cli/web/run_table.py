"""The report's table of runs: which is best, and how the others differ from it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from mvseg_cli.stages.scores import current_scores
from mvseg_cli.store.runs import Run
from mvseg_cli.store.workspace import Workspace

_MOST_DETAILED = 10


@dataclass
class RunRow:
    run: Run
    evaluation: dict[str, Any] | None
    by_scene: list[dict[str, Any]]
    # As options: for a group's first run those that vary in the group, and for the others those that differ from it.
    differences: list[str] = field(default_factory=list)

    @property
    def init(self) -> str:
        """A file of weights is named without its folder."""
        return re.sub(r"/.*/", "", self.run.config.init)

    @property
    def is_outdated(self) -> bool:
        return self.evaluation is None and self.run.evaluation_path.exists()

    def settings(self) -> dict[str, Any]:
        own = self.run.config.settings
        return {name: re.sub(r"/.*/", "", value) if isinstance(value, str) else value for name, value in own.items()}


def run_groups(workspace: Workspace) -> list[list[RunRow]]:
    """Scores compare only on the same views and classes. Each group starts with its best, and unscored runs go last."""
    groups: dict[object, list[RunRow]] = defaultdict(list)
    for run in sorted(workspace.all_runs(), key=lambda run: -run.config.started):
        row = RunRow(run, *current_scores(workspace, run))
        test: object = run.config.recipe
        if scores := row.evaluation:
            test = scores["split"], frozenset(scores["scenes"]), frozenset(own["name"] for own in scores["classes"])
        groups[test].append(row)
    for rows in groups.values():
        rows.sort(key=lambda row: -row.evaluation["miou"] if row.evaluation else 0)
        _note_differences(rows)
    return sorted(groups.values(), key=lambda rows: (rows[0].evaluation is None, -len(rows)))


def detailed_runs(groups: list[list[RunRow]]) -> list[RunRow]:
    """Every group's best, then the second best of each, and so on while there is room."""
    ranked = sorted(((rank, row) for rows in groups for rank, row in enumerate(rows)), key=lambda own: own[0])
    count = max(_MOST_DETAILED, sum(rows[0].evaluation is not None for rows in groups))
    chosen = {row.run.name for _, row in ranked[:count]}
    return [row for rows in groups for row in rows if row.run.name in chosen]


def _note_differences(rows: list[RunRow]) -> None:
    first, varying = rows[0].settings(), set[str]()
    for row in rows[1:]:
        own = row.settings()
        names = [name for name in own if own[name] != first.get(name)]
        row.differences = [_as_option(name, own[name]) for name in names]
        varying.update(names)
    rows[0].differences = [_as_option(name, value) for name, value in first.items() if name in varying]


def _as_option(name: str, value: Any) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    if value is None:
        return f"no --{flag}"
    values = value if isinstance(value, list) else [value]
    return f"--{flag} {','.join(f'{own:.4g}' if isinstance(own, float) else str(own) for own in values)}"
