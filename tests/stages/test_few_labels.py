import itertools
import json
import shutil

import numpy as np
import pytest

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.models import features
from mvseg_cli.stages import surface
from mvseg_cli.stages.labels import add_labels
from mvseg_cli.stages.suggest import suggest
from tests.helpers import (
    TINY,
    cli,
    data_files,
    flip_bit,
    layer_images,
    plain_projection,
    read_image,
    repair,
    save_image,
)


def suggested(*arguments, **options):
    (result,) = suggest(*arguments, **options)
    return result.training + result.held_out


def labelme(path, *shapes):
    path.parent.mkdir(exist_ok=True)
    shapes = [{"label": label, "shape_type": kind, "points": points} for label, kind, points in shapes]
    path.write_text(json.dumps({"shapes": shapes, "imageHeight": 48, "imageWidth": 64}))


def test_suggest_label_propagate(unlabelled, workspace, built_room, tmp_path):
    root, truth = tmp_path / "scan", built_room.layer("semantic")
    views = suggested(root, 14, held_out=2)
    assert views == suggested(workspace, 14, held_out=2, out=tmp_path / "other")
    for view in views:
        name = f"room-{'held-out-' * (view in views[14:])}{view:06d}.png"
        np.testing.assert_array_equal(read_image(root / "to-label" / name), built_room.views.color(view))
        save_image(tmp_path / "masks" / name, truth.image(view).repeat(2, 0).repeat(2, 1))
    output = cli("labels", tmp_path / "masks", "--classes", tmp_path / "out/room/classes.csv", "-w", root).output
    assert "2 fell in the held-out split" in output
    (scene,) = mvseg_cli.propagate(root)
    assert scene.contents["propagated"].sources == sorted(views[:14])
    assert scene.layer("semantic").present().sum() == 16
    found, expected = (
        np.array([layer.image(v) for v in range(len(scene))]) for layer in (scene.layer("propagated"), truth)
    )
    assert (found > 0).mean() > 0.85
    assert (found == expected)[found > 0].mean() > 0.99
    assert not set(suggested(root, 5)) & set(views)


def test_suggested_views_give_better_labels_than_random_ones(workspace):
    def miou(**options):
        return mvseg_cli.propagate(workspace, label_fraction=0.04, **options)[0].contents["propagated"].miou

    assert miou() > np.mean([miou(choose="random", seed=seed) for seed in range(4)])


def test_labels_reach_surface_that_no_labelled_view_saw_and_pixels_with_no_depth(unlabelled, built_room, tmp_path):
    scan, truth = tmp_path / "out/room", np.array(layer_images(built_room, "semantic"))
    for path in scan.glob("depth/*.png"):
        save_image(path, read_image(path) * (np.arange(64) % 16 >= 3).astype(np.uint16))
    (scene,) = mvseg_cli.import_data(tmp_path / "w", scan)
    sources, held_out = suggested(tmp_path / "w", 4), scene.held_out()[:3]
    for view in sources + held_out:
        save_image(tmp_path / f"masks/{view:06d}.png", np.uint8(truth[view]))
    add_labels(tmp_path / "w", tmp_path / "masks", classes=scan / "classes.csv")
    output = cli("propagate", "-w", tmp_path / "w").output
    scene = mvseg_cli.Workspace(tmp_path / "w").scene("room")
    found, training = np.array(layer_images(scene, "propagated")), scene.split("train")
    depths = np.array(list(map(scene.views.depth, range(len(scene)))))
    seen = np.zeros(found.shape, bool)
    for view, source in itertools.product(range(len(scene)), sources):
        seen[view] |= plain_projection(depths[source], scene.cameras[source], depths[view], scene.cameras[view]) >= 0
    assert (found == truth)[seen].mean() > 0.97
    assert (found == truth)[~seen & (depths > 0)].mean() > 0.85
    assert (found == truth)[depths == 0].mean() > 0.85
    confidence = np.array(list(map(scene.layer("propagated").confidence, range(len(scene)))))
    assert confidence[found == truth].mean() > confidence[(found != truth) & (found > 0)].mean() + 30
    wall = scene.space("semantic").ids_by_name()["wall"]
    assert f"wall {(found[training] == wall).mean():.1%}" in output
    assert f"label {(found[training] > 0).mean():.1%} of all the pixels" in output
    right = (found == truth)[held_out][found[held_out] > 0].mean()
    assert "On 3 held-out views" in output and f"right on {right:.1%}" in output


def test_held_out_views_and_their_labels_change_neither_the_surface_nor_any_label(unlabelled, built_room, tmp_path):
    scan, truth, results = tmp_path / "out/room", built_room.layer("semantic"), []
    for name in ("honest", "spoilt"):
        for view in [*built_room.split("train")[::9], *built_room.held_out()]:
            is_spoilt = name == "spoilt" and view in built_room.held_out()
            save_image(tmp_path / f"masks/{view:06d}.png", np.uint8(truth.image(view)[:: -1 if is_spoilt else 1]))
            if is_spoilt:
                save_image(scan / f"rgb/{view:06d}.png", 255 - built_room.views.color(view))
        mvseg_cli.import_data(tmp_path / name, scan, check=False)
        add_labels(tmp_path / name, tmp_path / "masks", classes=scan / "classes.csv")
        (scene,) = mvseg_cli.propagate(tmp_path / name)
        results.append(
            (
                scene.surface().colors.tolist(),
                np.array(layer_images(scene, "propagated"))[scene.split("train")].tolist(),
            )
        )
    assert results[0] == results[1]


def test_the_surface_is_stored_once_for_all_its_readers_and_a_damaged_one_is_repaired(workspace, monkeypatch):
    assert "segments" in cli("surface", "--no-features", "-w", workspace.root).output
    folder = workspace.scene("room").folder / "surface"
    before = data_files(folder)
    with monkeypatch.context() as patched:
        patched.setattr(surface, "fuse", None)
        suggested(workspace, 2)
        mvseg_cli.propagate(workspace, label_fraction=0.1)
        mvseg_cli.pretrain(workspace, steps=1, **TINY)
    flip_bit(next(folder.glob("*.h5")))
    assert len(repair(workspace)) == 1
    assert data_files(folder) == before
    shutil.rmtree(folder)
    surface.surface(mvseg_cli.Workspace(workspace.root, workers=1), features=False)
    assert data_files(folder) == before


def test_a_segments_features_are_its_mean_over_views(workspace, monkeypatch):
    monkeypatch.setattr(features, "FeatureExtractor", lambda: np.float32)
    (scene,) = surface.surface(workspace)
    stored, cells = scene.contents["surface-features"].files(scene.folder).read(), scene.surface()
    large = np.bincount(cells.segments) > 50
    assert large.sum() > 10
    assert np.median(np.abs(stored - cells.segment_means(cells.colors))[large]) < 3


def test_a_majority_wins_and_doubt_or_a_spill_over_an_edge_abstains():
    from mvseg_cli.geometry.camera import Camera, intrinsics_from_hfov
    from mvseg_cli.geometry.projection import Tolerance
    from mvseg_cli.geometry.voting import as_voter, vote

    depth, camera = np.full((24, 32), 2000, np.uint16), Camera(intrinsics_from_hfov((32, 24), 90), np.eye(4))
    depth[:, 16:] = 1000

    def result(*labels):
        return vote(
            depth, camera, [as_voter(depth, np.full_like(depth, label), camera) for label in labels], Tolerance()
        )

    assert not result(1, 2).any()
    assert (result(2, 1, 1, 1, 1) == 1).all()
    spilling = np.where(np.arange(32) >= 15, 2, 1) * np.ones_like(depth)
    assert vote(depth, camera, [as_voter(depth, spilling, camera)], Tolerance())[5, 13:19].tolist() == [
        1,
        1,
        0,
        2,
        2,
        2,
    ]


def test_labelme_and_coco_add_up(unlabelled, tmp_path):
    labelme(
        tmp_path / "a/000003.json",
        ("wall", "rectangle", [[0, 0], [64, 20]]),
        ("Lamp", "polygon", [[4, 4], [14, 4], [14, 9], [4, 9]]),
    )
    add_labels(tmp_path / "scan", tmp_path / "a")
    # 48 unset, 96 set, then 48 unset and 48 set, column by column; the text is pycocotools' form of these counts.
    outlines = [{"counts": "`1P3`1`NPg2"}, {"counts": [48, 96, 48, 48, 2832]}, [[0, 0, 64, 0, 64, 48, 0, 48]]]
    coco = {
        "images": [{"id": i, "file_name": f"x/room-00000{i}.png", "height": 48, "width": 64} for i in (4, 5)],
        "categories": [{"id": 0, "name": "lamp"}, {"id": 1, "name": "floor"}],
        "annotations": [
            {"image_id": i, "category_id": c, "segmentation": s}
            for i, c, s in zip((4, 5, 5), (0, 0, 1), outlines, strict=True)
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    scene = add_labels(tmp_path / "scan", tmp_path / "coco.json")[0].scene
    ids, layer = scene.space("semantic").ids_by_name(), scene.layer("semantic")
    assert [(layer.image(3) == i).sum() for i in (ids["lamp"], ids["wall"], 0)] == [50, 1230, 64 * 28]
    assert all(np.flatnonzero((layer.image(view) == ids["lamp"]).all(0)).tolist() == [1, 2, 4] for view in (4, 5))
    assert (layer.image(5) == ids["floor"]).sum() == 61 * 48


def test_a_mask_that_matches_no_view_stores_nothing(unlabelled, tmp_path):
    for name in ("000003", "holiday"):
        labelme(tmp_path / f"a/{name}.json", ("wall", "circle", [[9, 9], [9, 12]]))
    with pytest.raises(MvsegError, match=r"holiday\.json.*matches no view"):
        add_labels(tmp_path / "scan", tmp_path / "a")
    assert mvseg_cli.Workspace(tmp_path / "scan").scene("room").labels("classes") is None


def test_masks_never_change_the_source_labels(workspace, tmp_path):
    before = data_files(workspace.scene("room").folder / "layers/semantic")
    labelme(tmp_path / "a/000003.json", ("bed", "circle", [[9, 9], [9, 12]]))
    scene = add_labels(workspace, tmp_path / "a")[0].scene
    assert (scene.labels("classes").name, data_files(scene.folder / "layers/semantic")) == ("given", before)
    assert scene.layer("given").image(3)[9, 9] == scene.space("semantic").ids_by_name()["bed"]


def test_masks_of_both_kinds_beside_their_photos(workspace):
    first, second, _ = suggested(workspace, 3)
    folder = workspace.suggestions_folder
    labelme(folder / f"room-{first:06d}.json", ("bed", "circle", [[9, 9], [9, 12]]))
    save_image(folder / f"room-{second:06d}_mask.png", np.ones((48, 64), np.uint8))
    assert list(add_labels(workspace, folder)[0].scene.masks()) == sorted([first, second])
