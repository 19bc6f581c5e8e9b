import shutil
import struct

import numpy as np
import pytest
import trimesh

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.geometry.camera import Camera, intrinsics_from_hfov, level_pose
from mvseg_cli.rendering.rasterizer import Rasterizer
from mvseg_cli.sources import demo
from mvseg_cli.sources.meshes import gltf, obj, ply
from mvseg_cli.sources.meshes.orientation import WORLD_FROM_FILE
from mvseg_cli.support.images import encode_png
from tests.helpers import Glb, box, save_image, write_room

QUARTERS = (
    np.uint8([[[255, 0, 0, 255], [0, 255, 0, 255]], [[0, 0, 255, 255], [255, 255, 0, 0]]]).repeat(8, 0).repeat(8, 1)
)
RED, GREEN, BLUE, YELLOW, NOTHING = [255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0], [0, 0, 0]


def quarters_seen(mesh):
    """The colours in the middle of each quarter of the 2 m square, in reading order."""
    mesh.baked = True
    frame = Rasterizer(mesh).render(
        Camera(intrinsics_from_hfov((64, 64), 90), level_pose(np.array([0, 0, 1]), 0)), (64, 64)
    )
    return frame.color[16::32, 16::32].reshape(4, 3).tolist()


def textured(path, material=None, use=None, sampler=None, node=None, image=None, uv_scale=1, **fields):
    file = Glb()
    file.quad(uv_scale, material=0)
    return file.save(
        path,
        images=[image or {"bufferView": file.view(encode_png(QUARTERS))}],
        samplers=[sampler or {}],
        textures=[{"source": 0, "sampler": 0}],
        materials=[{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0, **(use or {})}}, **(material or {})}],
        nodes=[{"mesh": 0, **(node or {})}],
        **fields,
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [RED, GREEN, BLUE, YELLOW]),
        ({"material": {"alphaMode": "MASK"}}, [RED, GREEN, BLUE, NOTHING]),
        ({"material": {"alphaMode": "BLEND"}}, [RED, GREEN, BLUE, YELLOW]),
        ({"node": {"rotation": [0, 1, 0, 0]}}, [NOTHING] * 4),
        ({"node": {"rotation": [0, 1, 0, 0]}, "material": {"doubleSided": True}}, [GREEN, RED, YELLOW, BLUE]),
        ({"node": {"scale": [-1, 1, 1]}}, [GREEN, RED, YELLOW, BLUE]),
        ({"use": {"extensions": {"KHR_texture_transform": {"offset": [0.5, 0]}}}}, [GREEN, RED, YELLOW, BLUE]),
        ({"uv_scale": 3}, [YELLOW, BLUE, GREEN, RED]),
        ({"uv_scale": 3, "sampler": {"wrapS": 33071, "wrapT": 33071}}, [YELLOW] * 4),
    ],
)
def test_gltf_materials(tmp_path, options, expected):
    assert quarters_seen(gltf.load(textured(tmp_path / "a.glb", **options)).mesh) == expected


def test_gltf_geometry_equals_trimesh(shared):
    for name in ("homes/2BedroomApartment.glb", "habitat/scenes/simple_room/simple_room.glb"):
        mesh, expected = gltf.load(shared / name).mesh, trimesh.load_scene(shared / name, process=False).to_mesh()
        ours = trimesh.Trimesh(mesh.vertices, mesh.triangles, process=False)
        np.testing.assert_allclose(np.sort(ours.triangles_center, 0), np.sort(expected.triangles_center, 0), atol=1e-5)
        assert np.linalg.det(ours.triangles).sum() == pytest.approx(np.linalg.det(expected.triangles).sum(), rel=1e-5)


def test_gltf_nodes_become_instances_and_classes(tmp_path):
    file = Glb()
    file.quad(material=0)
    copies = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": file.accessor([[0, 0, 5], [0, 0, 6]])}}}
    nodes = [
        {"name": "sofa_012", "children": [1, 2, 3], "translation": [10, 0, 0]},
        {"name": "sofa_012.0", "mesh": 0, "scale": [2, 2, 2]},
        {"name": "Mesh.004", "mesh": 0},
        {"name": "Cushion.001", "mesh": 0},
        {"name": "sofa_013", "mesh": 0, "extensions": copies},
    ]
    mesh = gltf.load(file.save(tmp_path / "a.glb", nodes=nodes, materials=[{"name": "Leather.002"}])).mesh
    assert mesh.labels["instance"][::2].tolist() == [1, 1, 2, 3, 4]
    assert [mesh.spaces["semantic"].classes[i] for i in mesh.labels["semantic"][::2]] == [
        "sofa",
        "sofa",
        "Cushion",
        "sofa",
        "sofa",
    ]
    assert mesh.spaces["material"].classes == {1: "Leather"}
    assert mesh.vertices[[2, 14, 18]].tolist() == [[12, 2, 0], [1, 1, 5], [1, 1, 6]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extensionsRequired": ["KHR_draco_mesh_compression"]}, "KHR_draco"),
        ({"image": {"uri": "data:image/x-basis;base64,c0ITAE0A"}}, "Basis.*<ID>.glb.*--renderer habitat"),
        ({"image": {"uri": "gone.png"}}, "gone.png', which is missing.*--skip-missing-textures"),
        ({"image": {"uri": "../secret.png"}}, "outside its folder"),
        ({"node": {"children": [0]}, "scenes": [{"nodes": [0]}]}, "two parents"),
        ({"node": {"translation": [float("nan"), 0, 0]}}, "NaN"),
    ],
)
def test_gltf_that_cannot_be_drawn_right_is_refused(tmp_path, options, message):
    with pytest.raises(MvsegError, match=message):
        gltf.load(textured(tmp_path / "a.glb", **options))


def test_hm3d_prefers_the_plain_mesh_and_needs_no_labels(shared, tmp_path):
    folder, original = tmp_path / "hm3d/train/00007-ABC", next(shared.glob("habitat/scenes/hm3d/*/*.basis.glb"))
    folder.mkdir(parents=True)
    textured(folder / "ABC.basis.glb", image={"uri": "data:;base64,c0ITAE0A"})
    with pytest.raises(MvsegError, match="Basis"):
        mvseg_cli.render(tmp_path / "w", "hm3d", data=tmp_path)
    shutil.copy(original, folder / "ABC.glb")
    (scene,) = mvseg_cli.render(tmp_path / "w", "hm3d/ABC", data=tmp_path, size="32x24", grid=2)
    assert (scene.name, scene.layers()) == ("00007-ABC", [])


def test_obj_with_relative_indices_and_a_texture(tmp_path):
    save_image(tmp_path / "Tex Tures" / "A.PNG", QUARTERS)
    (tmp_path / "my room.mtl").write_text("newmtl m\r\nKd 0 0 0\r\nmap_Kd -s 1 1 1 tex tures\\a.png\r\n")
    corners = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
    (tmp_path / "a.obj").write_text(
        f"mtllib my room.mtl\n{corners}usemtl m\nf -4/-4 -3/-3 -2/-2 -1/-1\nv 9 9 9\nvt 9 9\n"
    )
    assert quarters_seen(obj.load(tmp_path / "a.obj").mesh) == [RED, GREEN, BLUE, YELLOW]


def mixed_ply(encoding):
    header = f"ply\r\nformat {encoding} 1.0\r\nelement vertex 5\r\n" + "".join(
        f"property float {axis}\r\n" for axis in "xyz"
    )
    header += "property short label\r\nelement face 2\r\nproperty list uchar int vertex_indices\r\n"
    header += "property ushort object_id\r\nend_header\r\n"
    rows = [("fffh", (x, x % 2, 0, label)) for x, label in enumerate([7, 9, 9, -1, 9])] + [
        ("B3iH", (3, 0, 1, 2, 300)),
        ("B4iH", (4, 1, 2, 3, 4, 5)),
    ]
    order = ">" if "big" in encoding else "<"
    body = [
        " ".join(map(str, row)).encode() + b"\n" if encoding == "ascii" else struct.pack(order + kind, *row)
        for kind, row in rows
    ]
    return header.encode() + b"".join(body)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_with_mixed_polygons_and_labels(tmp_path, encoding):
    (tmp_path / "a.ply").write_bytes(mixed_ply(encoding))
    mesh = ply.load(tmp_path / "a.ply").mesh
    assert mesh.triangles.tolist() == [[0, 1, 2], [1, 2, 3], [1, 3, 4]]
    assert (mesh.labels["instance"].tolist(), mesh.labels["semantic"].tolist()) == ([300, 5, 5], [9, 9, 9])


@pytest.mark.parametrize("per_face", [False, True])
def test_ply_colours_as_trimesh_writes_them(tmp_path, per_face):
    wall = box((-1, -1, -1), (1, 1, 0))
    setattr(wall.visual, "face_colors" if per_face else "vertex_colors", [10, 200, 30, 255])
    wall.export(tmp_path / "a.ply")
    assert quarters_seen(ply.load(tmp_path / "a.ply").mesh) == [[10, 200, 30]] * 4


@pytest.mark.parametrize("up", WORLD_FROM_FILE)
def test_the_up_axis_is_found_from_a_labelled_floor(tmp_path, built_room, up):
    (scene,) = mvseg_cli.render(
        tmp_path / "w", write_room(tmp_path / "a.obj", WORLD_FROM_FILE[up].T), size="64x48", grid=1.0
    )
    np.testing.assert_allclose(scene.cameras.positions, built_room.cameras.positions)


@pytest.mark.parametrize("up", ["y", "z", "-y"])
def test_without_labels_the_up_axis_is_found_or_asked_for(tmp_path, up):
    trimesh.load_mesh(write_room(tmp_path / "a.obj", WORLD_FROM_FILE[up].T)).export(tmp_path / "a.ply")
    if up == "-y":
        with pytest.raises(MvsegError, match="--up"):
            mvseg_cli.render(tmp_path / "w", tmp_path / "a.ply")
    else:
        assert mvseg_cli.render(tmp_path / "w", tmp_path / "a.ply", size="32x24", grid=1)[0].views_record.up == up


@pytest.mark.parametrize(
    ("factor", "cure"), [(100, "--scale 0.01 for centimetres"), (1000, "--scale 0.001"), (0.01, "--scale")]
)
def test_a_scene_not_in_metres_is_refused_until_scaled(tmp_path, built_room, factor, cure):
    path = write_room(tmp_path / "a.obj", np.eye(3) * factor)
    with pytest.raises(MvsegError, match=cure):
        mvseg_cli.render(tmp_path / "w", path)
    assert len(mvseg_cli.render(tmp_path / "w", path, scale=1 / factor, size="32x24", grid=1)[0]) == len(built_room)


def test_the_built_in_scene_is_seeded_and_fully_labelled():
    first, again, other = (demo.load(seed).mesh for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.colors, again.colors)
    assert [m.color for m in first.materials] != [m.color for m in other.materials]
    assert (first.spaces["semantic"].name, first.spaces["material"].name) == ("replica", "dms")
    assert all(labels.min() > 0 and len(set(labels)) > 15 for labels in first.labels.values())
