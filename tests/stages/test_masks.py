"""Each mask reaches the view that it was drawn on, with the classes that were meant."""

import json
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageOps

import mvseg_cli
from mvseg_cli import MvsegError, Workspace
from mvseg_cli.labels.typos import likely_typo
from mvseg_cli.stages.labels import add_labels
from tests.helpers import TINY, cli, layer_images, read_image, save_image, writable_copy, write_photos
from tests.stages.test_few_labels import labelme, suggested

WHOLE, CORNER = [[0, 0], [64, 48]], [[0, 0], [10, 10]]


@pytest.fixture
def sound(cases, tmp_path):
    mvseg_cli.import_data(tmp_path / "w", cases / "sound/scan")
    return Workspace(tmp_path / "w")


def names_in(scene, view):
    record = scene.labels("classes")
    return np.vectorize(lambda i: record.label_space.classes.get(i, ""), otypes=[object])(
        scene.layer(record.name).image(view)
    )


def test_a_mask_on_the_original_follows_its_view_to_another_shape(cases, tmp_path):
    mvseg_cli.import_data(tmp_path / "w", cases / "sound/scan", size=(48, 72))
    (result,) = add_labels(tmp_path / "w", cases / "sound/masks")
    for view, path in zip(result.views, sorted((cases / "sound/masks").glob("*.png")), strict=True):
        np.testing.assert_array_equal(result.scene.layer("semantic").image(view), read_image(path)[:, 1::2])
    # The list's last class is in use, so the ids cannot be one too low.
    assert not result.could_shift


def test_a_correction_paints_over_the_mask_and_replacing_is_asked_for(workspace, tmp_path):
    cli("export", tmp_path / "out", "-w", workspace.root)
    shutil.rmtree(tmp_path / "out/room/semantic")
    root = mvseg_cli.import_data(tmp_path / "w", tmp_path / "out")[0].workspace_root
    for view in (3, 4):
        labelme(tmp_path / f"first/00000{view}.json", ("wall", "rectangle", WHOLE))
    labelme(tmp_path / "second/000003.json", ("lamp", "rectangle", CORNER))
    for folder in ("first", "second", "first"):
        scene = add_labels(root, tmp_path / folder)[0].scene
    assert [(names_in(scene, 3) == name).sum() for name in ("lamp", "wall")] == [100, 64 * 48 - 100]
    scene = add_labels(root, tmp_path / "second", replace=True)[0].scene
    assert [(names_in(scene, view) == "wall").sum() for view in (3, 4)] == [0, 64 * 48]


def test_one_mask_on_a_labelled_scene_displaces_only_the_pixels_that_it_covers(workspace, built_room, tmp_path):
    view = int(built_room.split("train")[0])
    labelme(tmp_path / f"a/room-{view:06d}.json", ("lamp", "rectangle", CORNER))
    scene = add_labels(workspace, tmp_path / "a")[0].scene
    changed = np.array(layer_images(scene, "given")) != layer_images(built_room, "semantic")
    assert changed.sum() == changed[view, :10, :10].sum() == 100
    run = mvseg_cli.finetune(workspace, "semantic", steps=1, **TINY)
    assert set(run.config.classes.classes.values()) == {"lamp", *built_room.space("semantic").classes.values()}


def test_masks_for_suggested_views_find_them_after_a_render_on_another_grid(workspace, room_file):
    before, views = workspace.scene("room"), suggested(workspace, 6)
    poses = {before.cameras.world_from_camera[view].round(4).tobytes() for view in views}
    for path in workspace.suggestions_folder.glob("*.png"):
        labelme(path.with_suffix(".json"), ("lamp", "rectangle", CORNER))
    mvseg_cli.render(workspace, room_file, size=(64, 48), grid=0.7, overwrite=True)
    (result,) = add_labels(workspace, workspace.suggestions_folder)
    assert result.set_aside + len(result.views) == 6
    assert result.set_aside
    (scene,) = mvseg_cli.render(workspace, room_file, size=(64, 48), grid=0.5, overwrite=True)
    assert {scene.cameras.world_from_camera[view].round(4).tobytes() for view in scene.masks()} == poses

    # New suggestions go beside the old, under names of their own.
    more = suggested(workspace, len(scene))
    for path in workspace.suggestions_folder.glob("*.png"):
        labelme(path.with_suffix(".json"), ("lamp", "rectangle", CORNER))
    assert set(more) <= set(add_labels(workspace, workspace.suggestions_folder)[0].views)


def test_a_name_that_has_meant_two_views_is_never_guessed(workspace, room_file, tmp_path, capsys):
    points = ("bed", "point", [[30, 30]]), ("bed", "point", [[70, 30]])
    labelme(tmp_path / "old/000040.json", ("lamp", "rectangle", CORNER), *points)
    labelme(tmp_path / "new/000040.json", ("lamp", "rectangle", WHOLE))
    (view_id,) = add_labels(workspace, tmp_path / "old")[0].scene.annotations.masks
    mvseg_cli.render(workspace, room_file, size=(64, 48), grid=0.7, overwrite=True)
    again = add_labels(workspace, tmp_path / "old", overwrite=True)[0].scene.annotations
    assert list(again.masks) == [click.view_id for click in again.clicks] == [view_id]
    assert "skipped 1 of the points" in capsys.readouterr().err
    with pytest.raises(MvsegError, match="--current-names"):
        add_labels(workspace, tmp_path / "new")
    assert add_labels(workspace, tmp_path / "new", current_names=True)[0].views == [40]


@pytest.mark.parametrize("beside", [None, "labelmap.txt", "my classes.csv"])
def test_id_masks_never_take_the_names_of_another_list(tmp_path, beside, workspace):
    if beside:
        (tmp_path / "masks").mkdir()
        (tmp_path / "masks" / beside).write_text("wall:1\nfloor:2\n")
    else:
        workspace = Workspace(tmp_path / "w")
        mvseg_cli.render(workspace, "demo", size=(32, 24), grid=3)
    save_image(tmp_path / "masks/000003.png", np.ones((48, 64), np.uint8))
    with pytest.raises(MvsegError, match=beside or "--classes replica"):
        add_labels(workspace, tmp_path / "masks")


@pytest.mark.parametrize("slip", ["chiar", "chair_1", "Chair 02", "chairs", "chaair", "char", "cheir"])
def test_a_likely_typo_stops_labels_until_a_list_has_both(workspace, tmp_path, slip):
    labelme(tmp_path / "a/000003.json", ("chair", "rectangle", WHOLE))
    labelme(tmp_path / "a/000004.json", (slip, "rectangle", CORNER))
    with pytest.raises(MvsegError, match=f"000004.json has the class '{slip}', which looks like a slip for 'chair'"):
        add_labels(workspace, tmp_path / "a")
    assert not workspace.scene("room").masks()
    (tmp_path / "a/classes.csv").write_text(f"id,name\n1,chair\n2,{slip}\n")
    assert add_labels(workspace, tmp_path / "a")[0].views == [3, 4]


def test_names_that_are_merely_alike_are_no_typos():
    names = ["table", "cable", "wall", "ball", "lamp", "ramp", "door", "floor", "box", "boy", "stool", "stove", "bed"]
    assert likely_typo(names, [], ()) is None
    assert likely_typo([f"kind {i}" for i in range(10_000)], [], {f"kind {i}" for i in range(10_000)}) is None


def test_two_unicode_spellings_are_one_class(workspace, tmp_path):
    for view, form in ((3, "NFC"), (4, "NFD")):
        labelme(tmp_path / f"a/00000{view}.json", (unicodedata.normalize(form, "Tür"), "rectangle", WHOLE))
    layer = add_labels(workspace, tmp_path / "a")[0].scene.layer("given")
    np.testing.assert_array_equal(layer.image(3), layer.image(4))


def test_labels_prints_the_shares_the_list_and_contradictions(workspace, built_room, tmp_path):
    table, training = built_room.pairs(), built_room.split("train")
    row = np.argmax(table.iou * (np.isin(table.a, training) & np.isin(table.b, training)))
    a, b, truth, space = table.a[row], table.b[row], built_room.layer("semantic"), built_room.space("semantic")
    rows = "".join(f"{i},{name}\n" for i, name in space.classes.items())
    wall, floor = space.ids_of(["wall", "floor"])
    for view in (a, b):
        save_image(tmp_path / f"a/{view:06d}.png", truth.image(view))
    (tmp_path / "a/classes.csv").write_text(f"id,name\n{rows}")
    output = cli("labels", tmp_path / "a", "-w", workspace.root).output
    assert f"wall {np.mean([truth.image(a) == wall, truth.image(b) == wall]):.1%}" in output
    assert f"Names from {tmp_path}/a/classes.csv" in output
    assert "contradict" not in output
    save_image(tmp_path / f"a/{b:06d}.png", np.where(truth.image(b) == wall, floor, truth.image(b)))
    assert (
        f"of view {a} is wall there and floor in view {b}" in cli("labels", tmp_path / "a", "-w", workspace.root).output
    )


def test_suggest_passes_over_views_whose_labels_came_by_import(workspace, tmp_path):
    best = suggested(workspace, 5)
    cli("export", tmp_path / "out", "-w", workspace.root)
    for path in (tmp_path / "out/room/semantic").iterdir():
        if int(path.stem) not in best:
            path.unlink()
    mvseg_cli.import_data(tmp_path / "w", tmp_path / "out")
    assert not set(suggested(tmp_path / "w", 5)) & set(best)


def test_palettes_that_differ_between_masks_are_refused(cases, sound, tmp_path):
    masks = cases / "palette-per-image/masks"
    with pytest.raises(MvsegError, match="palettes differ"):
        add_labels(sound, masks)
    scan = writable_copy(cases / "sound/scan", tmp_path / "scan")
    shutil.copy(writable_copy(masks, scan / "semantic") / "classes.csv", scan)
    for kind in ("folders", "photos"):
        with pytest.raises(MvsegError, match="palettes differ"):
            mvseg_cli.import_data(tmp_path / "other", scan, format=kind)


def test_palettes_that_are_only_cut_short_are_no_trouble(cases, sound, tmp_path):
    folder = writable_copy(cases / "sound/masks", tmp_path / "masks")
    for path in folder.glob("*.png"):
        image = Image.open(path).convert("P")
        image.putpalette(
            [value for i in range(np.max(image) + 1) for value in (i * 30, 0, 9)] + [len(path.stem), 7, int(path.stem)]
        )
        image.save(path)
    layer = add_labels(sound, folder)[0].scene.layer("semantic")
    np.testing.assert_array_equal(layer.image(8), read_image(cases / "sound/masks/000008.png"))


def test_a_class_at_zero_and_shifted_ids_get_their_right_names(cases, tmp_path):
    (right,) = mvseg_cli.import_data(tmp_path / "w", cases / "zero-is-a-class/set")
    mask = read_image(cases / "zero-is-a-class/set/masks/000001.png")
    np.testing.assert_array_equal(names_in(right, 0), np.array(["wall", "floor", "ceiling", "table"], object)[mask])
    (shifted,) = mvseg_cli.import_data(tmp_path / "w", cases / "zero-is-a-class/as-advised", id_offset=1)
    np.testing.assert_array_equal(names_in(shifted, 0), names_in(right, 0))

    words = "import", "--classes", "ade20k", "-w", tmp_path / "w"
    assert "--id-offset" not in cli(*words, cases / "ade-off-by-one/official").output
    output = cli(*words, cases / "ade-off-by-one/less-one").output
    assert "sky" in output
    assert "pass --id-offset 1 --overwrite" in output
    assert "sky" not in cli(*words, cases / "ade-off-by-one/less-one", "--id-offset", 1, "--overwrite").output
    official, shifted = map(Workspace(tmp_path / "w").scene, ("official", "less-one"))
    assert layer_images(official, "semantic") == layer_images(shifted, "semantic")


def test_photos_that_were_turned_are_counted_and_need_not_be(cases, tmp_path):
    words = "import", cases / "exif/tag3-stored", "-w", tmp_path
    assert "2 photos were turned by their EXIF tags" in cli(*words).output
    assert "were turned" not in cli(*words, "--no-exif", "--overwrite").output
    stored = read_image(cases / "exif/tag3-stored/images/1.jpg")
    np.testing.assert_array_equal(Workspace(tmp_path).scene("tag3-stored").views.color(0), stored)


@pytest.mark.parametrize("size", [None, (48, 36)])
def test_a_mask_drawn_on_a_turned_original_lies_as_its_frame_does(cases, tmp_path, size):
    mvseg_cli.import_data(tmp_path / "w", cases / "exif-scan/scan", size=size)
    found = add_labels(tmp_path / "w", cases / "exif-scan/masks")[0].scene.layer("semantic").image(1)
    expected = read_image(cases / "exif-scan/masks/000001.png")[::-1, ::-1]
    np.testing.assert_array_equal(found, expected[1::2, 1::2] if size else expected)
    scan = writable_copy(cases / "exif-scan/scan", tmp_path / "scan")
    shutil.copy(writable_copy(cases / "exif-scan/masks", scan / "semantic") / "classes.csv", scan)
    np.testing.assert_array_equal(
        mvseg_cli.import_data(tmp_path / "w2", scan, size=size)[0].layer("semantic").image(1), found
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_turn_is_undone(orientation):
    from mvseg_cli.support.images import as_stored

    image = Image.fromarray(np.arange(6, dtype=np.uint8).reshape(2, 3))
    image.getexif()[0x0112] = orientation
    shown = np.array(ImageOps.exif_transpose(image), np.uint16)
    np.testing.assert_array_equal(as_stored(shown, orientation), image)


def test_a_labelme_mask_with_a_negative_corner_is_clipped(cases, sound, tmp_path):
    content = json.loads((cases / "labelme-negative-corner/labelme_negative_mask.json").read_text())
    (tmp_path / "000002.json").write_text(json.dumps(content | {"imageHeight": 72}))
    rows, columns = np.nonzero(add_labels(sound, tmp_path / "000002.json")[0].scene.layer("semantic").image(2))
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (0, 14, 10, 29)


def test_masks_counted_from_zero_beside_photos_counted_from_one(tmp_path):
    folder = write_photos(tmp_path / "set", 5)
    expected = layer_images(mvseg_cli.import_data(tmp_path / "w", folder)[0], "semantic")
    for path in sorted(folder.glob("images/*"), reverse=True):
        path.rename(path.with_stem(f"{int(path.stem) + 1:03d}"))
    assert layer_images(mvseg_cli.import_data(tmp_path / "other", folder)[0], "semantic") == expected
