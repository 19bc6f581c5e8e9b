"""Files that once gave a wrong result with no message."""

import numpy as np
import pytest
import trimesh

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.labels.class_lists import read_class_list
from mvseg_cli.labels.maps import MapFile
from mvseg_cli.labels.spaces import LabelSpace
from tests.helpers import box, cli, write_photos, write_room

FEET = 1 / 0.3048
WALLS = (-9, -9, 18, 0.1), (-9, 9, 18, 0.1), (-9, -9, 0.1, 18), (9, -9, 0.1, 18)


@pytest.mark.parametrize(
    "text", ['1,wall\n2,"floor\n3,door\n', '1,wall\n2,"floor\n3,door\n4,"a, b"\n', '1,wall\n2,"floor']
)
def test_an_unclosed_quote_is_named(tmp_path, text):
    (tmp_path / "classes.csv").write_text(f"id,name\n{text}")
    with pytest.raises(MvsegError, match="line 3 opens a quote"):
        read_class_list(tmp_path / "classes.csv")


def test_a_name_may_start_with_a_hash_and_comments_stay_comments(tmp_path):
    (tmp_path / "a.csv").write_text("name,id\n# parts, by size\n#8 screw,1\n#note\nnut,2\n")
    (tmp_path / "b.csv").write_text("id,name\n1,#8 screw\n#3,old\n2,nut\n")
    for name in ("a.csv", "b.csv"):
        assert read_class_list(tmp_path / name).space.classes == {1: "#8 screw", 2: "nut"}


def test_a_star_maps_all_the_other_classes(tmp_path):
    (tmp_path / "map.csv").write_text("name,target_name\n*,background\n#8 screw,part\nsky,\n")
    source = LabelSpace.numbering(["#8 screw", "floor", "sky", "wall"])
    names = MapFile(tmp_path / "map.csv").for_space(source).by_name(source)
    assert names == {"#8 screw": "part", "floor": "background", "wall": "background"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("names", [["Tür", "Café"], ["Fußboden", "Œuvre €"], ["é", "b"]])
def test_a_spreadsheets_encodings_give_the_same_names(tmp_path, encoding, names):
    text = "\ufeff" * (encoding == "utf-16-be") + f"id\tname\r\n1\t{names[0]}\r\n2\t{names[1]}\r\n"
    (tmp_path / "classes.txt").write_bytes(text.encode(encoding))
    assert list(read_class_list(tmp_path / "classes.txt").space.classes.values()) == names


@pytest.mark.parametrize("shift", [1, 2])
def test_colour_and_depth_that_are_numbered_apart(workspace, built_room, tmp_path, shift):
    cli("export", tmp_path, "-w", workspace.root)
    (tmp_path / "room/views.csv").unlink()
    for path in sorted(tmp_path.glob("room/rgb/*"), reverse=True):
        path.rename(path.with_stem(f"{int(path.stem) + shift:06d}"))
    if shift == 2:
        with pytest.raises(MvsegError, match="unclear which files go together"):
            mvseg_cli.import_data(tmp_path / "w", tmp_path / "room")
        return
    (scene,) = mvseg_cli.import_data(tmp_path / "w", tmp_path / "room")
    for read in (lambda s: s.views.color(9), lambda s: s.views.depth(9), lambda s: s.cameras.world_from_camera):
        np.testing.assert_array_equal(read(scene), read(built_room))


def test_a_room_in_feet_is_told_by_its_ceiling(tmp_path):
    path = write_room(tmp_path / "room.obj", np.eye(3) * FEET)
    with pytest.raises(MvsegError, match=r"rooms are 8\.5 high. Pass --scale 0\.3048"):
        mvseg_cli.render(tmp_path / "w", path)
    assert len(mvseg_cli.render(tmp_path / "w", path, size=(32, 24), grid=1, scale=0.3048)[0].views_record.storeys) == 1


def test_a_tall_hall_in_metres_is_told_by_its_door(tmp_path):
    parts = {"floor_1": ((-9, -0.1, -9), (9, 0, 9)), "ceiling_1": ((-9, 8, -9), (9, 8.1, 9))}
    parts |= {f"wall_{i}": ((x, 0, z), (x + w, 8, z + d)) for i, (x, z, w, d) in enumerate(WALLS)}
    parts["front_door_1"] = (0, 0, 8.8), (1, 2.1, 9)
    trimesh.Scene({name: box(*bounds) for name, bounds in parts.items()}).export(tmp_path / "hall.glb")
    assert mvseg_cli.render(tmp_path / "w", tmp_path / "hall.glb", size=(32, 24), grid=4)


def test_two_folders_with_a_long_common_name_are_two_scenes(tmp_path):
    for count, end in ((4, "morning"), (5, "evening")):
        mvseg_cli.import_data(tmp_path / "w", write_photos(tmp_path / "sets" / f"{'capture ' * 8}{end}", count))
    mvseg_cli.import_data(tmp_path / "w", tmp_path / "sets")
    assert sorted(map(len, mvseg_cli.Workspace(tmp_path / "w").scenes())) == [4, 5]
