import gzip
import json

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import mvseg_cli
from mvseg_cli.sources.photos import rotation_descriptor
from tests.helpers import cli, read_image, save_image


def photo(seed, height=60, width=80):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(height, width, 3)), (6, 6, 0))
    return (128 + 40 * noise / noise.std()).clip(0, 255).astype(np.uint8)


def write_dms(folder, count=4):
    records = []
    for number, split in enumerate(["train"] * count + ["validation"] * 2 + ["test"] * 2):
        save_image(folder / f"images/{split}/{number}.jpg", photo(number), quality=95)
        save_image(
            folder / f"labels/{split}/{number}.png",
            np.where(photo(number)[..., 0] > 128, 52, 22 if number else 29).astype(np.uint8),
        )
        records.append(
            {
                "image_path": f"images/{split}/{number}.jpg",
                "label_path": f"labels/{split}/{number}.png",
                "rotation_descriptor": rotation_descriptor(Image.fromarray(photo(number))).reshape(3, 3).tolist(),
                "openimages_metadata": {"OriginalURL": f"https://example.org/1/{number}_o.jpg"},
            }
        )
    (folder / "info.json.gz").write_bytes(gzip.compress(json.dumps(records).encode()))
    return folder


def test_the_descriptor_gives_the_direction_of_the_gradient():
    ramp = np.broadcast_to(np.arange(200, dtype=np.uint8)[:, None, None], (200, 120, 3))
    np.testing.assert_allclose(rotation_descriptor(Image.fromarray(ramp)), 90, atol=1e-3)


@pytest.mark.parametrize("with_index", [True, False])
def test_dms_keeps_its_splits_and_its_files(tmp_path, with_index):
    folder = write_dms(tmp_path / "DMS_v1")
    if not with_index:
        (folder / "info.json.gz").unlink()
    (scene,) = mvseg_cli.import_data(tmp_path / "w", folder)
    assert scene.split_names() == ["train"] * 4 + ["validation"] * 2 + ["test"] * 2
    np.testing.assert_array_equal(scene.views.color(5), read_image(folder / "images/validation/5.jpg"))
    np.testing.assert_array_equal(scene.layer("material").image(5), read_image(folder / "labels/validation/5.png"))


def test_originals_are_resized_and_turned_and_the_rest_are_listed(tmp_path):
    folder, originals = write_dms(tmp_path / "DMS_v1", 6), tmp_path / "originals"
    for path in folder.glob("images/train/*"):
        path.unlink()
    large = [photo(number).repeat(3, 0).repeat(3, 1) for number in range(6)]
    for number, pixels in enumerate([large[0], np.rot90(large[1]), np.rot90(large[2], 2), large[0], large[4][:, :170]]):
        save_image(originals / f"{number}_o.jpg", pixels, quality=95)
    assert "1 missing and 2 mismatched" in cli("import", folder, "--originals", originals, "-w", tmp_path / "w").output
    scene = mvseg_cli.Workspace(tmp_path / "w").scene("DMS_v1")
    assert scene.split("train").tolist() == [0, 1, 2]
    assert all(np.abs(scene.views.color(view).astype(int) - photo(view)).mean() < 4 for view in range(3))
    assert len((scene.folder / "skipped.csv").read_text().splitlines()) == 4


def test_masks_of_every_depth_keep_their_ids(tmp_path):
    folder = tmp_path / "photos"
    for number, size in enumerate([(20, 30), (31, 17), (40, 40)]):
        save_image(folder / f"images/{number}.png", photo(number, *size))
    save_image(folder / "masks/0.png", np.full((20, 30), 255, np.uint8))
    save_image(folder / "masks/1.png", np.full((31, 17), 700, np.uint16))
    indexed = Image.new("P", (40, 40), 3)
    indexed.putpalette([200] * 768)
    indexed.save(folder / "masks/2.PNG")
    (folder / "classes.csv").write_text("id,name\n3,=cat\n700,dog\n255,ignore\n")
    (scene,) = mvseg_cli.import_data(tmp_path / "w", folder)
    assert [scene.layer("semantic").image(view).max() for view in range(3)] == [0, 700, 3]
    cli("export", tmp_path / "out", "-w", tmp_path / "w")
    assert "'=cat" in (tmp_path / "out/photos/classes.csv").read_text()
    (again,) = mvseg_cli.import_data(tmp_path / "w2", tmp_path / "out")
    assert (again.space("semantic"), again.split_names()) == (scene.space("semantic"), scene.split_names())
    assert "rendered or scanned" in cli("pairs", "-w", tmp_path / "w", fails=True).output
