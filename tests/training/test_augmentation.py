import numpy as np
import pytest
import scipy.linalg
import torch
from torchvision.transforms.v2 import functional

from mvseg_cli import features_at
from mvseg_cli.geometry.places import describe
from mvseg_cli.settings.training import Dms46Settings, PretrainSettings, SemanticSettings
from mvseg_cli.support.images import resize_nearest
from mvseg_cli.training.samples.batches import collate
from mvseg_cli.training.samples.cached import CachedCrops
from mvseg_cli.training.samples.colors import draw_jitter, draw_light, recolored
from mvseg_cli.training.samples.drawing import LabelledViews, Mixture
from mvseg_cli.training.samples.labelled import cut_window, finish_on_device
from mvseg_cli.training.samples.pair_crops import AugmentedPairs, Window, sample_places, sample_region_pairs
from mvseg_cli.training.samples.pairs import ScenePairs
from mvseg_cli.training.samples.tilts import draw_tilt
from tests.helpers import places_of

WITHOUT_PLACES = PretrainSettings(crop=32, samples=64, place_weight=0)


class WorldPoints:
    """Stands in for a scene's views: each pixel's colour is its 3D point."""

    def __init__(self, scene):
        self.scene, self.read = scene, []

    def color(self, view):
        self.read.append(view)
        return self.scene.cameras[view].lift(self.scene.views.depth(view))


def test_correspondences_join_the_same_3d_point_after_crops_and_flips(built_room):
    pairs = ScenePairs(built_room)
    pairs.views = WorldPoints(built_room)
    source, distances = AugmentedPairs([pairs], WITHOUT_PLACES), []
    for step in range(60):
        sample = source(step, 0)
        points = torch.tensor(sample["points"])
        a, b = features_at(torch.tensor(sample["images"]).permute(0, 3, 1, 2), points, (32, 32))
        assert sample["has_points"]
        distances.append((a - b).norm(dim=1))
    # One pixel is 10 cm wide at 3 m, and a correspondence is rounded to the nearest.
    assert torch.cat(distances).mean() < 0.04
    assert torch.cat(distances).max() < 0.2
    assert not set(pairs.views.read) & set(built_room.held_out())


def test_regions_are_cropped_and_flipped_with_their_images(built_room):
    pairs = ScenePairs(built_room)
    pairs.views = type("RegionsAsColor", (), {"color": staticmethod(pairs.regions.require)})
    for step in range(20):
        sample = AugmentedPairs([pairs], WITHOUT_PLACES)(step, 1)
        np.testing.assert_array_equal(sample["images"][:, 2::4, 2::4].reshape(2, -1), sample["regions"])


@pytest.mark.parametrize("flipped", [False, True])
def test_place_samples_follow_the_crop_and_avoid_holes(built_room, flipped):
    places, window, generator = places_of(built_room, 64), Window(21, 9, 32, flipped), np.random.default_rng(0)
    color, depth, camera = built_room.views.color(5), built_room.views.depth(5).copy(), built_room.cameras[5]
    depth[:, 25:30] = 0
    every = places.nearest(describe(camera.lift(depth), color).reshape(-1, 6)).reshape(depth.shape)
    pixels, found, weight = sample_places(places, color, depth, camera, window, generator)
    x, y = pixels.T
    assert len(set(found)) > 3
    assert window.cut(depth)[y, x].all()
    np.testing.assert_array_equal(found, window.cut(every)[y, x])
    assert weight == pytest.approx(window.cut(places.weights[every] * (depth > 0)).mean())
    assert sample_places(places, color, depth * 0, camera, window, generator)[2] == 0


def test_region_samples_fall_in_matched_regions_and_reach_all_their_cells():
    generator = np.random.default_rng(0)
    regions, matches = generator.integers(1, 6, (2, 40)), np.array([[1, 2], [3, 3], [1, 3]])
    a, b = sample_region_pairs(regions, matches, 20_000, generator)
    found, counts = np.unique([regions[0, a], regions[1, b]], axis=1, return_counts=True)
    assert found.T.tolist() == [[1, 2], [1, 3], [3, 3]]
    sizes = np.bincount(regions[0])[[1, 1, 3]]
    np.testing.assert_allclose(counts / counts.sum(), sizes / sizes.sum(), atol=0.015)
    assert set(b) == set(np.flatnonzero(np.isin(regions[1], [2, 3])))


def test_features_at_equals_grid_sample_up_to_the_borders():
    torch.manual_seed(0)
    features = torch.randn(2, 5, 6, 9)
    points = torch.cartesian_prod(torch.arange(36), torch.arange(20)).expand(2, -1, 2)
    grid = (points + 0.5) / torch.tensor([18, 10]) - 1
    expected = torch.nn.functional.grid_sample(features, grid[:, None], padding_mode="border", align_corners=False)
    torch.testing.assert_close(features_at(features, points, (36, 20)), expected[:, :, 0].mT)


def test_views_kept_decoded_give_the_same_samples(built_room):
    source = AugmentedPairs([ScenePairs(built_room)], PretrainSettings(crop=32), [places_of(built_room, 64)])
    expected = [source(step, 0) for step in range(5)]
    source.keep_decoded()
    source.scenes[0].views = None
    np.testing.assert_equal([source(step, 0) for step in range(5)], expected)


def test_a_batch_of_colour_changes_equals_torchvision_on_each_image():
    generator = np.random.default_rng(0)
    images = torch.tensor(generator.integers(0, 256, (12, 9, 11, 3), np.uint8))
    images[:, :2] = images[:, :2, :, :1].clone()
    jitter = torch.tensor(np.array([draw_jitter(generator, 0.8, 0.8) for _ in images]))
    sigmas = np.linspace(0.1, 2, 12)
    taps = np.exp(-0.5 / sigmas**2)
    blurs = torch.tensor(np.stack([taps / (1 + 2 * taps), 0 * taps], 1), dtype=torch.float32)
    adjustments = [getattr(functional, f"adjust_{name}") for name in ("brightness", "contrast", "saturation", "hue")]
    for image, factors, sigma, found in zip(images, jitter, sigmas, recolored(images, jitter, blurs), strict=True):
        image = image.permute(2, 0, 1) / 255
        for adjust, factor in zip(adjustments, factors.tolist(), strict=True):
            image = adjust(image, factor)
        torch.testing.assert_close(found, functional.gaussian_blur(image, [3, 3], [sigma] * 2), atol=1e-4, rtol=0)


def augmented(color, ids, seed, **options):
    settings = Dms46Settings(crop=64, **options)
    sample = cut_window(color, ids.astype(np.int32), settings, 64, np.random.default_rng(seed))
    images, targets = finish_on_device(collate([sample]))
    return images[0], targets[0], sample


@pytest.mark.parametrize("shape", [(90, 130), (300, 200), (40, 40)])
@pytest.mark.parametrize("changes", [0, 1])
def test_image_and_mask_stay_aligned_through_every_augmentation(shape, changes):
    ids = (np.indices(shape) * 5 // np.reshape(shape, (2, 1, 1))).prod(0).astype(np.uint16) % 2
    # Dark enough that no brightening clips, which would move the middle of a blurred edge.
    color, outside = np.dstack([ids * 100 + 20] * 3).astype(np.uint8), 0
    for seed in range(60):
        image, target, _ = augmented(color, ids, seed, camera_changes=changes)
        grey = image.mean(0)
        if min((target == 0).sum(), (target == 1).sum()) > 200:
            threshold = (grey[target == 0].median() + grey[target == 1].median()) / 2
            assert ((grey > threshold) == target)[target >= 0].float().mean() > 0.96
        if (target < 0).sum() > 100:
            outside += 1
            assert grey[target < 0].median() == 0
    assert outside


@pytest.mark.parametrize(("flip", "vertical_flip"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_the_window_equals_flipping_and_rotating_the_whole_image(flip, vertical_flip):
    color = np.dstack([*np.indices((64, 64)) * 4, np.full((64, 64), 255)]).astype(np.uint8)
    # More bits than float32 has.
    ids = (1 << 27) + np.arange(64 * 64).reshape(64, 64)
    options = {"flip": flip, "vertical_flip": vertical_flip, "jitter": 0, "blur_or_noise": 0, "rotate": 1}
    axes = [-1] * flip + [-2] * vertical_flip
    for seed in range(5):
        image, target, sample = augmented(color, ids, seed, ratios=(1,), **options)
        cosine, sine = sample["to_windows"][:2, 0] * [(-1) ** flip, (-1) ** vertical_flip]
        degrees = np.degrees(np.arctan2(sine, cosine)).item()
        whole = (torch.tensor(color).permute(2, 0, 1) / 255).flip(axes)
        expected = functional.rotate(whole, degrees, functional.InterpolationMode.BILINEAR)
        torch.testing.assert_close(image, expected, atol=1e-3, rtol=0)
        expected = functional.rotate(torch.tensor(ids).double().flip(axes)[None], degrees, fill=-1)[0]
        assert (target == expected).float().mean() > 0.995


def test_each_augmentation_has_the_papers_chance():
    samples = [augmented(np.zeros((8, 8, 3), np.uint8), np.zeros((8, 8), np.uint16), seed)[2] for seed in range(400)]
    found = [(own["jitter"][0] != 1, *(own["blur_or_noise"] > 0), own["to_windows"][0, 1] != 0) for own in samples]
    np.testing.assert_allclose(np.mean(found, 0), [0.9, 0.25, 0.25, 0.5], atol=0.06)
    noisy = next(own["blur_or_noise"] for own in samples if own["blur_or_noise"][1])
    noise = recolored(torch.full((1, 64, 64, 3), 128, dtype=torch.uint8), None, torch.tensor(noisy)[None])
    assert noise.std().item() == pytest.approx(3 / 255, rel=0.05)


@pytest.mark.parametrize("size", [(64, 64), (640, 480), (30, 90)])
def test_a_tilt_is_a_turned_camera_that_sees_nothing_outside_the_photo(size):
    generator, (width, height), pitches = np.random.default_rng(0), size, []
    lens = np.array([[max(size), 0, width / 2], [0, max(size), height / 2], [0, 0, 1]])
    for _ in range(100):
        tilt = draw_tilt(generator, size)
        x, y, w = tilt @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
        shares = np.array([x / w / width, y / w / height])
        assert np.abs(shares - 0.5).max() == pytest.approx(0.5)
        # Any camera's matrix is an upper triangle times a rotation, and this one's has square pixels and no skew.
        triangle, turn = scipy.linalg.rq(tilt @ lens)
        assert abs(triangle[0, 0]) == pytest.approx(abs(triangle[1, 1]))
        assert triangle[0, 1] == pytest.approx(0, abs=1e-9)
        pitches.append(np.degrees(np.arccos(abs(turn[2, 2]))))
    assert 18 < max(pitches) <= 20


def test_a_cached_picture_and_its_mask_are_tilted_alike(built_room):
    settings = SemanticSettings(crop=32, patch=8, pictures=1, ratios=(0.7, 1.6), camera_changes=1)
    labels = LabelledViews(built_room.views, built_room.layer("semantic"), np.arange(1), np.arange(65536) % 2)
    source = CachedCrops(Mixture([labels], 2, settings), settings, 200)
    ids = ((np.indices((150, 240)) // 40).sum(0) % 2).astype(np.int32)
    for seed in range(10):
        photo, target = source._picture(np.dstack([ids * 255] * 3).astype(np.uint8), ids, np.random.default_rng(seed))
        assert np.mean((photo[..., 0] > 127) == resize_nearest(target, photo.shape[1::-1])) > 0.98


def test_other_light_changes_exposure_and_white_balance_and_is_uneven():
    generator = np.random.default_rng(0)
    light = torch.tensor(np.array([draw_light(generator, 0.5) for _ in range(400)]))
    gains = recolored(torch.full((400, 9, 9, 3), 51, dtype=torch.uint8), light=light) * 5
    torch.testing.assert_close(gains[:, :, ::4, ::4], light)
    changed = gains[(light != 1).flatten(1).any(1)]
    assert len(changed) == pytest.approx(200, abs=30)
    red, green, blue = changed.mean((2, 3)).T
    for values in (green, red / blue, changed[:, 1, 0, 0] / changed[:, 1, -1, -1]):
        assert values.min() < 0.8
        assert values.max() > 1.2
