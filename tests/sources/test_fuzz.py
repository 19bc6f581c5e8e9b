"""Whatever happens to a file, its parser gives a result or an MvsegError."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mvseg_cli import MvsegError
from mvseg_cli.labels.maps import MapFile
from mvseg_cli.labels.spaces import known_space, read_class_list
from mvseg_cli.rendering.navmesh import read_navmesh
from mvseg_cli.sources.masks import read_masks
from mvseg_cli.sources.matrices import read_intrinsics, read_poses
from mvseg_cli.sources.meshes import gltf, obj, ply
from mvseg_cli.sources.scans import avd
from tests.sources.test_meshes import mixed_ply, quarters_seen, textured

EDITS = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 3),
        st.sampled_from([b"", b"9", b"-", b"0", b"\xff", b"\x7f", b"\n", b",", b"nan", b"99999999999"]),
    ),
    min_size=1,
    max_size=3,
)
COCO = {
    "images": [{"id": 1, "file_name": "a.png", "height": 4, "width": 4}],
    "categories": [{"id": 1, "name": "cat"}],
    "annotations": [
        {"image_id": 1, "category_id": 1, "segmentation": s} for s in ([[0, 0, 3, 0, 3, 3]], {"counts": "448"})
    ],
}


def draw_mesh(load):
    return lambda path: quarters_seen(load(path).mesh)


PARSERS = {
    "binary.ply": (mixed_ply("binary_little_endian"), draw_mesh(ply.load)),
    "ascii.ply": (mixed_ply("ascii"), draw_mesh(ply.load)),
    "a.obj": (b"o a\nv 0 0 0 1 1 1\nv 1 0 0\nv 1 1 0\nvt 0 0\nf 1/1 2/1 -1/1\n", draw_mesh(obj.load)),
    "a.glb": (None, draw_mesh(gltf.load)),
    "a.navmesh": (None, read_navmesh),
    "poses.txt": (b"# poses\n1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1\n", read_poses),
    "K.txt": (b"5 0 2\n0 5 2\n0 0 1\n", read_intrinsics),
    "classes.csv": (b'id,name\n1,wall\n2,"a, b"\n', read_class_list),
    "map.csv": (
        b"id,name,ade20k_id\n93,wall,1\n40,floor,4\n",
        lambda path: MapFile(path).for_space(known_space("replica")),
    ),
    "coco.json": (json.dumps(COCO).encode(), lambda path: [mask.draw() for mask in read_masks(path, None, None)]),
}


@pytest.mark.parametrize("name", PARSERS)
@settings(max_examples=150)
@given(edits=EDITS, length=st.just(1.0) | st.floats(0, 1))
def test_parsers_never_crash(request, tmp_path, name, edits, length):
    data, parse = PARSERS[name]
    if name == "a.glb":
        data = textured(tmp_path / name, material={"alphaMode": "MASK"}).read_bytes()
    elif name == "a.navmesh":
        data = (request.getfixturevalue("shared") / "habitat/scenes/simple_room/simple_room.navmesh").read_bytes()
    data = bytearray(data)
    for place, removed, inserted in edits:
        at = int(place * len(data))
        # Binary files keep their length, or the damage would never get past the first size check.
        data[at : at + (len(inserted) if name in ("a.glb", "a.navmesh") else removed)] = inserted
    (tmp_path / name).write_bytes(data[: round(length * len(data))])
    with contextlib.suppress(MvsegError):
        assert parse(tmp_path / name) is not None


@pytest.mark.parametrize("element", ["vertex", "face"])
def test_a_count_in_a_header_is_refused_before_it_is_allocated(tmp_path, element):
    for count, message in ((10**12, "the limit is"), (40_000_000, "shorter than its header")):
        (tmp_path / "a.ply").write_bytes(
            mixed_ply("ascii").replace(f"{element} ".encode(), f"{element} {count}\r\ncomment ".encode(), 1)
        )
        with pytest.raises(MvsegError, match=message):
            ply.load(tmp_path / "a.ply")


@pytest.mark.parametrize("length", [0, 60, 140, 200])
def test_a_truncated_mat_file_is_named(tmp_path, length):
    from scipy.io import savemat

    savemat(tmp_path / "image_structs.mat", {"image_structs": list(range(99)), "scale": 1})
    (tmp_path / "image_structs.mat").write_bytes((tmp_path / "image_structs.mat").read_bytes()[:length])
    with pytest.raises(MvsegError, match=r"image_structs\.mat cannot be read"):
        avd.read(tmp_path)
