import shutil

import h5py
import numpy as np
import pytest

import mvseg_cli
from mvseg_cli import MvsegError, Workspace
from tests.helpers import brute_force_overlaps, cli, data_files, modification_times, plain_iou, plain_projection


def test_shards_of_the_real_scan_equal_brute_force(kitchen, tmp_path):
    workspace = shutil.copytree(kitchen.folder.parents[1], tmp_path / "w")
    mvseg_cli.pairs(workspace)
    (scene,) = mvseg_cli.precompute(workspace)
    views, regions, paths = scene.views, scene.layer("regions"), sorted(scene.folder.glob("shards/*.h5"))
    assert sum(path.stat().st_size for path in paths) / scene.pairs().selected.sum() <= 20_000
    with h5py.File(paths[0]) as shard:
        assert shard["projection"].attrs["stride"] == 4
        for pair in (0, 60, 120):
            a, b = shard["a"][pair], shard["b"][pair]
            projection = plain_projection(views.depth(a), scene.cameras[a], views.depth(b), scene.cameras[b])
            cells = shard["projection"][pair]
            np.testing.assert_array_equal(cells, projection[2::4, 2::4])
            rows = slice(*shard["overlap_start"][pair : pair + 2])
            stored = zip(
                shard["overlap_region_a"][rows],
                shard["overlap_region_b"][rows],
                shard["overlap_iou"][rows],
                strict=True,
            )
            expected = brute_force_overlaps(regions.image(a).ravel()[projection] * (projection >= 0), regions.image(b))
            assert {(i, j): iou for i, j, iou in stored} == pytest.approx(expected)
            warped, target = views.color(a).reshape(-1, 3)[cells[cells >= 0]], views.color(b)[2::4, 2::4][cells >= 0]
            assert np.corrcoef(warped.ravel(), target.ravel())[0, 1] > 0.6


def test_plain_h5py_reads_what_we_read(built_room):
    with h5py.File(sorted(built_room.folder.glob("views/*.h5"))[1]) as file:
        np.testing.assert_array_equal(file["color"][3], built_room.views.color(35))
        np.testing.assert_array_equal(file["depth"][3], built_room.views.depth(35))
        assert file["world_from_camera"].dtype == np.float64
    with h5py.File(built_room.folder / "pairs.h5") as file:
        assert set(file) == {"a", "b", "distance", "angle", "iou", "selected"}
        assert (file["a"][:] < file["b"][:]).all()


def test_exact_scores_equal_the_definition(workspace):
    (scene,) = mvseg_cli.pairs(workspace, exact=True)
    table = scene.pairs()
    for row in range(0, len(table.a), 3):
        assert table.iou[row] == pytest.approx(plain_iou(scene, table.a[row], table.b[row]), abs=1e-3)


def test_the_data_does_not_depend_on_the_workers(tmp_path, room_file, built_room):
    workspace = Workspace(tmp_path, workers=5)
    mvseg_cli.render(workspace, room_file, size="64x48", grid=1.0)
    assert data_files(mvseg_cli.precompute(workspace)[0].folder) == data_files(built_room.folder)


def test_a_second_run_does_nothing_and_a_change_rebuilds_only_what_follows(workspace, room_file):
    def changed(*words):
        before = modification_times(workspace.root)
        output = cli(*words, "-w", workspace.root).output
        touched = modification_times(workspace.root).items() - before.items()
        return {path.stem if path.name == "pairs.h5" else path.parent.name for path, _ in touched}, output

    assert not changed("render", "--scene", room_file, "--size", "64x48", "--grid", 1)[0]
    assert not changed("pairs")[0] | changed("precompute")[0]
    touched, output = changed("pairs", "--iou", 0.2, 0.4)
    assert (touched, "reused scores" in output) == ({"pairs"}, True)
    with pytest.raises(MvsegError, match=r"stale.*precompute"):
        workspace.scene("room").shards.read(0)
    assert changed("precompute")[0] == changed("precompute", "--stride", 2)[0] == {"shards"}
    assert changed("precompute", "--stride", 2, "--scale", 30)[0] == {"regions", "shards"}
    assert not changed("render", "--scene", room_file, "--size", "64x48", "--grid", 1, "--holdout", 0)[0]
    scene = workspace.scene("room")
    assert not scene.held_out()
    assert sum(len(h5py.File(path)["a"]) for path in scene.folder.glob("shards/*.h5")) == scene.pairs().selected.sum()


def test_views_are_replaced_only_on_request_and_users_files_never(workspace, room_file):
    folder = workspace.scene("room").folder
    mine = [folder / "notes.txt", folder / "views/00000-deadbeef.h5", folder / "shards/mine.h5"]
    for path in mine:
        path.write_text("mine")
    words = "render", "--scene", room_file, "--size", "32x24", "--grid", 1, "-w", workspace.root
    assert "another size" in cli(*words, fails=True).output
    cli(*words, "--overwrite")
    assert list(workspace.scene("room").contents) == ["views", "instance", "material", "semantic"]
    assert list(folder.glob("shards/*")) == mine[2:]
    assert not (folder / "pairs.h5").exists()
    assert all(path.read_text() == "mine" for path in mine)


def test_crowded_views_keep_their_scores_in_groups_and_all_are_scored_on_request(workspace, monkeypatch):
    def scores(*options):
        output, table = cli("pairs", *options, "-w", workspace.root).output, workspace.scene("room").pairs()
        return output, dict(zip(zip(table.a, table.b, strict=True), table.iou, strict=True))

    monkeypatch.setattr("mvseg_cli.geometry.pairing._LEAST_PAIRS", 1)
    output, some = scores("--max-per-view", 2, "--max-angle", 91)
    assert "random groups" in output
    assert "reused scores" in scores("--max-per-view", 2, "--max-angle", 91, "--iou", 0.2, 0.4)[0]
    every = scores("--max-per-view", 0, "--max-angle", 91)[1]
    assert some.items() < every.items()
    assert scores("--max-per-view", 2, "--max-angle", 91)[1] == every


def test_an_empty_band_suggests_one_that_is_not(workspace):
    output = cli("pairs", "--iou", 0.98, 0.99, "-w", workspace.root).output
    assert "The band is empty" in output
    cli(*output.split("`")[1].split()[1:])
    assert workspace.scene("room").pairs().selected.any()


def test_a_split_file_names_views_either_way(workspace, room_file, tmp_path):
    (tmp_path / "split.csv").write_text("File;Split\n000003.png;TEST\nroom-000005.png;val\n")
    (scene,) = mvseg_cli.render(workspace, room_file, size="64x48", grid=1, split=tmp_path / "split.csv")
    assert scene.manifest.held_out == {"validation": [5], "test": [3]}


def test_a_split_option_wins_over_a_configs_holdout(workspace, room_file, tmp_path):
    (tmp_path / "split.csv").write_text("view,split\n3,test\n")
    (tmp_path / "room.toml").write_text(f'source = "{room_file}"\nsize = "64x48"\ngrid = 1\nholdout = 0.5')
    assert mvseg_cli.render(workspace, tmp_path / "room.toml", split=tmp_path / "split.csv")[0].held_out() == [3]


def test_export_reads_back_exactly(workspace, tmp_path):
    for folder, source in ((tmp_path / "first", workspace.root), (tmp_path / "second", tmp_path / "again")):
        cli("export", folder, "-w", source)
        if source == workspace.root:
            cli("import", folder, "-w", tmp_path / "again")
            cli("pairs", "-w", tmp_path / "again")
    first, second = (
        {p.relative_to(f): p.read_bytes() for p in f.rglob("[!.]*.*")}
        for f in (tmp_path / "first", tmp_path / "second")
    )
    assert {path.parts[1] for path in first} == {
        "rgb",
        "depth",
        "pose",
        "instance",
        "semantic",
        "material",
        "regions",
        "intrinsics.txt",
        "classes.csv",
        "pairs.csv",
        "views.csv",
    }
    assert first == second


def test_export_leaves_a_folder_that_it_did_not_make(workspace, tmp_path):
    (tmp_path / "out/room").mkdir(parents=True)
    (tmp_path / "out/room/classes.csv").write_text("mine")
    assert "did not write" in cli("export", tmp_path / "out", "--overwrite", "-w", workspace.root, fails=True).output


def test_remap_keeps_the_source_reports_the_rest_and_follows_an_edited_table(workspace):
    output = cli("remap", "-w", workspace.root).output
    scene = workspace.scene("room")
    source = np.array([scene.layer("semantic").image(view) for view in range(len(scene))])
    remapped = np.array([scene.layer("remapped").image(view) for view in range(len(scene))])
    ids = scene.space("semantic").ids_by_name()
    assert set(remapped[source == ids["bed"]]) == {8}
    assert f"{np.mean(source == ids['gizmo']):.1%} of labelled pixels are left unmapped. Largest: gizmo" in output
    assert scene.contents["remapped-material"].names["Oak"] == "Wood"
    table = scene.folder / "remapped-map.csv"
    table.write_text(edited := table.read_text().replace("gizmo,", "gizmo,Painting"))
    (scene,) = mvseg_cli.remap(workspace)
    assert (scene.contents["remapped"].unmapped_share, table.read_text()) == (0, edited)


def test_import_follows_an_edited_split_and_otherwise_keeps_the_scenes_own(workspace, tmp_path):
    cli("export", tmp_path / "out", "-w", workspace.root)
    mvseg_cli.import_data(tmp_path / "w", tmp_path / "out", holdout=0)
    assert not mvseg_cli.import_data(tmp_path / "w", tmp_path / "out")[0].held_out()
    table = tmp_path / "out/room/views.csv"
    table.write_text(table.read_text().replace("test", "train").replace("000007.png,train", "000007.png,test"))
    assert mvseg_cli.import_data(tmp_path / "w", tmp_path / "out")[0].held_out() == [7]
