from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional

from mvseg_cli import features_at
from mvseg_cli.geometry.places import describe
from mvseg_cli.settings.training import Dms46Settings, PretrainSettings
from mvseg_cli.training.consistency import sample_region_pairs
from mvseg_cli.training.samples.batches import collate
from mvseg_cli.training.samples.labelled import cut_window, finish_on_device
from mvseg_cli.training.samples.pair_crops import AugmentedPairs, Window, sample_places
from mvseg_cli.training.samples.pairs import ScenePairs
from tests.helpers import places_of

WITHOUT_PLACES = PretrainSettings(crop=32, samples=8, place_weight=0)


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
        points = torch.tensor(sample["points"][: sample["point_count"][0]]).transpose(0, 1)
        a, b = features_at(torch.tensor(sample["images"]).permute(0, 3, 1, 2), points, (32, 32))
        assert len(a)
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
        np.testing.assert_array_equal(sample["images"][:, 2::4, 2::4], sample["regions"])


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
    regions = torch.randint(1, 6, (3, 2, 40), generator=torch.Generator().manual_seed(0))
    matches = torch.tensor([[[1, 2], [3, 3], [0, 0]]] * 2 + [[[0, 0]] * 3])
    cells = sample_region_pairs(regions[:, :, None] == matches.mT[..., None], torch.rand(3, 2, 2000))
    for pair in range(2):
        assert set(map(tuple, regions[pair].gather(1, cells[pair]).T.tolist())) == {(1, 2), (3, 3)}
        assert set(cells[pair, 1].tolist()) == set(np.flatnonzero(np.isin(regions[pair, 1], [2, 3])))


def augmented(color, ids, seed, **options):
    settings = Dms46Settings(crop=64, **options)
    sample = cut_window(color, ids.astype(np.int32), settings, 64, np.random.default_rng(seed))
    images, targets = finish_on_device(collate([sample]), 64)
    return images[0], targets[0], sample


@pytest.mark.parametrize("shape", [(90, 130), (300, 200), (40, 40)])
def test_image_and_mask_stay_aligned_through_every_augmentation(shape):
    ids = (np.indices(shape) * 5 // np.reshape(shape, (2, 1, 1))).prod(0).astype(np.uint16) % 2
    color, outside = np.dstack([ids * 140 + 60] * 3).astype(np.uint8), 0
    for seed in range(60):
        image, target, _ = augmented(color, ids, seed)
        grey = image.mean(0)
        if min((target == 0).sum(), (target == 1).sum()) > 200:
            threshold = (grey[target == 0].median() + grey[target == 1].median()) / 2
            assert ((grey > threshold) == target)[target >= 0].float().mean() > 0.96
        if (target < 0).sum() > 100:
            outside += 1
            assert grey[target < 0].median() == 0
    assert outside


def test_the_window_equals_rotating_the_whole_image():
    color = np.dstack([*np.indices((64, 64)) * 4, np.full((64, 64), 255)]).astype(np.uint8)
    for seed in range(5):
        image, _, sample = augmented(
            color,
            np.zeros((64, 64), np.uint16),
            seed,
            ratios=(1,),
            flip=1,
            vertical_flip=0,
            jitter=0,
            blur_or_noise=0,
            rotate=1,
        )
        whole = functional.hflip(torch.tensor(color).permute(2, 0, 1) / 255)
        expected = functional.rotate(whole, np.degrees(sample["angles"]), functional.InterpolationMode.BILINEAR)
        torch.testing.assert_close(image, expected, atol=1e-3, rtol=0)


def test_each_augmentation_has_the_papers_chance():
    samples = [augmented(np.zeros((8, 8, 3), np.uint8), np.zeros((8, 8), np.uint16), seed)[2] for seed in range(400)]
    changes = [sample["colors"] for sample in samples]
    found = [
        (bool(c.jitter), c.blur_sigma is not None, c.noise_seed is not None, bool(s["angles"]))
        for c, s in zip(changes, samples, strict=True)
    ]
    np.testing.assert_allclose(np.mean(found, 0), [0.9, 0.25, 0.25, 0.5], atol=0.06)
    noise = replace(changes[0], jitter=(), blur_sigma=None, noise_seed=1)(torch.full((3, 64, 64), 0.5))
    assert noise.std().item() == pytest.approx(3 / 255, rel=0.05)
