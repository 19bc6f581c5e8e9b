"""How a sensor's colour camera differs from its depth camera."""

from dataclasses import dataclass

import numpy as np

from mvseg_cli.geometry.camera import invert, pinhole

# Frames further apart than this are no video, so there is no path between them to interpolate.
_STEP_METRES, _STEP_RADIANS = 0.5, 0.6

_Row = tuple[float, float, float, float]


@dataclass(frozen=True)
class Registration:
    """The default is that of a scan whose colour and depth line up."""

    # The colour camera's focal lengths and centre, in units of the focal lengths that the scan states.
    zoom: tuple[float, float] = (1.0, 1.0)
    shift: tuple[float, float] = (0.0, 0.0)
    color_from_depth: tuple[_Row, _Row, _Row] = ((1.0, 0.0, 0.0, 0.0), (0.0, 1.0, 0.0, 0.0), (0.0, 0.0, 1.0, 0.0))
    # Colour frame i shows what the depth camera saw at frame i - lag.
    lag: float = 0.0

    @classmethod
    def of(cls, stated: np.ndarray, color_intrinsics: np.ndarray, color_from_depth: np.ndarray) -> "Registration":
        change = np.linalg.solve(stated, color_intrinsics).round(12).tolist()
        first, second, third = map(tuple, color_from_depth[:3].tolist())
        return cls((change[0][0], change[1][1]), (change[0][2], change[1][2]), (first, second, third))

    def __bool__(self) -> bool:
        return self != Registration()

    def intrinsics(self, stated: np.ndarray) -> np.ndarray:
        return stated @ pinhole(*self.zoom, *self.shift)

    def matrix(self) -> np.ndarray:
        return np.array([*self.color_from_depth, (0, 0, 0, 1)])

    def color_poses(self, poses: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Of the colour frames that go with these depth frames. `steps` are their rows of `camera_steps`."""
        moved = np.tile(np.eye(4), (len(poses), 1, 1))
        if fraction := round(self.lag) - self.lag:
            from scipy.spatial.transform import Rotation

            moved[:, :3, :3] = Rotation.from_rotvec(fraction * steps[:, :3]).as_matrix()
            moved[:, :3, 3] = fraction * steps[:, 3:]
        return poses @ moved @ invert(self.matrix())


def camera_steps(poses: np.ndarray) -> np.ndarray:
    """How each camera turns and moves in one frame, in its own axes: rows of a rotation vector and a translation."""
    from scipy.spatial.transform import Rotation

    between = invert(poses[:-1]) @ poses[1:]
    between[~np.isfinite(between).all((1, 2))] = np.eye(4)
    steps = np.zeros((len(poses) + 1, 6))
    if len(between):
        steps[1:-1] = np.hstack([Rotation.from_matrix(between[:, :3, :3]).as_rotvec(), between[:, :3, 3]])
    turn, move = np.linalg.norm(steps.reshape(-1, 2, 3), axis=2).T
    steps[(turn > _STEP_RADIANS) | (move > _STEP_METRES)] = 0
    known = steps.any(1).astype(int)
    return (steps[:-1] + steps[1:]) / np.maximum(known[:-1] + known[1:], 1)[:, None]
