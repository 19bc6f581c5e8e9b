"""Each way that timm's models take their input, in both decoders."""

import pytest
import timm
import torch
from safetensors.torch import save_file

from benchmarks.plain_loop import plain_pyramid
from mvseg_cli import MvsegError
from mvseg_cli.models import winograd
from mvseg_cli.models.convolutions import speed_up_convolutions
from mvseg_cli.models.encoders import describe_encoder, feature_maps
from mvseg_cli.models.networks import NETWORKS, build_network
from mvseg_cli.models.products import enlarged_by_products
from mvseg_cli.models.pyramid import PyramidPooling
from mvseg_cli.models.spec import EncoderSpec, ModelSpec
from mvseg_cli.models.weights import load_start

# With what sets each apart.
ENCODERS = {
    "test_convnext": "stride",
    "test_efficientnet": "stride",
    "regnetx_002": "stride",
    "ghostnet_050": "multiple",
    "test_mambaout": "multiple",
    "test_vit": "resamples_positions",
    "test_vit_relpos": "tile",
    "test_coatnet": "tile",
}


def network_of(name, decoder="deeplab", **options):
    encoder = describe_encoder(name, NETWORKS[decoder].STRIDE)
    return build_network(ModelSpec(encoder=encoder, decoder=decoder, channels=8, classes=3, patch=10, **options))


@pytest.mark.parametrize("decoder", NETWORKS)
@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_trains_all_its_weights_and_takes_any_size(name, decoder):
    network = network_of(name, decoder)
    assert ENCODERS[name] in network.spec.encoder.model_dump(exclude_defaults=True)
    network(torch.rand(2, 3, 40, 50)).sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    assert network.eval()(torch.rand(1, 3, 171, 33)).shape == (1, 3, 171, 33)


@pytest.mark.parametrize("name", ["test_convnext", "test_vit", "test_vit_relpos"])
def test_a_whole_timm_file_loads_and_the_features_are_timms_own(name, tmp_path):
    whole = timm.create_model(name).eval()
    save_file(whole.state_dict(), tmp_path / "model.safetensors")
    network = network_of(name).eval()
    assert load_start(network, tmp_path / "model.safetensors") == ["encoder"]
    image = torch.rand(1, 3, *whole.pretrained_cfg["input_size"][1:])
    early = whole.forward_intermediates(image, indices=network.spec.encoder.blocks or [0], intermediates_only=True)[0]
    ours = network.encoder(image)[0]
    torch.testing.assert_close(ours, early)


@pytest.mark.parametrize("options", [{"multiple": 14}, {"tile": (56, 42)}])
def test_maps_lie_where_their_pixels_do(options):
    class Pooling(torch.nn.Module):
        feature_info = timm.models.FeatureInfo([{"num_chs": 3, "reduction": 14, "module": "pool"}], (0,))

        def forward(self, images):
            return [torch.nn.functional.avg_pool2d(images, 14)]

    def coordinates(height, width):
        axes = ((torch.arange(side) + 0.5) / side for side in (height, width))
        return torch.stack([*torch.meshgrid(*axes, indexing="ij"), torch.zeros(height, width)])[None]

    spec = EncoderSpec(name="pooling", mean=(0, 0, 0), std=(1, 1, 1), **options)
    _, found = feature_maps(Pooling(), spec, coordinates(160, 208))
    rows, columns = found.shape[2:]
    inner = ..., slice(rows // 5, -rows // 5), slice(columns // 5, -columns // 5)
    torch.testing.assert_close(found[inner], coordinates(rows, columns)[inner], atol=0.003, rtol=0)


def test_an_encoder_gets_its_own_normalisation():
    image = torch.rand(1, 3, 32, 32)
    network, seen = network_of("tf_efficientnetv2_s").eval(), []
    network.encoder.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    network(image)
    torch.testing.assert_close(seen[0], 2 * image - 1)


@pytest.mark.parametrize("name", ["resnet19", "resnet18.no_such_tag", "hf-hub:timm/resnet18.a1_in1k", "local-dir:/"])
def test_an_unknown_name_is_refused_and_nothing_is_fetched(name):
    with pytest.raises(MvsegError, match="timm has no model"):
        describe_encoder(name, 16)


@pytest.mark.parametrize(("groups", "dilation"), [(1, 2), (6, 9), (6, 2)])
def test_the_quick_convolutions_equal_the_plain_one(groups, dilation):
    layer = torch.nn.Conv2d(6, 6, 3, padding=dilation, dilation=dilation, groups=groups, bias=False)
    image = torch.randn(2, 6, 5, 7)
    expected = layer(image)
    speed_up_convolutions(layer)
    assert type(layer) is not torch.nn.Conv2d
    torch.testing.assert_close(layer(image), expected)


@pytest.mark.parametrize(("size", "dilation"), [((16, 24), 1), ((21, 18), 1), ((17, 23), 2), ((12, 29), 4)])
def test_winograds_convolution_has_the_plain_ones_results_and_gradients(size, dilation, monkeypatch):
    monkeypatch.setattr(winograd, "_VALUES_AT_ONCE", 60_000)
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(128, 130, 3, padding=dilation, dilation=dilation, bias=False)
    image, gradient = torch.randn(3, 128, *size, requires_grad=True), torch.randn(3, 130, *size)

    def results():
        output = layer(image)
        return output, *torch.autograd.grad(output, (image, layer.weight), gradient)

    expected = results()
    speed_up_convolutions(layer)
    for found, plain in zip(results(), expected, strict=True):
        assert 0 < (found - plain).abs().max() < 1e-4 * plain.std()


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("size", [(5, 13), (16, 16), (2, 3)])
def test_the_pyramid_equals_pooling_enlarging_and_joining(training, size):
    torch.manual_seed(0)
    pyramid, features = PyramidPooling(4, 3).train(training), torch.randn(6, 4, *size, requires_grad=True)
    wanted, results = [features, *pyramid.parameters()], []
    for output in (pyramid(features), plain_pyramid(pyramid, features)):
        results.append([output, *torch.autograd.grad(output.sin().mean(), wanted)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(("size", "larger"), [((5, 7), (20, 28)), ((3, 4), (7, 13)), ((1, 1), (4, 4))])
def test_enlarging_by_products_equals_interpolation(size, larger, align_corners):
    maps = torch.randn(2, 3, *size)
    expected = torch.nn.functional.interpolate(maps, larger, mode="bilinear", align_corners=align_corners)
    torch.testing.assert_close(enlarged_by_products(maps, *larger, align_corners), expected)
