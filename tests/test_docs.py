import re
import shlex
from pathlib import Path

import click
import pytest

import mvseg_cli
from mvseg_cli.cli import mvseg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_python_examples_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(ROOT / "docs/python.md", "python"):
        exec(block, names)
    assert names["loss"].isfinite()
    assert names["ids"].shape == names["photo"].shape[:2]
    assert names["labels"].shape == (1, 48, 64)


def test_every_public_name_is_documented():
    page = (ROOT / "docs/python.md").read_text()
    for name in mvseg_cli.__all__:
        assert f"`{name}" in page
        assert getattr(mvseg_cli, name).__doc__


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for line in (line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("mvseg ")):
        command, words = mvseg, shlex.split(line, comments=True)[1:]
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        assert command.make_context("mvseg", words)
