"""The baseline to beat: one linear layer on frozen DINOv2, from the given masks, with no geometry."""

import numpy as np
import torch
from torch.nn import functional

from mvseg_cli.labels.maps import head_lookup
from mvseg_cli.labels.metrics import class_counts, class_ious
from mvseg_cli.models.features import FeatureExtractor
from mvseg_cli.store.scene import Scene
from mvseg_cli.support.images import resize_nearest


def probe_miou(scene: Scene, labelled: np.ndarray, tests: list[Scene]) -> float:
    extract, names = FeatureExtractor(), list(scene.space("semantic").classes.values())

    def example(own: Scene, view: int) -> tuple[torch.Tensor, np.ndarray]:
        target = head_lookup(own.space("semantic"), names, None)[own.layer("semantic").require(view)]
        return torch.tensor(extract(own.views.color(view))), target

    examples = [example(scene, view) for view in labelled]
    inputs = torch.cat([features.flatten(0, 1) for features, _ in examples])
    targets = torch.tensor(np.concatenate([resize_nearest(t, f.shape[1::-1]).ravel() for f, t in examples])).long()
    inputs, targets = inputs[targets >= 0], targets[targets >= 0]
    weights = torch.bincount(targets, minlength=len(names)).clamp(min=1).rsqrt()
    torch.manual_seed(0)
    layer = torch.nn.Linear(inputs.shape[1], len(names))
    optimizer = torch.optim.AdamW(layer.parameters(), 0.01, weight_decay=0.1)
    for _ in range(300):
        optimizer.zero_grad()
        functional.cross_entropy(layer(inputs), targets, weights).backward()
        optimizer.step()

    counts = np.zeros((3, len(names)), np.int64)
    for test in tests:
        for view in np.intersect1d(test.split("test"), np.flatnonzero(test.layer("semantic").present())):
            features, target = example(test, view)
            logits = functional.interpolate(layer(features).permute(2, 0, 1)[None], target.shape, mode="bilinear")
            counts += class_counts(target, logits[0].detach().numpy().argmax(0), len(names))
    return float(class_ious(counts).mean())
