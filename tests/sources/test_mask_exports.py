"""What labelling tools export, through both `labels` and `import`."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.labels.class_lists import read_class_list
from mvseg_cli.sources.masks.mask_sets import read_masks
from mvseg_cli.stages.labels import add_labels
from tests.helpers import cli, read_image, save_image, writable_copy, write_photos
from tests.sources.captures import zipped
from tests.stages.test_masks import names_in

NAMES = np.array(["", "wall", "floor", "ceiling", "table", "wardrobe", "desk"], object)
HASH = "0123456789abcdef" * 2
# A wall, a table in front of it, and nothing at the right.
WALL, TABLE = (0, 0, 80, 72), (12, 18, 48, 54)
EXPECTED = np.full((72, 96), "", object)
EXPECTED[:, :80], EXPECTED[18:54, 12:48] = "wall", "table"
IDS = ((EXPECTED == "wall") + 2 * (EXPECTED == "table")).astype(np.uint8)
COLORS = np.uint8([[0, 0, 0], [200, 190, 160], [30, 120, 200]])


def corners(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def runs_of(inside):
    return np.diff([0, *np.flatnonzero(np.diff(inside.ravel(), prepend=False)), inside.size]).tolist()


def cvat_colours(folder):
    save_image(folder / "SegmentationClass/000006.png", COLORS[IDS])
    save_image(folder / "SegmentationObject/000006.png", 255 - COLORS[IDS])
    write(
        folder / "labelmap.txt",
        "# label:color_rgb:parts:actions\ntable:30,120,200::\nbackground:0,0,0::\nwall:200,190,160::",
    )


def own_palette(folder):
    (folder / "masks").mkdir(parents=True)
    Image.fromarray(COLORS[IDS]).quantize().save(folder / "masks/000006.png")
    write(folder / "classes.csv", "Name;Colour\nwall;#C8BEA0\ntable;#1e78c8")


def ids_as_rgb(folder):
    save_image(folder / "labels/000006_mask.png", np.dstack([np.where(IDS, IDS, 255)] * 3).astype(np.uint8))
    write(folder / "classes.csv", "id,name\n1,wall\n2,table")


def voc_colours(folder):
    save_image(folder / "SegmentationClass/000006.png", np.uint8([[224, 224, 192], [128, 0, 0], [0, 128, 0]])[IDS])
    write(folder / "Annotations/000006.xml", "<annotation><filename>000006.jpg</filename></annotation>")
    write(folder / "class_names.txt", "_background_\nwall\ntable\n")


def roboflow_masks(folder):
    save_image(folder / f"masks/000006_png.rf.{HASH}_mask.png", IDS)
    write(folder / "masks/_classes.csv", "Pixel Value, Class\n0, background\n1, wall\n2, table")


def labelme_json(folder):
    shapes = [{"label": "wall", "points": corners(*WALL)}, {"label": "table", "points": corners(*TABLE)}]
    shapes += [{"label": "wire", "points": [[3, 3], [9, 9]], "shape_type": "line"}, {"label": "lamp", "points": "none"}]
    write(
        folder / "rgb/000006.json", {"shapes": shapes, "imageWidth": 96, "imageHeight": 72, "imagePath": "000006.png"}
    )


def label_studio_coco(folder):
    annotations = [
        {"image_id": 0, "category_id": 0, "segmentation": [np.ravel(corners(*TABLE)).tolist()]},
        {"image_id": 0, "category_id": 1, "segmentation": {"counts": runs_of((EXPECTED != "").T)}},
        {"image_id": 0, "category_id": 1, "segmentation": [], "bbox": [85, 0, 5, 5]},
        {"image_id": 0, "category_id": 77, "segmentation": [[85, 0, 90, 0, 90, 9]]},
    ]
    images = [{"id": 0, "file_name": "images\\1\\5fe3a9c1-000006.png", "width": 96, "height": 72}]
    images.append({"id": 1, "file_name": "images/1/0b1c2d3e-000007.png", "width": None, "height": None})
    categories = [{"id": 0, "name": "table"}, {"id": 1, "name": "wall"}]
    write(folder / "result.json", {"images": images, "categories": categories, "annotations": annotations})
    write(folder / "notes.json", {"categories": categories, "info": {}})


def brush(inside):
    """Label Studio's run lengths, of RGBA."""
    bits = f"{4 * inside.size:032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for number, length in enumerate(runs_of(inside)):
        bits += f"111{4 * length - 1:016b}{255 * (number % 2):08b}" if length else ""
    return np.packbits(list(map(int, bits))).tolist()


def label_studio_json(folder):
    table = {"points": (np.array(corners(*TABLE)) / [0.96, 0.72]).tolist()}
    results = [
        ("a", {"format": "rle", "rle": brush(EXPECTED != ""), "brushlabels": ["wall"]}),
        ("b", table),
        ("b", table | {"labels": ["table"]}),
        ("c", {"points": [[90, 9], [95, 9]], "polygonlabels": ["wire"]}),
    ]
    results = [{"id": key, "original_width": 96, "original_height": 72, "value": value} for key, value in results]
    annotations = [{"result": results[:1]}, {"result": results}, {"result": [], "was_cancelled": True}]
    write(
        folder / "project-1.json",
        [{"data": {"image": "/data/upload/1/5fe3a9c1-000006.png"}, "annotations": annotations}],
    )


def cvat_xml(folder):
    table = f'<mask label="table" z_order="1" left="12" top="17" width="36" height="37" rle="36, {36 * 36}"/>'
    wall = (
        '<box label="wall" xtl="4" ytl="-4" xbr="76" ybr="76" rotation="90"/><polyline label="wall" points="1,2;3,4"/>'
    )
    image = f'<image id="0" name="000006.png" width="96" height="72">{table}{wall}<tag label="day"/></image>'
    write(folder / "annotations.xml", f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>{image}</annotations>')


FORMS = [
    cvat_colours,
    own_palette,
    ids_as_rgb,
    voc_colours,
    roboflow_masks,
    labelme_json,
    label_studio_coco,
    label_studio_json,
    cvat_xml,
]


@pytest.fixture
def sound(cases, tmp_path):
    return mvseg_cli.import_data(tmp_path / "w", cases / "sound/scan")[0].workspace_root


@pytest.mark.parametrize("form", FORMS)
def test_labels_a_scan_and_a_photo_set_read_each_form_alike(cases, sound, tmp_path, form):
    form(tmp_path / "export")
    (result,) = add_labels(sound, zipped(tmp_path / "export", wrapped=True))
    assert result.views == [6]
    np.testing.assert_array_equal(names_in(result.scene, 6), EXPECTED)
    assert "export.zip/export/" in result.scene.masks()[6][0].origin

    form(folder := writable_copy(cases / "sound/scan", tmp_path / "both"))
    (scan,) = mvseg_cli.import_data(tmp_path / "a", folder)
    assert np.flatnonzero(scan.layer("semantic").present()).tolist() == [6]
    np.testing.assert_array_equal(names_in(scan, 6), EXPECTED)

    shutil.rmtree(folder / "depth")
    (photos,) = mvseg_cli.import_data(tmp_path / "b", folder)
    assert photos.views.sources() == ["000006.png"]
    np.testing.assert_array_equal(names_in(photos, 0), EXPECTED)


@pytest.mark.parametrize(
    "path",
    [
        "cvat-colour-masks/export",
        "roboflow-names/export",
        "voc-255/masks",
        "voc-255/as-advised",
        "mask-suffix/set",
        "mask-suffix/set/masks",
    ],
)
def test_the_cases_of_one_set_of_masks_give_the_same_labels(cases, sound, path):
    (result,) = add_labels(sound, cases / path)
    assert len(result.views) == 3
    for view in result.views:
        found, truth = names_in(result.scene, view), read_image(cases / f"mask-suffix/set/masks/{view:06d}_mask.png")
        void = read_image(cases / path / f"{view:06d}.png") == 255 if "voc" in path else False
        np.testing.assert_array_equal(found, np.where(void, "", NAMES[truth]))


@pytest.mark.parametrize(
    ("path", "count"),
    [("layout-voc/set", 2), ("mask-suffix/set", 3), ("roboflow-names/export", 3), ("coco-in-annotations/export", 1)],
)
def test_a_case_imports_as_photos(cases, tmp_path, path, count):
    (scene,) = mvseg_cli.import_data(tmp_path, cases / path)
    assert (len(scene), scene.views_record.skipped) == (count, 0)
    assert "table" in scene.space("semantic").classes.values()


@pytest.mark.parametrize(
    ("path", "pixels", "said"),
    [
        ("coco-in-annotations/export", 1200, ""),
        ("roboflow-names/coco", 1200, ""),
        ("one-stray-shape/coco", 1200, "1 x box with no outline"),
        ("one-stray-shape/labelme", 600, "1 points as clicks"),
    ],
)
def test_a_case_of_shapes(cases, sound, path, pixels, said):
    assert said in cli("labels", cases / path, "-w", sound).output
    scene = mvseg_cli.Workspace(sound).scene("scan")
    assert list(scene.space("semantic").classes.values()) == ["table"]
    assert np.count_nonzero(scene.layer("semantic").image(1)) == pixels


def test_scannets_table_is_a_class_list(cases, tmp_path):
    text = (cases / "scannet-class-list/scannet_like.tsv").read_text()
    write(tmp_path / "a.tsv", f"{text}\n2\tstack of chairs\tchair\t9\t5\n")
    assert read_class_list(tmp_path / "a.tsv").space.classes == {1: "wall", 2: "chair"}


def roboflow_copy(folder, number, photo, ids):
    stem = f"train/scan-000006_png.rf.{number:032x}"
    save_image(folder / f"{stem}.jpg", np.asarray(Image.fromarray(photo).resize((192, 192))))
    save_image(
        folder / f"{stem}_mask.png", np.asarray(Image.fromarray(ids).resize((192, 192), Image.Resampling.NEAREST))
    )
    write(folder / "train/_classes.csv", "Pixel Value, Class\n0, background\n1, wall\n2, table")


def test_roboflows_stretch_is_undone_and_its_flips_and_borders_are_not_believed(cases, sound, tmp_path):
    photo = read_image(cases / "sound/scan/rgb/000006.png")
    roboflow_copy(tmp_path / "a", 1, photo[:, ::-1], IDS[:, ::-1])
    roboflow_copy(tmp_path / "b", 1, np.pad(photo, ((12, 12), (0, 0), (0, 0))), np.pad(IDS, ((12, 12), (0, 0))))
    for name in "ab":
        with pytest.raises(MvsegError, match="with no crop or border"):
            add_labels(sound, tmp_path / name)
    roboflow_copy(tmp_path / "a", 2, photo, IDS)
    np.testing.assert_array_equal(names_in(add_labels(sound, tmp_path / "a")[0].scene, 6), EXPECTED)


def test_an_rgb_mask_is_told_from_the_photos_beside_it(cases, sound, tmp_path):
    folder = writable_copy(cases / "sound/scan/rgb", tmp_path / "flat")
    save_image(folder / "000006.png", np.dstack([IDS] * 3))
    save_image(folder / "000007_mask.png", IDS)
    write(folder / "classes.csv", "id,name\n1,wall\n2,table")
    assert add_labels(sound, folder)[0].views == [6, 7]


def test_black_and_white_masks_are_one_class_and_not_void(sound, tmp_path):
    save_image(tmp_path / "a/000006.png", np.uint8(255) * (IDS == 2))
    write(tmp_path / "a/classes.csv", "id,name\n1,wall\n2,table")
    with pytest.raises(MvsegError, match="only 0 and 255"):
        add_labels(sound, tmp_path / "a")
    write(tmp_path / "a/classes.csv", "id,name\n1,table")
    np.testing.assert_array_equal(names_in(add_labels(sound, tmp_path / "a")[0].scene, 6) == "table", IDS == 2)


@pytest.mark.parametrize(
    ("labelmap", "message"),
    [
        ("wall:200,190,160::", r"\(30, 120, 200\), that .* does not name"),
        ("wall:200,190,160::\na:30,120,200::\nb:30,120,200::", "two classes"),
        ("background:0,n/a,0::\nwall:200,190,160::\ntable:30,120,200::", "is not a name and a colour"),
    ],
)
def test_a_colour_must_name_one_class(sound, tmp_path, labelmap, message):
    cvat_colours(tmp_path / "a")
    write(tmp_path / "a/labelmap.txt", labelmap)
    with pytest.raises(MvsegError, match=message):
        add_labels(sound, tmp_path / "a")


def test_a_list_of_colours_alone_names_no_ids(sound, tmp_path):
    own_palette(tmp_path / "a")
    save_image(tmp_path / "a/masks/000006.png", IDS)
    with pytest.raises(MvsegError, match="gives only colours"):
        add_labels(sound, tmp_path / "a")


def test_turned_and_round_shapes_have_their_closed_forms(tmp_path):
    def drawn(value):
        result = {"original_width": 200, "original_height": 100, "value": value | {"labels": ["a"]}}
        write(tmp_path / "a.json", [{"data": {"image": "a.png"}, "annotations": [{"result": [result]}]}])
        return read_masks(tmp_path / "a.json", None, None).masks[0].draw() > 0

    y, x = np.indices((100, 200)) + 0.5
    hanging = drawn({"x": 50, "y": 10, "width": 20, "height": 30, "rotation": 90})
    np.testing.assert_array_equal(hanging, (x > 70) & (x < 100) & (y > 10) & (y < 50))
    upright = drawn({"x": 50, "y": 50, "radiusX": 20, "radiusY": 10, "rotation": 90})
    assert (upright != (np.hypot((x - 100) / 10, (y - 50) / 40) < 1)).sum() <= 4


def test_splits_come_from_folders_and_from_vocs_lists(cases, tmp_path):
    photos = [read_image(cases / f"sound/scan/rgb/{view:06d}.png") for view in (0, 7, 15)]
    for photo, split in zip(photos, ("train", "valid", "test"), strict=True):
        save_image(tmp_path / f"a/{split}/1.png", photo)
        save_image(tmp_path / f"a/{split}/1_mask.png", IDS * (split != "test"))
        save_image(tmp_path / f"b/JPEGImages/{split}.jpg", photo)
        save_image(tmp_path / f"b/SegmentationClass/{split}.png", IDS * (split != "test"))
        write(tmp_path / f"b/ImageSets/Segmentation/{split}.txt", f"{split}\n")
    write(tmp_path / "b/ImageSets/Segmentation/trainval.txt", "train\nvalid\n")
    for name in "ab":
        write(tmp_path / name / "class_names.txt", "_background_\nwall\ntable")
        (scene,) = mvseg_cli.import_data(tmp_path / "w", tmp_path / name)
        assert scene.split_names() == ["test", "train", "validation"]
        assert [scene.layer("semantic").image(view).any() for view in range(3)] == [False, True, True]


def test_a_data_set_may_keep_the_shapes_that_its_masks_were_made_from(cases, sound, tmp_path):
    folder = writable_copy(cases / "sound/scan", tmp_path / "both")
    labelme_json(folder)
    ids_as_rgb(folder)
    for kind, view in (("folders", 6), ("photos", 0)):
        np.testing.assert_array_equal(
            names_in(*mvseg_cli.import_data(tmp_path / kind, folder, format=kind), view), EXPECTED
        )
    with pytest.raises(MvsegError, match="both label"):
        add_labels(sound, folder)


def test_sets_beside_each_other_are_one_only_if_all_are_named_for_splits(tmp_path):
    for name in ("train", "test"):
        write_photos(tmp_path / "sets" / name, 2)
    assert [scene.name for scene in mvseg_cli.import_data(tmp_path / "a", tmp_path / "sets")] == ["sets"]
    write_photos(tmp_path / "sets/garage", 2)
    assert len(mvseg_cli.import_data(tmp_path / "b", tmp_path / "sets")) == 3


def test_a_scene_named_in_hex_keeps_its_masks_to_itself(cases, sound, tmp_path):
    mvseg_cli.import_data(sound, cases / "sound/scan", name="71de12f9")
    save_image(tmp_path / "a/71de12f9-000006.png", IDS)
    write(tmp_path / "a/classes.csv", "id,name\n1,wall\n2,table")
    assert [result.scene.name for result in add_labels(sound, tmp_path / "a")] == ["71de12f9"]


def test_scenes_whose_names_differ_by_a_sign_keep_their_own_masks(cases, tmp_path):
    for name in ("a_b", "a-b"):
        mvseg_cli.import_data(tmp_path / "w", cases / "sound/scan", name=name)
    save_image(tmp_path / "a/a_b-000006.png", IDS)
    write(tmp_path / "a/classes.csv", "id,name\n1,wall\n2,table")
    assert [result.scene.name for result in add_labels(tmp_path / "w", tmp_path / "a")] == ["a_b"]


def test_a_word_in_a_photos_name_is_no_split(cases, tmp_path):
    save_image(tmp_path / "a/images/train/stress_test.png", read_image(cases / "sound/scan/rgb/000006.png"))
    save_image(tmp_path / "a/masks/stress_test.png", IDS)
    write(tmp_path / "a/classes.csv", "id,name\n1,wall\n2,table")
    np.testing.assert_array_equal(names_in(*mvseg_cli.import_data(tmp_path / "w", tmp_path / "a"), 0), EXPECTED)


def test_outlines_with_keypoints_are_read_once(tmp_path):
    label_studio_coco(tmp_path)
    content = json.loads((tmp_path / "result.json").read_text())
    content["annotations"][0]["num_keypoints"] = 0
    write(tmp_path / "a/person_keypoints_default.json", content)
    assert [mask.origin.name for mask in read_masks(tmp_path / "a", None, None).masks] == [
        "person_keypoints_default.json"
    ]
    write(tmp_path / "a/instances_default.json", content)
    assert [mask.origin.name for mask in read_masks(tmp_path / "a", None, None).masks] == ["instances_default.json"]
