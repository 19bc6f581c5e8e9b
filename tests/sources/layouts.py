"""Writes frames of (colour, depth in mm, pose) in each scan layout."""

import json

import numpy as np
from scipy.io import savemat
from scipy.spatial.transform import Rotation

from tests.helpers import save_image


def frames_of(scene, views):
    return [(scene.views.color(v), scene.views.depth(v), scene.cameras.world_from_camera[v]) for v in views]


def save_text(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows, **options)


def save_frames(folder, frames, color_name, depth_name, depth_factor=1):
    for i, (color, depth, _) in enumerate(frames):
        save_image(folder / color_name(i), color, compress_level=1)
        save_image(folder / depth_name(i), np.round(depth * float(depth_factor)).astype(np.uint16), compress_level=1)


def pose_lines(frames):
    return [pose.ravel() for *_, pose in frames]


def tum_lines(times, poses):
    return [
        [time, *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()]
        for time, pose in zip(times, poses, strict=True)
    ]


def plain(folder, frames, intrinsics):
    save_frames(folder, frames, "images/{}.JPG".format, "depth/{}.png".format)
    save_text(folder / "poses.txt", pose_lines(frames), delimiter=", ", header="my poses")
    save_text(folder / "K.txt", intrinsics, delimiter="\t")
    for stray in (".DS_Store", "images/._0.JPG", "depth/Thumbs.db"):
        (folder / stray).write_bytes(b"\0")


def seven_scenes(folder, frames, intrinsics):
    save_frames(folder, frames, "seq-01/frame-{:06d}.color.jpg".format, "seq-01/frame-{:06d}.depth.png".format)
    for i, (*_, pose) in enumerate(frames):
        save_text(folder / f"seq-01/frame-{i:06d}.pose.txt", pose, delimiter="\t")
    save_text(folder / "camera-intrinsics.txt", intrinsics)


def redwood(folder, frames, intrinsics):
    save_frames(folder, frames, "color/{:05d}.jpg".format, "depth/{:05d}.png".format)
    blocks = [
        f"{i} {i} {i + 1}\n" + "\n".join(" ".join(map(str, row)) for row in pose) for i, (*_, pose) in enumerate(frames)
    ]
    (folder / "odometry.log").write_text("\n".join(blocks))
    (folder / "camera.json").write_text(json.dumps({"intrinsic_matrix": intrinsics.T.ravel().tolist()}))


def nice_slam(folder, frames, intrinsics):
    save_frames(folder, frames, "results/frame{:06d}.jpg".format, "results/depth{:06d}.png".format, 6.5535)
    save_text(folder / "traj.txt", pose_lines(frames))
    camera = dict(zip(("fx", "fy", "cx", "cy"), intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]], strict=True), scale=6553.5)
    (folder.parent / "cam_params.json").write_text(json.dumps({"camera": camera}))


def semantic_nerf(folder, frames, intrinsics):
    save_frames(folder, frames, "rgb/rgb_{}.png".format, "depth/depth_{}.png".format)
    for i, (color, depth, _) in enumerate(frames[:11]):
        save_image(folder / f"semantic_class/semantic_class_{i}.png", np.full(depth.shape, i + 1, np.uint8))
        save_image(folder / f"semantic_class/vis_sem_class_{i}.png", color[:4, :4])
    save_text(folder / "traj_w_c.txt", pose_lines(frames))
    save_text(folder / "intrinsics.txt", intrinsics)


def tum(folder, frames, intrinsics):
    times = 1305031102.1 + np.arange(len(frames)) / 3
    names = {"rgb": [f"rgb/{t:.6f}.jpg" for t in times], "depth": [f"depth/{t + 0.01:.6f}.png" for t in times]}
    save_frames(folder, frames, names["rgb"].__getitem__, names["depth"].__getitem__, 5)
    for kind, files in names.items():
        (folder / f"{kind}.txt").write_text(
            "# timestamp filename\n" + "".join(f"{file[len(kind) + 1 : -4]} {file}\n" for file in files)
        )
    save_text(folder / "groundtruth.txt", tum_lines(times, [pose for *_, pose in frames]))
    save_text(folder / "intrinsics.txt", intrinsics)


def scannet(folder, frames, intrinsics):
    larger = [(color.repeat(2, 0).repeat(2, 1), depth, pose) for color, depth, pose in frames]
    save_frames(folder, larger, "color/{}.jpg".format, "depth/{}.png".format)
    for i, (*_, pose) in enumerate(frames):
        save_text(folder / f"pose/{i}.txt", pose)
    for name, camera in (("depth", intrinsics), ("color", [[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]] @ intrinsics)):
        matrix = np.eye(4)
        matrix[:3, :3] = camera
        save_text(folder / f"intrinsic/intrinsic_{name}.txt", matrix)


def avd(folder, frames, intrinsics):
    save_frames(folder, frames, "jpg_rgb/00011{:06d}0101.jpg".format, "high_res_depth/00011{:06d}0103.png".format)
    structs = np.zeros((1, len(frames)), [("image_name", "O"), ("t", "O"), ("R", "O")])
    for i, (*_, pose) in enumerate(frames):
        inverse = np.linalg.inv(pose)
        structs[0, i] = f"00011{i:06d}0101.jpg", inverse[:3, 3:] * 1000 / 250, inverse[:3, :3]
    savemat(folder / "image_structs.mat", {"image_structs": structs, "scale": np.uint8(250)})
    height, width = frames[0][1].shape
    values = " ".join(map(str, intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]]))
    (folder / "cameras.txt").write_text(f"# Camera list\n1 OPENCV {width} {height} {values} 0.1 0 0 0\n")
    for name, variable, view, value in (
        ("final_label", "mapLabel", 1, 35),
        ("label_pred_geom_only_85_with_smoothness_0.5", "smoothedPredCp", 2, 37),
    ):
        (folder / name).mkdir()
        savemat(folder / name / f"00011{view:06d}0101.mat", {variable: np.full((height, width), value, np.uint8)})


LAYOUTS = [plain, seven_scenes, redwood, nice_slam, semantic_nerf, tum, scannet, avd]
