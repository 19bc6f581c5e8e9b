"""A trained model, for photos of any size."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from mvseg_cli.models.familiar import Familiar
from mvseg_cli.models.networks import FEATURE_STRIDE
from mvseg_cli.models.spec import scaled_size
from mvseg_cli.models.weights import load_network, read_tensors
from mvseg_cli.store.runs import Run, checkpoint_config
from mvseg_cli.store.workspace import Workspace, WorkspaceLike, as_workspace
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.images import resize_nearest

# A larger image goes through the network in tiles. With very many classes, the coarse logits set the limit.
_MOST_PIXELS, _MOST_COARSE_LOGITS = 2_100_000, 200_000_000
_LOGITS_AT_ONCE = 50_000_000
# Larger batches outgrow a CPU's caches. The count bounds the full-size photos that wait.
_CPU_BATCH_PIXELS, _MOST_IN_A_BATCH = 300_000, 16


class Shown(NamedTuple):
    """A photo as the network sees it."""

    # The photo's own.
    size: tuple[int, int]
    pixels: np.ndarray
    coarse: Tensor | None = None


Photo = Image.Image | np.ndarray | Shown
Key = TypeVar("Key")


class Prediction(NamedTuple):
    ids: np.ndarray
    # The network's probability for each pixel's class.
    confidence: np.ndarray
    # Where the photo is unlike anything that was labelled, so that the class means little, however sure it is.
    unfamiliar: np.ndarray


class Segmenter:
    """`network` is the torch module, from RGB in 0 to 1 to logits. `classes` names its outputs, in order of id."""

    def __init__(self, run: Run, device: str | torch.device = "cpu") -> None:
        self.config = checkpoint_config(run.checkpoint_path)
        self.classes = self.config.classes
        require_classes(run)
        tensors = read_tensors(run.checkpoint_path)
        self.network, self.familiar = (
            load_network(self.config.model, tensors, run.checkpoint_path),
            Familiar.among(tensors),
        )
        self._ids = np.array(list(self.classes.classes), np.uint16)
        self._device = torch.device(device)
        self._most_pixels = min(_MOST_PIXELS, _MOST_COARSE_LOGITS * FEATURE_STRIDE**2 // self.config.model.classes)
        self.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __call__(self, photo: Photo) -> np.ndarray:
        """The label id of every pixel of an RGB photo."""
        return self._ids[self.indices(photo)]

    def indices(self, photo: Photo, rescale: bool = True) -> np.ndarray:
        """Indices into `classes`. With `rescale`, the network sees the photo at the scale that it was trained at."""
        return self._over_tiles(self.shown(photo, rescale), self._winners)

    def with_confidence(self, photo: Photo) -> Prediction:
        def maps(pixels: Tensor, coarse: Tensor, size: tuple[int, int]) -> Tensor:
            chance = self.network.upsampled(coarse.softmax(1).amax(1, keepdim=True), *pixels.shape[2:])
            strange = self.familiar.strangeness(self.network, pixels) if self.familiar else torch.zeros_like(chance)
            enlarged = (functional.interpolate(own, size[::-1], mode="bilinear")[0, 0] for own in (chance, strange))
            return torch.stack([self._winners(pixels, coarse, size).float(), *enlarged], -1)

        indices, chance, strangeness = np.moveaxis(self._over_tiles(self.shown(photo), maps), -1, 0)
        return Prediction(self._ids[indices.astype(int)], chance, strangeness > 1)

    def shown(self, photo: Photo, rescale: bool = True) -> Shown:
        if isinstance(photo, Shown):
            return photo
        photo = Image.fromarray(photo) if isinstance(photo, np.ndarray) else photo
        size = scaled_size(photo.size, self.config.short_side) if rescale else photo.size
        return Shown(photo.size, np.array(photo.convert("RGB").resize(size, Image.Resampling.BILINEAR)))

    def in_batches(self, photos: Iterable[tuple[Key, Shown]]) -> Iterator[tuple[Key, Shown]]:
        """The same photos with their coarse logits. Neighbours of one size go through the network together."""
        most_pixels = min(self._most_pixels, _CPU_BATCH_PIXELS) if self._device.type == "cpu" else self._most_pixels
        for (height, width, _), alike in itertools.groupby(photos, lambda item: item[1].pixels.shape):
            count = min(_MOST_IN_A_BATCH, most_pixels // (height * width))
            while count > 1 and (batch := list(itertools.islice(alike, count))):
                with torch.inference_mode():
                    logits = self.network.coarse(self._on_device(np.stack([own.pixels for _, own in batch])))
                for (key, own), coarse in zip(batch, logits.split(1), strict=True):
                    yield key, own._replace(coarse=coarse)
            yield from alike

    def _on_device(self, photos: np.ndarray) -> Tensor:
        return torch.from_numpy(photos).to(self._device).permute(0, 3, 1, 2) / 255

    @torch.inference_mode()
    def _over_tiles(self, photo: Shown, result_of: Callable[[Tensor, Tensor, tuple[int, int]], Tensor]) -> np.ndarray:
        """At the photo's size. `result_of` takes pixels, their coarse logits, and the size to give its result at."""
        height, width = photo.pixels.shape[:2]
        if height * width <= self._most_pixels:
            pixels = self._on_device(photo.pixels[None])
            coarse = self.network.coarse(pixels) if photo.coarse is None else photo.coarse
            return result_of(pixels, coarse, photo.size).cpu().numpy()
        side, bands = math.isqrt(self._most_pixels), []
        for rows, kept_rows in _tiles(height, side):
            band = []
            for columns, kept_columns in _tiles(width, side):
                tile = self._on_device(photo.pixels[None, rows, columns])
                result = result_of(tile, self.network.coarse(tile), (tile.shape[3], tile.shape[2]))
                band.append(result[kept_rows, kept_columns].cpu().numpy())
            bands.append(np.concatenate(band, 1))
        return resize_nearest(np.concatenate(bands), photo.size)

    def _winners(self, pixels: Tensor, coarse: Tensor, size: tuple[int, int]) -> Tensor:
        """At `size`. Logits are enlarged a few classes at a time, so memory does not grow with their number."""
        height, width = pixels.shape[2:]

        def logits(classes: Tensor) -> Tensor:
            return self.network.upsampled(coarse[:, classes], height, width)

        def enlarged(classes: Tensor) -> Tensor:
            return functional.interpolate(logits(classes), size[::-1], mode="bilinear")

        winners = _best(logits, torch.arange(coarse.shape[1], device=self._device), height * width)
        return winners if size == (width, height) else _best(enlarged, winners.unique(), size[0] * size[1])


def _best(logits_of: Callable[[Tensor], Tensor], classes: Tensor, pixels: int) -> Tensor:
    """Each pixel's class with the highest logit."""
    chunks = iter(classes.int().split(max(1, _LOGITS_AT_ONCE // pixels)))
    first = next(chunks)
    best, index = logits_of(first)[0].max(0)
    winners = first[index]
    for chunk in chunks:
        values, index = logits_of(chunk)[0].max(0)
        winners = torch.where(values > best, chunk[index], winners)
        best = torch.maximum(best, values)
    return winners


def _tiles(length: int, side: int) -> Iterator[tuple[slice, slice]]:
    """Overlapping stretches that cover a length, each with the part of it that is kept."""
    margin = side // 8
    step = length if length <= side else side - 2 * margin
    for start in range(0, length, step):
        low, high = max(0, start - margin), min(length, start + step + margin)
        yield slice(low, high), slice(start - low, start - low + step)


def require_classes(run: Run) -> None:
    if not run.config.model.classes:
        raise MvsegError(f"{run.folder} is pre-trained only, and has no classes. Run `mvseg finetune semantic` first.")


def finetuned_run(workspace: Workspace, name: str | None) -> Run:
    run = workspace.run(name) if name else workspace.newest_finetuning()
    if run is None:
        raise MvsegError(
            f"{workspace.root} has no fine-tuned run. Run `mvseg finetune semantic` or `mvseg finetune dms46` first."
        )
    return run


def load_model(workspace: WorkspaceLike, run: str | None = None, device: str | torch.device = "cpu") -> Segmenter:
    """The newest fine-tuned run's model, or the named run's."""
    return Segmenter(finetuned_run(as_workspace(workspace), run), device)
