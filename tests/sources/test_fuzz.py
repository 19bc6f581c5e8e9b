"""Whatever happens to a file, its parser gives a result or an MvsegError."""

import contextlib
import gzip
import io
import json
from base64 import b64encode

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mvseg_cli import MvsegError
from mvseg_cli.labels.class_lists import read_class_list
from mvseg_cli.labels.maps import MapFile
from mvseg_cli.labels.spaces import known_space
from mvseg_cli.rendering.navmesh import read_navmesh
from mvseg_cli.sources.masks.mask_sets import read_masks
from mvseg_cli.sources.matrices import read_intrinsics, read_poses
from mvseg_cli.sources.meshes import gltf, obj, ply, replica
from mvseg_cli.sources.photos import read_dms
from mvseg_cli.sources.scans import avd, nerfstudio, nice_slam, record3d, scanner_app
from mvseg_cli.support.errors import reading
from mvseg_cli.support.images import decode, encode, encode_png, read_depth
from tests.helpers import Glb, save_image
from tests.sources.test_meshes import QUARTERS, mixed_ply, quarters_seen, textured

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
CVAT = (
    b'<annotations><image name="a.png" width="4" height="4"><polygon label="a" z_order="1" points="0,0;3,0;3,3"/>'
    b'<mask label="b" left="0" top="1" width="2" height="2" rle="1, 3"/></image></annotations>'
)


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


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
    **{
        f"a.{kind}": (encode(Image.fromarray(QUARTERS[..., :3]), kind), decode)
        for kind in ("png", "jpeg", "tiff", "bmp")
    },
    "labelmap.txt": (b"# label:color_rgb\nbackground:0,0,0::\nwall:1,2,3::\n", read_class_list),
    "cvat.xml": (CVAT, lambda path: [mask.draw() for mask in read_masks(path, None, None).masks]),
    "a.npy": (npy_bytes(np.ones((3, 3))), read_depth),
    "coco.json": (json.dumps(COCO).encode(), lambda path: [mask.draw() for mask in read_masks(path, None, None).masks]),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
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


def test_a_parsers_own_bug_is_not_blamed_on_the_file():
    for bug in (TypeError, AttributeError):
        with pytest.raises(bug), reading("a.json", "JSON"):
            raise bug


def variations(content):
    """The JSON with each value in turn left out, or replaced by one of each other type."""
    yield from (None, True, -1, 1.5, 10**30, "text", [], [[]], [None], {}, {"a": 1})
    if isinstance(content, dict):
        for key, value in content.items():
            yield {other: own for other, own in content.items() if other != key}
            yield from (content | {key: changed} for changed in variations(value))
    elif isinstance(content, list):
        for index, value in enumerate(content[:2]):
            yield content[:index] + content[index + 1 :]
            yield from ([*content[:index], changed, *content[index + 1 :]] for changed in variations(value))


def gltf_json(folder):
    file = Glb()
    file.quad(material=0)
    sparse = {"count": 1, "indices": {"bufferView": 2, "componentType": 5123}, "values": {"bufferView": 0}}
    file.json["accessors"][0]["sparse"] = sparse
    use = {"index": 0, "extensions": {"KHR_texture_transform": {"offset": [0, 0], "scale": [1, 1], "rotation": 0}}}
    colors = {"baseColorTexture": use, "baseColorFactor": [1, 1, 1, 1]}
    instancing = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 0}}}
    image = file.view(encode_png(QUARTERS))
    (folder / "a.bin").write_bytes(file.binary)
    return file.json | {
        "buffers": [{"uri": "a.bin"}],
        "images": [{"bufferView": image}],
        "samplers": [{"wrapS": 10497, "magFilter": 9728}],
        "textures": [{"source": 0, "sampler": 0}],
        "materials": [{"name": "Oak", "pbrMetallicRoughness": colors, "alphaMode": "MASK", "alphaCutoff": 0.5}],
        "nodes": [{"name": "sofa", "children": [1], "scale": [1, 1, 1]}, {"mesh": 0, "extensions": instancing}],
        "scenes": [{"nodes": [0]}],
        "extensionsRequired": ["KHR_texture_transform"],
    }


def replica_info(path):
    (path.parent / "mesh_semantic.ply").write_bytes(mixed_ply("ascii"))
    return replica.load(path.parent / "mesh_semantic.ply")


def dms_index(path):
    path.with_name("info.json.gz").write_bytes(gzip.compress(path.read_bytes()))
    return read_dms(path.parent, None)


def nice_slam_camera(path):
    save_image(path.parent / "results/frame0.png", QUARTERS)
    (path.parent / "traj.txt").write_bytes(PARSERS["poses.txt"][0])
    return nice_slam.read(path.parent)


SHAPES = [("rectangle", [[0, 0], [2, 2]]), ("circle", [[1, 1], [2, 2]])]
LABELME = {"imageHeight": 4, "imageWidth": 4, "imagePath": "a.png"}
MASK = {
    "label": "cat",
    "shape_type": "mask",
    "points": [[0, 0], [1, 1]],
    "mask": b64encode(encode_png(QUARTERS)).decode(),
}
DMS_RECORD = {"label_path": "a.png", "openimages_metadata": {"OriginalURL": "a"}, "rotation_descriptor": [0] * 9}
draw_masks = PARSERS["coco.json"][1]
REGIONS = [{"points": [[0, 0], [90, 0], [9, 90]], "labels": ["a"]}, {"rle": [0, 0, 0, 64, 57], "brushlabels": ["b"]}]
RESULTS = [{"id": i, "original_width": 4, "original_height": 4, "value": value} for i, value in enumerate(REGIONS)]
LABEL_STUDIO = [{"data": {"image": "a.png"}, "annotations": [{"result": RESULTS, "was_cancelled": False}]}]
NERF_FRAME = {"file_path": "a.png", "depth_file_path": "a.png", "transform_matrix": np.eye(4).tolist()}
NERFSTUDIO = {"fl_x": 9, "w": 16, "h": 16, "k1": 0.1, "integer_depth_scale": 1, "frames": [NERF_FRAME]}
RECORD3D = {"K": [9, 0, 0, 0, 9, 0, 8, 8, 1], "poses": [[0, 0, 0, 1, 0, 0, 0]], "dw": 4, "dh": 4}
SCANNER_APP = {"intrinsics": [9, 0, 8, 0, 9, 8, 0, 0, 1], "cameraPoseARFrame": np.eye(4).ravel().tolist()}


def with_frames(layout, *names):
    def read(path):
        for name in names:
            save_image(path.parent / name, QUARTERS[..., :3], format="PNG")
        return layout.read(path.parent)

    return read


JSON_FILES = {
    "a.gltf": (gltf_json, gltf.load),
    "coco.json": (COCO, draw_masks),
    "shapes.json": (
        LABELME | {"shapes": [{"label": "a", "shape_type": k, "points": p} for k, p in SHAPES]},
        draw_masks,
    ),
    "mask.json": (LABELME | {"shapes": [MASK]}, draw_masks),
    "camera.json": ({"intrinsic_matrix": [5, 0, 0, 0, 5, 0, 2, 2, 1]}, read_intrinsics),
    "cam_params.json": ({"camera": {"fx": 5, "fy": 5, "cx": 2, "cy": 2, "scale": 1000}}, nice_slam_camera),
    "info_semantic.json": ({"classes": [{"id": 40, "name": "floor"}], "id_to_label": [-1, 40]}, replica_info),
    "tasks.json": (LABEL_STUDIO, draw_masks),
    "transforms.json": (NERFSTUDIO, with_frames(nerfstudio, "a.png")),
    "metadata.json": (RECORD3D, with_frames(record3d, "rgbd/0.jpg", "rgbd/0.depth")),
    "frame_0.json": (SCANNER_APP, with_frames(scanner_app, "frame_0.jpg", "depth_0.png")),
    "info.json": ([DMS_RECORD], dms_index),
}


@pytest.mark.parametrize("name", JSON_FILES)
def test_json_of_any_other_shape_is_read_or_refused(tmp_path, name):
    content, parse = JSON_FILES[name]
    content = content(tmp_path) if callable(content) else content
    (tmp_path / name).write_text(json.dumps(content))
    assert parse(tmp_path / name) is not None
    for changed in variations(content):
        (tmp_path / name).write_text(json.dumps(changed))
        with contextlib.suppress(MvsegError):
            parse(tmp_path / name)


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
