"""The ways to understand a scan's numbers, and the options that choose one."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from mvseg_cli.geometry.camera import BODY_FROM_CAMERA, FLIP_YZ, invert

AXES = {"opencv": np.eye(4), "opengl": FLIP_YZ, "ros": BODY_FROM_CAMERA}
_FLIP_Y = np.diag([1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Reading:
    """The field names are the options', but for the last two."""

    depth_scale: float
    invert_poses: bool = False
    axes: str = "opencv"
    pose_scale: float = 1.0
    quaternion: str = "xyzw"
    ray_depth: bool = False
    # Whether fy is negative, as in ICL-NUIM. The world is then a mirror image, which is undone.
    mirrored: bool = False
    # What the stated focal lengths are multiplied by.
    zoom: float = 1.0

    def world_from_camera(self, poses: np.ndarray, mount: np.ndarray) -> np.ndarray:
        result, known = poses.copy(), np.isfinite(poses).all((1, 2))
        if self.quaternion == "wxyz":
            as_written = Rotation.from_matrix(poses[known, :3, :3]).as_quat()
            result[known, :3, :3] = Rotation.from_quat(np.roll(as_written, -1, 1)).as_matrix()
        result = invert(result) if self.invert_poses else result
        result[:, :3, 3] *= self.pose_scale
        result = result @ mount @ AXES[self.axes]
        return _FLIP_Y @ result @ _FLIP_Y if self.mirrored else result

    def differences(self, other: "Reading") -> list[str]:
        return [name for name, value in vars(self).items() if value != getattr(other, name)]

    def options_from(self, other: "Reading", intrinsics: np.ndarray) -> str:
        """What to change in a command that gave `other`, for a scan with these stated intrinsics."""
        words, changed = [], self.differences(other)
        for name in (name for name in changed if name not in ("mirrored", "zoom")):
            flag, value = "--" + name.replace("_", "-"), getattr(self, name)
            if isinstance(value, bool):
                words.append(flag if value else f"no {flag}")
            else:
                words.append(f"{flag} {value}" if isinstance(value, str) else f"{flag} {value:.10g}")
        if "mirrored" in changed or "zoom" in changed:
            fx, fy = np.diag(intrinsics)[:2] * self.zoom * [1, -1 if self.mirrored else 1]
            words.append(f"--intrinsics {fx:.1f} {fy:.1f} {intrinsics[0, 2]:.7g} {intrinsics[1, 2]:.7g}")
        return " ".join(words)
