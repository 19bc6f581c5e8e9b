import itertools

import numpy as np

from mvseg_cli.geometry import pairing
from mvseg_cli.geometry.camera import level_pose
from mvseg_cli.geometry.holdout import held_out_views

GRID = np.array(
    [
        level_pose(np.array([x, 1.5, z]) * [0.5, 1, 0.5] + 0.1, yaw)
        for x in range(9)
        for z in range(5)
        for yaw in range(0, 360, 45)
    ]
)


def test_candidates_include_those_exactly_at_the_limits():
    steps = list(itertools.product(range(9), range(5), range(8)))
    expected = [
        (i, j)
        for (i, a), (j, b) in itertools.combinations(enumerate(steps), 2)
        if (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 <= 36 and (a[2] - b[2]) % 8 in (0, 1, 2, 6, 7)
    ]
    found = pairing.candidate_pairs(GRID, 3.0, 90.0)
    assert list(zip(found.a.tolist(), found.b.tolist(), strict=True)) == expected


def test_a_video_thins_to_keyframes_and_a_grid_does_not():
    walk = np.array([level_pose(np.array([0.03 * i, 0, 0]), 0) for i in range(20)])
    turn = np.array([level_pose(np.zeros(3), 3 * i) for i in range(20)])
    assert pairing.keyframes(walk).tolist() == pairing.keyframes(turn).tolist() == [0, 4, 8, 12, 16]
    assert len(pairing.keyframes(GRID)) == len(GRID)


def test_nominations_are_capped_and_spread_over_the_band():
    a, b = np.triu_indices(300, 1)
    iou = np.random.default_rng(0).random(len(a))
    selected = pairing.select_pairs(a, b, iou, (0.3, 0.7), 8)
    assert 300 * 4 <= selected.sum() <= 300 * 8
    assert np.bincount(np.concatenate([a[selected], b[selected]])).min() >= 8
    assert np.histogram(iou[selected], 4, (0.3, 0.7))[0].min() > 0.22 * selected.sum()
    np.testing.assert_array_equal(pairing.select_pairs(a, b, iou, (0.3, 0.7), 0), (iou >= 0.3) & (iou <= 0.7))


def test_a_grid_holds_out_whole_positions_and_a_video_whole_stretches():
    held = held_out_views(GRID, 0.2)
    assert np.unique(held // 8, return_counts=True)[1].tolist() == [8] * 9
    video = np.array([level_pose(position, 0) for position in np.linspace([0, 0, 0], [9, 0, 0], 1000)])
    held = held_out_views(video, 0.2)
    assert len(set(held)) == 200
    assert np.count_nonzero(np.diff(held) > 1) == 2
    assert [len(held_out_views(video, fraction)) for fraction in (0, 1)] == [0, 1000]
