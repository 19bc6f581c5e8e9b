import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.segmentation import felzenszwalb as reference

from mvseg_cli import region_overlaps
from mvseg_cli.geometry.felzenszwalb import felzenszwalb
from mvseg_cli.geometry.regions import find_regions
from tests.helpers import brute_force_overlaps


def same_partition(a, b):
    return len(np.unique(a.astype(np.int64) << 32 | b)) == len(np.unique(a)) == len(np.unique(b))


@given(st.integers(0, 99), st.integers(1, 30), st.integers(1, 30), st.integers(1, 12), st.sampled_from([1, 5000]))
def test_overlaps_equal_brute_force(seed, height, width, run, spacing):
    ids = np.random.default_rng(seed).integers(0, 6, (2, height, width)).repeat(run, 2) * spacing
    found = region_overlaps(ids[0], ids[1])
    assert {(a, b): iou for a, b, iou in zip(*found, strict=True)} == pytest.approx(brute_force_overlaps(*ids))


def test_felzenszwalb_equals_scikit_image_on_real_frames(kitchen):
    for view in (0, 40, 80):
        color = kitchen.views.color(view)
        assert same_partition(felzenszwalb(color, 85, 0.8, 2000), reference(color, 85, 0.8, 2000))


@given(st.integers(0, 99), st.integers(2, 40), st.integers(2, 40), st.sampled_from([0.5, 0.8, 3.0]), st.integers(1, 30))
def test_felzenszwalb_equals_scikit_image_on_noise(seed, height, width, sigma, min_size):
    color = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    assert same_partition(felzenszwalb(color, 85, sigma, min_size), reference(color, 85, sigma, min_size))


@given(st.integers(0, 999))
def test_felzenszwalb_joins_flat_areas_as_scikit_image_does(seed):
    color = (np.random.default_rng(seed).integers(0, 2, (20, 20, 1), np.uint8) * 255).repeat(3, 2)
    assert same_partition(felzenszwalb(color, 1, 0, 1), reference(color, 1, 0, 1))


@pytest.mark.parametrize("method", ["felzenszwalb", "slic"])
def test_region_count_does_not_follow_the_image_size(kitchen, method):
    color = kitchen.views.color(0)
    full, half = (find_regions(image, method, 85, 0.8, 2000) for image in (color, color[::2, ::2]))
    assert full.min() == half.min() == 1
    assert 0.5 < half.max() / full.max() < 2
