from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvseg_cli import MvsegError
from mvseg_cli.support.files import natural_key
from mvseg_cli.support.text import format_table, read_number_rows, read_table


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2 -3\n4 5 6e1",
        "\ufeff1.5\t2\t-3\r\n\r\n4\t5\t6E1\r\n",
        "Camera 2\nx,y,z\n1.5,2,-3 # first\n% note\n4, 5, 60,\n",
        "1,5;2;-3\n4;5;60",
        "[[1.5, 2, -3],\n [4, 5, 60]]",
    ],
)
def test_numbers_as_people_save_them(tmp_path, text):
    (tmp_path / "a").write_text(text, newline="")
    assert read_number_rows(tmp_path / "a") == [[1.5, 2, -3], [4, 5, 60]]


@pytest.mark.parametrize("text", ["1 2 3 4\n1 O 3 4", "1 2 3 4\nl 2 3 4", "\nl 2 3 4\n1 2 3 4"])
def test_a_typing_slip_is_never_skipped(tmp_path, text):
    (tmp_path / "a").write_text(text)
    with pytest.raises(MvsegError, match="line 2"):
        read_number_rows(tmp_path / "a")


@given(st.text("=+-@'\",;a ", min_size=1).filter(lambda name: name == name.strip()))
def test_names_stay_text_and_read_back(tmp_path, name):
    (tmp_path / "a").write_bytes(format_table(["id", "name"], [(1, name)]))
    assert (tmp_path / "a").read_text().splitlines()[1][2:].removeprefix('"')[0] not in "=+-@"
    assert read_table(tmp_path / "a", {"id": (), "name": ()}, [["id"], ["name"]])[0]["name"] == name


def test_numbers_sort_as_numbers():
    names = ["1.25.png", "1.5.png", "2.png", "10.png", "f2.png", "F10.png"]
    assert [path.name for path in sorted(map(Path, reversed(names)), key=natural_key)] == names
