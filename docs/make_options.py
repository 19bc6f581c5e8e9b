"""Writes options.md from the settings' declarations. `make docs` runs it, and a test checks that it was run."""

from collections.abc import Iterator
from pathlib import Path

from mvseg_cli.cli import commands
from mvseg_cli.settings.base import Settings
from mvseg_cli.settings.option import Option, options_of
from mvseg_cli.settings.training import TrainingSettings

PAGE = Path(__file__).with_name("options.md")
_INTRODUCTION = """# Options

<!-- `make docs` writes this page from mvseg_cli/settings. -->

Each option is also a keyword of the [Python API](python.md), with underscores: `--max-angle` is `max_angle`. Those of
`render` and of training can be keys of a TOML config too, over which the command line wins.

Every command also takes `-w` (the workspace) and `--workers`. `status` and `evaluate` take `--json`, and the data
stages take [`--scheduler`](clusters.md).
"""


def _name(option: Option) -> str:
    if not option.flag:
        return f"`{option.declared.metavar}`"
    return f"`{option.flag}`, `--no-{option.flag[2:]}`" if option.has_negative else f"`{option.flag}`"


def _default(option: Option | None) -> str:
    if option is None:
        return ""
    if option.required:
        return "required"
    return option.shown_default or ("off" if option.default is False else "none")


def _table(classes: list[type[Settings]], columns: list[str]) -> Iterator[str]:
    yield f"| Option | {' | '.join(columns)} | Meaning |"
    yield "|" + "---|" * (len(columns) + 2)
    for name in dict.fromkeys(name for own in classes for name in options_of(own)):
        options = [options_of(own).get(name) for own in classes]
        present = [option for option in options if option]
        choices = dict.fromkeys(choice for option in present for choice in option.choices)
        meaning = " ".join(dict.fromkeys(option.declared.help for option in present))
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        fullest = max(present, key=lambda option: option.has_negative)
        yield f"| {_name(fullest)} | {' | '.join(map(_default, options))} | {meaning} |"


def page() -> str:
    classes = [command.declared for command in commands()]
    recipes = [own for own in classes if issubclass(own, TrainingSettings)]
    lines = [_INTRODUCTION]
    for own in classes:
        if own not in recipes:
            summary = " ".join((own.__doc__ or "").split())
            lines += [f"## {own.COMMAND}", "", summary, "", *_table([own], ["Default"]), ""]
    note = "A blank cell means that the recipe has no such option. With the guided decoder, as by default, `semantic`\n"
    note += "has [other sizes and rates](training.md#settings)."
    lines += ["## pretrain and finetune", "", note, ""]
    return "\n".join([*lines, *_table(recipes, [own.COMMAND.split()[-1] for own in recipes]), ""])


if __name__ == "__main__":
    PAGE.write_text(page())
