import json

import numpy as np
import onnxruntime
import pytest
import segmentation_models_pytorch as smp
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

import mvseg_cli
from mvseg_cli.inference.export_model import export_model
from tests.helpers import TINY, cli, read_image


@pytest.fixture(scope="module")
def trained(tmp_path_factory, room_file):
    workspace = mvseg_cli.Workspace(tmp_path_factory.mktemp("trained"))
    mvseg_cli.render(workspace, room_file, size="64x48", grid=0.7)
    mvseg_cli.finetune(workspace, "dms46", "room", steps=30, crop=48, lr=0.03, **TINY)
    mvseg_cli.finetune(workspace, "semantic", steps=150, lr=0.01, jitter=0, **TINY)
    return workspace


def test_fine_tuning_learns_the_room(trained):
    result = json.loads(cli("evaluate", "--json", "-w", trained.root).stdout)
    assert (result["run"], result["split"], result["init"]) == ("semantic", "test", "random weights")
    assert result["pixel_accuracy"] > 0.85


@pytest.mark.parametrize("run", ["semantic", "dms46"])
def test_exports_load_elsewhere_and_give_the_same_labels(trained, run):
    folder, model = export_model(trained, run).folder, mvseg_cli.load_model(trained, run)
    timm.create_model("test_resnet", num_classes=0).load_state_dict(load_file(folder / "encoder.safetensors"))
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == {
        str(i): n for i, n in model.classes.classes.items()
    }
    for size in ((131, 77), (64, 48)):
        photo = Image.fromarray(trained.scene("room").views.color(33)).resize(size)
        image = np.float32(photo).transpose(2, 0, 1)[None] / 255
        expected = np.array(list(model.classes.classes))[model.indices(photo, rescale=False)]
        assert np.mean(session.run(["labels"], {"image": image})[0][0] == expected) >= 0.999
    if run == "semantic":
        plain = smp.from_pretrained(str(folder)).eval()
        torch.testing.assert_close(
            plain(model.network.normalized(torch.tensor(image))),
            model.network(torch.tensor(image)),
            atol=1e-4,
            rtol=1e-4,
        )


def test_predict_takes_photos_as_they_come(trained, tmp_path):
    scene, folder = trained.scene("room"), tmp_path / "photos"
    view = max(scene.held_out(), key=lambda v: len(np.unique(scene.layer("semantic").image(v))))
    photo, turned = Image.fromarray(scene.views.color(view)), Image.Exif()
    turned[0x0112] = 6
    folder.mkdir()
    photo.convert("RGBA").save(folder / "alpha.png")
    photo.convert("L").resize((3, 900)).save(folder / "grey.png")
    photo.resize((640, 480)).rotate(90, expand=True).save(folder / "turned.JPG", exif=turned, quality=95)
    cli("predict", folder, "--out", tmp_path / "out", "-w", trained.root)
    alpha, grey, large = (read_image(tmp_path / f"out/{name}.png") for name in ("alpha", "grey", "turned"))
    assert (Image.open(tmp_path / "out/alpha.png").mode, grey.shape, large.shape) == ("P", (900, 3), (480, 640))
    assert np.mean(alpha == scene.layer("semantic").image(view)) > 0.7
    assert np.mean(large[5::10, 5::10] == alpha) > 0.9
    assert (tmp_path / "out/turned_overlay.jpg").exists()
    assert "did not write" in cli("predict", folder, "--out", folder, "-w", trained.root, fails=True).output
