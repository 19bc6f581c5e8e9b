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


def test_a_crowded_room_is_paired_in_groups_and_its_corridor_keeps_every_candidate():
    generator = np.random.default_rng(0)
    places = np.vstack([generator.uniform(0, 2, (2600, 3)), np.linspace([2, 1, 1], [40, 1, 1], 200)])
    poses = np.array([level_pose(place, generator.uniform(0, 360)) for place in generator.permutation(places)])
    groups = pairing.crowd_groups(poses, 3.0, 90.0, 64)
    found, every = pairing.candidate_pairs(poses, 3.0, 90.0, groups), pairing.candidate_pairs(poses, 3.0, 90.0)
    a, b = groups[every.a], groups[every.b]
    np.testing.assert_array_equal(found, np.array(every)[:, (a == b) | (a == 0) | (b == 0)])
    before, after = (np.bincount(np.concatenate([own.a, own.b])) for own in (every, found))
    np.testing.assert_array_equal(after[before < 250], before[before < 250])
    assert np.median(before) > 1200
    assert 256 < np.median(after) < 512
    for keeps_all in ((poses, 3.0, 90.0, 0), (poses, 3.0, 90.0, 200), (poses, 0.8, 90.0, 8), (GRID, 3.0, 90.0, 64)):
        assert not pairing.crowd_groups(*keeps_all).any()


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
