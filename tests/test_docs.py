import re
from pathlib import Path

import pytest

import mvseg_cli
from docs import make_options
from tests.helpers import parse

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
        assert parse(line)


def test_the_table_of_options_is_that_of_the_declarations():
    assert make_options.PAGE.read_text() == make_options.page(), "Run `make docs`."
