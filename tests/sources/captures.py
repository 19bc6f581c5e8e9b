"""Writes frames of (colour, depth in mm, pose) as phones' apps and other tools do. Each returns what to import."""

import io
import json
import shutil
import zipfile

import av
import lzfse
import numpy as np
import OpenEXR
from PIL import Image
from scipy.spatial.transform import Rotation

from mvseg_cli.geometry.camera import BODY_FROM_CAMERA, FLIP_YZ
from tests.helpers import save_image
from tests.sources.layouts import save_frames, save_text, tum_lines

MOUNT = BODY_FROM_CAMERA + np.outer([0.2, 0, 0.5, 0], [0, 0, 0, 1])
PINHOLE = [0, 1, 0, 1], [0, 1, 2, 2]


def guessed(depth, levels):
    """A phone fills its holes with guesses, and marks them as of low confidence."""
    confidence = np.where(depth > 0, np.where(depth > 2000, *levels), 0).astype(np.uint8)
    return np.where(depth > 0, depth, 777).astype(np.uint16), confidence


def zipped(folder, suffix=".zip", wrapped=False):
    path = shutil.make_archive(folder, "zip", *((folder.parent, folder.name) if wrapped else (folder,)))
    shutil.rmtree(folder)
    return shutil.move(path, folder.with_suffix(suffix))


def scanner_app(folder, frames, intrinsics):
    for i, (color, depth, pose) in enumerate(frames):
        depth, confidence = guessed(depth, (1, 2))
        save_image(folder / f"frame_{2 * i:05d}.jpg", color, quality=90)
        for number in (2 * i, 2 * i + 1):
            save_image(folder / f"depth_{number:05d}.png", depth, compress_level=1)
            save_image(folder / f"conf_{number:05d}.png", confidence, compress_level=1)
            camera = {"cameraPoseARFrame": (pose @ FLIP_YZ).ravel().tolist(), "intrinsics": intrinsics.ravel().tolist()}
            (folder / f"frame_{number:05d}.json").write_text(json.dumps(camera))
    return folder


def write_video(path, colors, numbers=None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=60, options={"crf": "12", "g": "8", "preset": "veryfast"})
        stream.height, stream.width = colors[0].shape[:2]
        for number in numbers or range(len(colors)):
            frame = av.VideoFrame.from_ndarray(colors[number], format="rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def stray(folder, frames, intrinsics):
    lines = ["timestamp, frame, x, y, z, qx, qy, qz, qw"]
    for i, (time, *values) in enumerate(tum_lines(np.arange(len(frames)) / 60, [pose for *_, pose in frames])):
        for name, pixels in zip(("depth", "confidence"), guessed(frames[i][1], (1, 2)), strict=True):
            save_image(folder / f"{name}/{i:06d}.png", pixels, compress_level=1)
        lines.append(", ".join(map(str, [time, f"{i:06d}", *values])))
    (folder / "odometry.csv").write_text("\n".join(lines) + "\n")
    save_text(folder / "camera_matrix.csv", intrinsics, delimiter=", ")
    write_video(folder / "rgb.mp4", [color for color, *_ in frames])
    return folder


def polycam(folder, frames, intrinsics):
    for i, (color, depth, pose) in enumerate(frames):
        stem, (depth, confidence) = 99_999_950 + 10 * i, guessed(depth, (127, 255))
        save_image(folder / f"keyframes/images/{stem}.jpg", color[::-1])
        save_image(folder / f"keyframes/corrected_images/{stem}.jpg", color, quality=90)
        save_image(folder / f"keyframes/depth/{stem}.png", depth, compress_level=1)
        save_image(folder / f"keyframes/confidence/{stem}.png", confidence, compress_level=1)
        for name, own in (("cameras", np.eye(4)), ("corrected_cameras", pose @ FLIP_YZ)):
            camera = {f"t_{row}{column}": own[row, column] for row in range(3) for column in range(4)}
            camera |= dict(zip(("fx", "fy", "cx", "cy"), intrinsics[PINHOLE], strict=True))
            (folder / "keyframes" / name).mkdir(exist_ok=True)
            (folder / f"keyframes/{name}/{stem}.json").write_text(json.dumps(camera))
    return zipped(folder, wrapped=True)


def record3d_metadata(frames, intrinsics):
    poses = [[*Rotation.from_matrix((p @ FLIP_YZ)[:3, :3]).as_quat(), *p[:3, 3]] for *_, p in frames]
    return json.dumps({"K": intrinsics.T.ravel().tolist(), "poses": poses})


def record3d(folder, frames, intrinsics):
    with zipfile.ZipFile(folder.with_suffix(".r3d"), "w") as archive:
        archive.writestr("metadata", record3d_metadata(frames, intrinsics))
        for i, (color, depth, _) in enumerate(frames):
            depth, confidence = guessed(depth, (1, 2))
            Image.fromarray(color).save(photo := io.BytesIO(), "JPEG", quality=90)
            archive.writestr(f"rgbd/{i}.jpg", photo.getvalue())
            archive.writestr(f"rgbd/{i}.depth", lzfse.compress(np.float32(depth / 1000).tobytes()))
            archive.writestr(f"rgbd/{i}.conf", lzfse.compress(confidence.tobytes()))
    return folder.with_suffix(".r3d")


def record3d_exr(folder, frames, intrinsics):
    (folder / "depth").mkdir(parents=True)
    for i, (color, depth, _) in enumerate(frames):
        save_image(folder / f"rgb/{i}.jpg", color, quality=90)
        metres = np.where(depth > 0, depth / 1000, np.nan).astype(np.float32)
        OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION}, {"R": metres}).write(str(folder / f"depth/{i}.exr"))
    (folder / "metadata.json").write_text(record3d_metadata(frames, intrinsics))
    return folder


def nerfstudio(folder, frames, intrinsics):
    """Its images were halved after it was written, and its frames are out of order."""
    save_frames(folder, frames, "images/frame_{}.jpg".format, "depth/frame_{}.png".format)
    save_image(folder / "masks/frame_0.png", np.full(frames[0][1].shape, 255, np.uint8))
    entries = [
        {
            "file_path": f"./images/frame_{i}.jpg",
            "depth_file_path": f"depth/frame_{i}.png",
            "mask_path": "masks/frame_0.png",
            "transform_matrix": (pose @ FLIP_YZ).tolist(),
        }
        for i, (*_, pose) in enumerate(frames)
    ]
    values = [*(intrinsics[PINHOLE] + [0, 0, 0.5, 0.5]), *frames[0][0].shape[1::-1]]
    camera = {key: 2 * value for key, value in zip(("fl_x", "fl_y", "cx", "cy", "w", "h"), values, strict=True)}
    (folder / "transforms.json").write_text(json.dumps(camera | {"frames": entries[::-1]}))
    return folder


def rtabmap(folder, frames, intrinsics, prefix="map_", mount=MOUNT):
    """The poses are the robot's, with a landmark at the end."""
    ids = 1 + 3 * np.arange(len(frames))
    save_frames(folder, frames, lambda i: f"{prefix}rgb/{ids[i]}.jpg", lambda i: f"{prefix}depth/{ids[i]}.png")
    (folder / f"{prefix}calib").mkdir()
    for node in ids:
        matrices = {"camera_matrix": intrinsics, "local_transform": MOUNT[:3]}
        text = "".join(f"{k}:\n   rows: 3\n   data: {matrix.ravel().tolist()}\n" for k, matrix in matrices.items())
        (folder / f"{prefix}calib/{node}.yaml").write_text(f'%YAML:1.0\n---\ncamera_name: "{node}"\n{text}')
    lines = tum_lines(1.7e9 + 0.5 * ids, [pose @ np.linalg.inv(mount) for *_, pose in frames])
    rows = [*np.column_stack([lines, ids]), [lines[0][0], 9, 9, 9, 0, 0, 0, 1, -7]]
    save_text(folder / f"{prefix}poses.txt", rows, header="timestamp x y z qx qy qz qw id")
    return folder


def rtabmap_viewer(folder, frames, intrinsics):
    return rtabmap(folder, frames, intrinsics, "", np.eye(4))


CAPTURES = [scanner_app, stray, polycam, record3d, record3d_exr, nerfstudio, rtabmap, rtabmap_viewer]
