import json

import numpy as np
import pytest

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.stages.labels import add_labels
from mvseg_cli.stages.suggest import suggest
from tests.helpers import cli, data_files, read_image, save_image


@pytest.fixture
def unlabelled(workspace, tmp_path):
    """The room as a scan with no labels; the rendered one still holds the truth."""
    cli("export", tmp_path / "out", "-w", workspace.root)
    for layer in ("semantic", "instance", "material", "regions"):
        (tmp_path / "out/room" / layer).rename(tmp_path / layer)
    return mvseg_cli.import_data(tmp_path / "scan", tmp_path / "out/room")[0]


def suggested(*arguments, **options):
    (result,) = suggest(*arguments, **options)
    return result.training + result.held_out


def labelme(path, *shapes):
    path.parent.mkdir(exist_ok=True)
    shapes = [{"label": label, "shape_type": kind, "points": points} for label, kind, points in shapes]
    path.write_text(json.dumps({"shapes": shapes, "imageHeight": 48, "imageWidth": 64}))


def test_suggest_label_propagate(unlabelled, built_room, tmp_path):
    root, truth = tmp_path / "scan", built_room.layer("semantic")
    views = suggested(root, 14, held_out=2)
    assert views == suggested(built_room.folder.parents[1], 14, held_out=2, out=tmp_path / "other")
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


def test_suggested_views_cover_more_than_random_ones(workspace):
    def coverage(**options):
        return mvseg_cli.propagate(workspace, label_fraction=0.1, **options)[0].contents["propagated"].coverage

    assert coverage() > max(coverage(choose="random", seed=seed) for seed in range(3))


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
