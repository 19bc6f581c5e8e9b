"""One declaration gives the option, the keyword, the recorded command and the manual's row."""

import ast
import dataclasses
import inspect
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import assume, given
from hypothesis import strategies as st

import mvseg_cli
from docs import make_options
from mvseg_cli import MvsegError
from mvseg_cli.cli import commands
from mvseg_cli.cli.command import Command
from mvseg_cli.settings.data import PairSettings
from mvseg_cli.settings.kinds import Count, PathTo
from mvseg_cli.settings.option import options_of, setting
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.pairs import pairs
from tests.helpers import TINY, cli, commands_in, modification_times, parse

DECLARED = [command.declared for command in commands()]
PACKAGE = Path(mvseg_cli.__file__).parent


def values_of(option):
    words = st.sampled_from(["plain", "two words", "it's", "é$(x)#"])
    numbers = st.sampled_from([1e-5, 0.1, 0.25, 1.0, 7.0, 100.0, 1 / 3])
    if option.choices:
        return st.sampled_from(option.choices)
    if option.repeats:
        return st.lists(words, min_size=1, max_size=2).map(tuple)
    if option.name in ("size", "ratios"):
        return st.sampled_from([(64, 48)] if option.name == "size" else [(1.5,), (0.25, 1.0, 4 / 3)])
    if option.name == "intrinsics":
        return st.just((525.0, 1000 / 3, 319.5, 239.5))
    if option.length > 1:
        return st.tuples(*[numbers] * option.length)
    if option.name == "camera_y":
        return numbers.map(lambda number: -number)
    kinds = {bool: st.booleans(), int: st.sampled_from([0, 2, 16, 32, 64]), float: numbers}
    return words if isinstance(option.marker, PathTo) else kinds.get(option.type, words)


@pytest.mark.parametrize("declared", DECLARED, ids=lambda own: own.COMMAND)
def test_every_setting_comes_back_from_its_own_words(declared):
    options = options_of(declared)
    required = {name: values_of(option) for name, option in options.items() if option.required}
    # A config's settings are repeated one by one, and never the file.
    for name in options.keys() - {"config"}:
        extra = {"folder": st.just("masks")} if declared.COMMAND == "labels" else {}

        @given(st.fixed_dictionaries(required | extra | {name: values_of(options[name])}))
        def check(values):
            try:
                settings = declared.parse(values)
            except MvsegError:
                assume(False)
            again = parse(settings.words(**settings.given))
            assert again.words(**again.given) == settings.words(**settings.given)
            assert again.stored() == settings.stored()

        check()


def advice_in_source():
    """Each command in a message, with a word in the stead of each value that is filled in."""
    for path in (*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.html")):
        if path.suffix == ".html":
            yield from (re.sub("{{.*?}}", "x", own) for own in re.findall("<code>(mvseg .*?)</code>", path.read_text()))
            continue
        tree = ast.parse(path.read_text())
        skipped = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if isinstance(node, ast.JoinedStr):
                skipped.update(node.values)
                yield from commands_in("".join(v.value if isinstance(v, ast.Constant) else "x" for v in node.values))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
                yield from commands_in(node.value)


def test_every_command_in_a_message_or_an_example_parses():
    advice = set(advice_in_source()) - {"mvseg x"}
    assert len(advice) > 15
    for line in (*advice, *(f"mvseg {own.COMMAND} {example}" for own in DECLARED for example in own.EXAMPLES)):
        assert parse(line)


def test_no_command_is_spelt_outside_backticks_where_the_test_above_would_miss_it():
    names = "|".join(own.COMMAND.split()[0] for own in DECLARED)
    pattern = re.compile(rf"\"[^\"\n]*(?<![`>])\bmvseg ({names})\b")
    lines = [line for path in PACKAGE.rglob("*.py") for line in path.read_text().splitlines() if pattern.search(line)]
    assert all("Example" in line for line in lines), lines


def test_each_command_gives_a_next_one_that_runs(tmp_path, room_file):
    where = "-w", tmp_path / "a b"
    tiny = "--encoder", "test_resnet", "--channels", 16, "--batch-size", 2, "--steps", 1, "--cpus", 1, "--crop", 32
    steps = [
        (["status"], "render"),
        (["render", "--scene", room_file, "--size", "64x48", "--grid", 1.4], "pairs"),
        (["status"], "pairs"),
        (["pairs", "--iou", 0.1, 0.7], "pretrain"),
        (["precompute"], "pretrain"),
        (["status"], "pretrain"),
        (["pretrain", *tiny, "--init", "random"], "finetune semantic"),
        (["suggest", 2], "labels"),
        (["propagate", "--label-fraction", 0.25, "--choose", "random", "--seed", 3], "finetune semantic"),
        (["remap"], "finetune semantic"),
        (["finetune", "semantic", *tiny], "evaluate"),
        (["finetune", "dms46", "--scene", "room", *tiny], "evaluate"),
        (["finetune", "semantic", *tiny], "evaluate"),
        (["evaluate"], "report"),
        (["status"], "report"),
        (["predict", tmp_path / "a b/to-label", "--out", tmp_path / "out"], "export-model"),
    ]
    for words, expected in steps:
        (line,) = re.findall("Next: (.*)", cli(*words, *where).output)
        following = parse(line)
        assert (following.COMMAND, line.endswith("/a b'")) == (expected, True)
        if words[0] == "propagate":
            assert (following.label_fraction, following.choose, following.seed) == (0.25, "random", 3)


def test_a_resume_command_needs_neither_python_nor_the_config_file(workspace, tmp_path):
    (tmp_path / "mine.toml").write_text("ratios = [1, 1.5]\nsettle = 0.4\ncheckpoint-seconds = 7")
    options = {"jitter": 0, "propagate": False, "label_fraction": 0.1, "config": tmp_path / "mine.toml"}
    run = mvseg_cli.finetune(workspace, "semantic", steps=1, **TINY | options)
    (tmp_path / "mine.toml").unlink()
    assert parse(run.resume_command()).checkpoint_seconds == 7
    assert "semantic: already trained" in cli(*run.resume_command().split()[1:]).output


def test_a_new_setting_is_one_line_and_rebuilds_nothing(workspace, monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(PairSettings):
        least_pixels: Count = setting(7, "Added in a later version.")  # noqa: RUF009

    seen = []
    command = Command(Later, lambda workspace, settings: seen.append(settings), "workspace", as_json=False)
    assert re.search(r"--least-pixels INTEGER +Added.*default: 7", CliRunner().invoke(command, ["--help"]).output)
    CliRunner().invoke(command, ["--least-pixels", "9"])
    assert (seen[0].least_pixels, seen[0].words()) == (9, ["pairs", "--least-pixels", "9"])
    assert "| `--least-pixels` | 7 | Added in a later version. |" in make_options._table([Later], ["Default"])

    later_pairs = takes(Later)(pairs.run)
    assert inspect.signature(later_pairs).parameters["least_pixels"].annotation == Count
    before = modification_times(workspace.root)
    assert all(later_pairs(workspace)[0].has("shards") for _ in range(2))
    assert modification_times(workspace.root) == before
    assert not later_pairs(workspace, least_pixels=9)[0].has("shards")


@pytest.mark.parametrize(
    "name", ["render", "import_data", "pairs", "precompute", "remap", "propagate", "pretrain", "finetune", "evaluate"]
)
def test_public_functions_have_real_signatures(name):
    function = getattr(mvseg_cli, name)
    parameters = inspect.signature(function).parameters.values()
    assert all(p.annotation is not p.empty and p.kind is not p.VAR_KEYWORD for p in parameters)
    assert pickle.loads(pickle.dumps(function)) is function


def test_a_type_checker_sees_the_settings(tmp_path):
    lines = [
        "import mvseg_cli",
        "mvseg_cli.pairs('w', 'room', iou=(0.2, 0.7))[0].pairs()",
        "mvseg_cli.finetune('w', 'dms46', epochs=2).name",
        "mvseg_cli.pairs('w', max_angel=3)",
        "mvseg_cli.render('w', 'demo', grid='wide')",
        "mvseg_cli.finetune('w', 'semantic', epochs=2)",
    ]
    (tmp_path / "program.py").write_text("\n".join(lines))
    result = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "program.py"], cwd=PACKAGE.parent, capture_output=True, text=True
    )
    assert re.findall(r"program.py:(\d+): error", result.stdout) == ["4", "5", "6"], result.stdout + result.stderr
