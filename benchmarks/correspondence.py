"""Whether pre-training on the real scan helps a pixel find its true match, in pairs that it never trained on."""

import tempfile
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

import mvseg_cli
from benchmarks.common import data, print_header, print_row
from mvseg_cli.models import weights
from mvseg_cli.models.networks import FEATURE_STRIDE, build_network
from mvseg_cli.support.allocator import reuse_freed_memory

SIZE = (160, 128)
MODEL = {"encoder": "resnet18", "channels": 64}


@torch.no_grad()
def share_matched(features_of: Callable[[torch.Tensor], torch.Tensor], pairs: mvseg_cli.PairDataset) -> list[float]:
    """The shares of b's pixels whose nearest feature in a lies in their true cell, and within one cell of it."""
    errors = []
    for index in range(len(pairs)):
        pair = pairs[index]
        features = features_of(torch.stack([pair["image_a"], pair["image_b"]]))
        features = functional.interpolate(
            features, (SIZE[1] // FEATURE_STRIDE, SIZE[0] // FEATURE_STRIDE), mode="bilinear"
        )
        queries = mvseg_cli.features_at(features[1:], pair["points_b"][None], SIZE)[0]
        nearest = (queries @ functional.normalize(features[0].flatten(1), dim=0)).argmax(1)
        found = torch.stack([nearest % features.shape[3], nearest // features.shape[3]], 1)
        errors.append((found - pair["points_a"] // FEATURE_STRIDE).abs().amax(1))
    return [float(np.mean(torch.cat(errors).numpy() <= cells)) for cells in (0, 1)]


def main() -> None:
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        workspace = mvseg_cli.Workspace(folder)
        mvseg_cli.import_data(workspace, data("kitchen-scan"), size=SIZE)
        pairs = mvseg_cli.PairDataset(mvseg_cli.precompute(workspace)[0], "test")
        run = mvseg_cli.pretrain(workspace, steps=300, batch_size=4, projector=128, cpus=1, **MODEL)
        after = weights.load_network(run.config.model, weights.read_tensors(run.checkpoint_path), run.checkpoint_path)
        # The run's seed, so that this is the very decoder that it started from.
        torch.manual_seed(0)
        before = build_network(run.config.model).eval()
        weights.load_pretrained_encoder(before.encoder, before.spec.encoder)
        print(f"{len(pairs)} pairs with a held-out view\n")
        print_header("Features", "True cell", "Within one cell")
        for name, features_of in (
            ("Before: the decoder on ImageNet weights", lambda images: before.features(before.normalized(images))),
            ("Before: ImageNet's own stride-8 features", lambda images: before.encoder(before.normalized(images))[2]),
            ("After 300 steps", lambda images: after.features(after.normalized(images))),
        ):
            print_row(name, *(f"{share:.1%}" for share in share_matched(features_of, pairs)))


if __name__ == "__main__":
    main()
