import csv

import numpy as np
import pytest

from mvseg_cli import MvsegError
from mvseg_cli.labels.class_lists import read_class_list
from mvseg_cli.labels.maps import MapFile, default_map
from mvseg_cli.labels.names import class_name
from mvseg_cli.labels.spaces import LabelSpace, dms46_weights, dms52_ids, known_space, table

SAVED_AS = {
    "clean": str,
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "capitals": str.upper,
    "title and blank rows": lambda text: "My classes,,\n\n" + text.replace("\n", "\n,,\n"),
    "padded": lambda text: text.replace(",", " , "),
}


def test_the_tables_hold_the_papers_counts():
    assert [len(default_map(known_space(name), "ade20k").ids) for name in ("replica", "avd")] == [52, 47]
    assert (len(known_space("ade20k").classes), len(dms46_weights()), len(dms52_ids())) == (150, 46, 52)


@pytest.mark.parametrize("name", ["ade20k", "replica", "avd", "dms"])
def test_the_shipped_tables_equal_their_sources(shared, name):
    with (shared.parent / "tables" / f"{name}.csv").open() as file:
        for ours, source in zip(table(name), csv.DictReader(file), strict=True):
            assert ours["name"].startswith(source["name"])
            assert all(ours[key] == value for key, value in source.items() if key not in ("name", "synonyms"))


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_spreadsheets_save_them(tmp_path, save):
    (tmp_path / "a.csv").write_text(save("id,name,ade20k_id\n93,wall,1\n76,sofa,24\n1,backpack,\n"), newline="")
    assert MapFile(tmp_path / "a.csv").for_space(known_space("replica")).ids == {93: 1, 76: 24}
    assert read_class_list(tmp_path / "a.csv").space.name == "replica"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,ade20k_name\nwall,wal", "line 2: 'wal'"),
        ("name,ade20k_id\nwall,151", "no id 151"),
        ("name,ade20k_id,ade20k_name\nwall,1,floor", "id 1 is 'wall'"),
        ("name,target\nwall,a\nWall,b", "mapped twice"),
        ("name,target\nmoon,a", "none of the scene's classes"),
        ("93,1", "needs a header"),
        ("id,target\n#REF!,a", "line 2: id must be"),
    ],
)
def test_a_doubtful_map_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(MvsegError, match=message):
        MapFile(tmp_path / "a.csv").for_space(known_space("replica"))


def test_an_id_stands_in_for_a_name_only_in_a_public_list(tmp_path):
    (tmp_path / "a.csv").write_text("id,name,ade20k_id\n93,Wand,1\n40,floor,4\n")
    file = MapFile(tmp_path / "a.csv")
    assert file.for_space(known_space("replica")).ids == {93: 1, 40: 4}
    assert file.for_space(LabelSpace(classes={93: "cat", 2: "floor"})).ids == {2: 4}


def test_a_class_at_zero_is_stored_at_the_lowest_free_id(tmp_path):
    (tmp_path / "a.csv").write_text("0,wall\n1,floor\n2,unlabelled\n")
    class_list = read_class_list(tmp_path / "a.csv")
    assert class_list.space.classes == {1: "floor", 3: "wall"}
    assert class_list.check(np.array([[0, 1, 2]]), "a mask").tolist() == [[3, 1, 0]]


def test_names_map_exactly_or_by_synonym_and_doubtful_ones_do_not():
    space = LabelSpace.numbering(["Walls", "couch", "CoffeeTable", "table", "bed_140x190", "glass", "can", "table leg"])
    expected = {"Walls": "wall", "couch": "sofa", "CoffeeTable": "coffee table", "table": "table", "bed_140x190": "bed"}
    assert default_map(space, "ade20k").by_name(space) == expected


def test_class_names_lose_their_counters():
    names = ["sofa_012", "sofa_012.3", "Chair.001", "bed_140x190_004", "Mesh_7", "12"]
    assert list(map(class_name, names)) == ["sofa", "sofa", "Chair", "bed_140x190", "", ""]
