"""A trained model, for photos of any size."""

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from mvseg_cli.models.weights import load_network
from mvseg_cli.store.runs import Run, checkpoint_config
from mvseg_cli.store.workspace import Workspace, WorkspaceLike, as_workspace
from mvseg_cli.support.errors import MvsegError

# A panorama's long side is held to this many times the short side that the model expects.
_LONGEST_ASPECT = 4


class Segmenter:
    """`network` is the torch module, from RGB in 0 to 1 to logits. `classes` names its outputs, in order of id."""

    def __init__(self, run: Run, device: str | torch.device = "cpu") -> None:
        self.config = checkpoint_config(run.checkpoint_path)
        self.classes = self.config.classes
        require_classes(run)
        self.network = load_network(self.config.model, run.checkpoint_path)
        self._device = torch.device(device)
        self.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __call__(self, photo: Image.Image | np.ndarray) -> np.ndarray:
        """The label id of every pixel of an RGB photo."""
        return np.array(list(self.classes.classes), np.uint16)[self.indices(photo)]

    @torch.inference_mode()
    def indices(self, photo: Image.Image | np.ndarray, rescale: bool = True) -> np.ndarray:
        """Indices into `classes`. With `rescale`, the network sees the photo at the scale that it was trained at."""
        photo = Image.fromarray(photo) if isinstance(photo, np.ndarray) else photo
        shortest, longest = self.config.short_side
        scale = min(
            float(np.clip(min(photo.size), shortest, longest)) / min(photo.size),
            _LONGEST_ASPECT * longest / max(photo.size),
        )
        size = tuple(max(1, round(side * scale)) for side in photo.size) if rescale else photo.size
        pixels = torch.from_numpy(np.array(photo.convert("RGB").resize(size, Image.Resampling.BILINEAR)))  # type: ignore[arg-type]
        logits = self.network(pixels.to(self._device)[None].permute(0, 3, 1, 2) / 255)
        if size == photo.size:
            return logits[0].max(0).indices.cpu().numpy()
        # One class at a time, so that a large photo needs a few images' worth of memory and not one per class.
        best = logits.new_full(photo.size[::-1], -torch.inf)
        winner = torch.zeros_like(best, dtype=torch.int16)
        for index in logits[0].max(0).indices.unique().tolist():
            own = functional.interpolate(logits[:, index, None], best.shape, mode="bilinear")[0, 0]
            winner.masked_fill_(own > best, index)
            torch.maximum(best, own, out=best)
        return winner.cpu().numpy()


def require_classes(run: Run) -> None:
    if not run.config.model.classes:
        raise MvsegError(f"{run.folder} is pre-trained only, and has no classes. Run `mvseg finetune semantic` first.")


def finetuned_run(workspace: Workspace, name: str | None) -> Run:
    run = workspace.run(name) if name else workspace.newest_run(with_classes=True)
    if run is None:
        raise MvsegError(
            f"{workspace.root} has no fine-tuned run. Run `mvseg finetune semantic` or `mvseg finetune dms46` first."
        )
    return run


def load_model(workspace: WorkspaceLike, run: str | None = None, device: str | torch.device = "cpu") -> Segmenter:
    """The newest fine-tuned run's model, or the named run's."""
    return Segmenter(finetuned_run(as_workspace(workspace), run), device)
