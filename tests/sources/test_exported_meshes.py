"""Meshes as modelling programs export them."""

import shutil

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.labels.maps import MapFile, default_map, format_map
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.sources.meshes import gltf, obj, ply
from mvseg_cli.sources.meshes.polygons import triangulate
from tests.helpers import Glb, cli, save_image
from tests.sources.test_meshes import BLUE, GREEN, QUARTERS, RED, YELLOW, mixed_ply, quarters_seen, textured

SQUARE = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nusemtl m\nf 1/1 2/2 3/3 4/4\n"


def area_of(mesh):
    return trimesh.Trimesh(mesh.vertices, mesh.triangles, process=False).area


@given(st.lists(st.lists(st.floats(0.2, 3), min_size=3, max_size=12), min_size=1, max_size=4), st.integers(0, 99))
def test_triangles_cover_each_polygon_and_face_its_way(stars, seed):
    turn, outlines, areas = Rotation.random(random_state=seed).as_matrix(), [], []
    for radii in stars:
        angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
        outlines.append(np.column_stack([radii * np.cos(angles), radii * np.sin(angles), 0 * angles]) @ turn.T)
        areas.append(np.dot(radii, np.roll(radii, 1)) * np.sin(angles[1]) / 2)
    vertices = np.concatenate(outlines)
    corners, polygon, _ = triangulate(np.array(list(map(len, stars))), np.arange(len(vertices)), vertices)
    a, b, c = vertices[corners.T]
    signed = np.cross(b - a, c - a) @ turn[:, 2] / 2
    assert signed.min() > -1e-9
    np.testing.assert_allclose(np.bincount(polygon, signed), areas)


def test_a_doorway_stays_open_in_obj_and_ply(cases, tmp_path):
    wall = obj.load(cases / "meshes/wall_with_doorway.obj").mesh
    header = "ply\nformat ascii 1.0\nelement vertex 8\nproperty float x\nproperty float y\nproperty float z\n"
    header += "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
    rows = "".join("{} {} {}\n".format(*vertex) for vertex in wall.vertices)
    (tmp_path / "a.ply").write_text(f"{header}{rows}8 7 6 5 4 3 2 1 0\n")
    assert area_of(wall) == area_of(ply.load(tmp_path / "a.ply").mesh) == 8


def test_vertex_colours_are_linear_like_factors(cases):
    for name in ("color0", "factor"):
        assert quarters_seen(gltf.load(cases / f"meshes/{name}.glb").mesh) == [[123] * 3] * 4


def test_default_morph_weights_apply_and_a_node_overrides_them(cases, tmp_path):
    assert gltf.load(cases / "meshes/morph.glb").mesh.vertices[:, 2].tolist() == [1] * 4
    file = Glb()
    file.quad(targets=[{"POSITION": file.accessor([[0, 0, z]] * 4)} for z in (1, 10)])
    file.json["meshes"][0]["weights"] = [1, 1]
    mesh = gltf.load(file.save(tmp_path / "a.glb", nodes=[{"mesh": 0, "weights": [0.5, 0.25]}])).mesh
    assert mesh.vertices[:, 2].tolist() == [3] * 4


def test_a_hidden_node_hides_its_children(cases, tmp_path):
    with pytest.raises(MvsegError, match="no faces"):
        gltf.load(cases / "meshes/hidden.glb")
    file = Glb()
    file.quad()
    hidden = {"children": [1], "extensions": {"KHR_node_visibility": {"visible": False}}}
    nodes = [hidden, {"mesh": 0}, {"mesh": 0, "translation": [0, 0, 5]}]
    mesh = gltf.load(file.save(tmp_path / "a.glb", nodes=nodes, extensionsRequired=["KHR_node_visibility"])).mesh
    assert mesh.vertices[:, 2].tolist() == [5] * 4


def test_joints_and_not_its_node_place_a_skinned_mesh(tmp_path):
    file, bind = Glb(), np.tile(np.eye(4), (2, 1, 1))
    file.quad()["attributes"] |= {
        "JOINTS_0": file.accessor([[0, 1, 0, 0]] * 4, np.uint16),
        "WEIGHTS_0": file.accessor([[1, 0, 0, 0], [0, 1, 0, 0], [0.5, 0.5, 0, 0], [1, 0, 0, 0]]),
    }
    bind[1, 2, 3] = -1
    view = file.view(bind.mT.astype(np.float32).tobytes())
    file.json["accessors"].append({"bufferView": view, "componentType": 5126, "count": 2, "type": "MAT4"})
    skin = {"joints": [1, 2], "inverseBindMatrices": len(file.json["accessors"]) - 1}
    joints = [{"translation": [0, 0, 2], "children": [2]}, {"translation": [0, 0, 5]}]
    file.save(tmp_path / "a.glb", nodes=[{"mesh": 0, "skin": 0, "translation": [9, 9, 9]}, *joints], skins=[skin])
    assert gltf.load(tmp_path / "a.glb").mesh.vertices.tolist() == [[-1, -1, 2], [1, -1, 6], [1, 1, 4], [-1, 1, 2]]


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_a_ply_header_may_end_its_lines_with_carriage_returns(cases, tmp_path, encoding):
    (tmp_path / "a.ply").write_bytes(mixed_ply(encoding).replace(b"\r\n", b"\r"))
    assert ply.load(tmp_path / "a.ply").mesh.labels["instance"].tolist() == [300, 5, 5]
    assert area_of(ply.load(cases / "meshes/cr_header.ply").mesh) == 0.5


@pytest.mark.parametrize("reference", ["C:\\Users\\me\\maps\\Wood.png", "/home/me/maps/wood.png", "../maps/wood.png"])
def test_a_texture_is_found_by_name_within_the_meshs_folder(tmp_path, reference):
    save_image(tmp_path / "maps/wood.png", QUARTERS * 0)
    save_image(tmp_path / "room/old/wood.png", QUARTERS * 0)
    save_image(tmp_path / "room/maps/wood.png", QUARTERS)
    (tmp_path / "room/a.mtl").write_text(f"newmtl m\nmap_Kd {reference}\n")
    (tmp_path / "room/a.obj").write_text(f"mtllib D:\\export\\a.mtl\n{SQUARE}")
    for loaded in (
        obj.load(tmp_path / "room/a.obj"),
        gltf.load(textured(tmp_path / "room/a.glb", image={"uri": reference})),
    ):
        assert quarters_seen(loaded.mesh) == [RED, GREEN, BLUE, YELLOW]
    (tmp_path / "room/maps").rename(tmp_path / "room/new")
    with pytest.raises(MvsegError, match=r"may be .*new.* or .*old"):
        obj.load(tmp_path / "room/a.obj")


@pytest.mark.parametrize("case", ["no-mtl", "not-found"])
def test_an_untextured_render_is_offered(cases, tmp_path, case):
    (tmp_path / "poses.txt").write_text("1 0 0 0  0 -1 0 1  0 0 -1 1  0 0 0 1")
    words = "render", "--scene", cases / "missing-material" / case, "-w", tmp_path, "--poses", tmp_path / "poses.txt"
    assert "--skip-missing-textures" in cli(*words, fails=True).output
    cli(*words, "--skip-missing-textures", "--up", "y", "--size", "32x24")
    assert mvseg_cli.Workspace(tmp_path).scene(case).views.color(0).max() > 100


def test_views_of_a_concave_mesh_that_were_drawn_as_fans_are_replaced_on_request(room_file, tmp_path, monkeypatch):
    path = shutil.copytree(room_file.parent, tmp_path / "mesh") / room_file.name
    with path.open("a") as file:
        file.write("\no screen\nv 0 2 1\nv 0.5 2.4 1\nv 1 2 1\nv 0.5 2.5 1\nf -4 -3 -2 -1\n")
    with monkeypatch.context() as patch:
        patch.setattr("mvseg_cli.sources.meshes.polygons._folded_fans", lambda *_: np.empty(0, int))
        (old,) = mvseg_cli.render(tmp_path / "w", path, size="64x48", grid=1)
    pixels = old.layer("semantic").pixels_by_id()[screen := old.space("semantic").ids_by_name()["screen"]]
    assert not mvseg_cli.render(tmp_path / "w", path, size="64x48", grid=1)[0].built
    (new,) = mvseg_cli.render(tmp_path / "w", path, size="64x48", grid=1, overwrite=True)
    assert 0 < new.layer("semantic").pixels_by_id()[screen] < pixels / 2


def test_one_scenes_edited_table_serves_a_scene_with_other_classes(tmp_path):
    first, second = LabelSpace.numbering(["bed", "gizmo", "wall"]), LabelSpace.numbering(["gizmo", "sofa", "wall"])
    table = format_map(first, default_map(first, "ade20k")).decode()
    (tmp_path / "map.csv").write_text(table.replace("gizmo,", "gizmo,lamp").replace("wall,wall", "wall,"))
    assert MapFile(tmp_path / "map.csv").for_space(second).by_name(second) == {"gizmo": "lamp", "sofa": "sofa"}
    (tmp_path / "map.csv").write_text("name,ade20k_name\ngizmo,lamp\n")
    assert MapFile(tmp_path / "map.csv").for_space(second).by_name(second) == {"gizmo": "lamp"}
