"""A foundation encoder's view of a photo, for comparing one thing with another."""

import numpy as np
import torch
from PIL import Image

from mvseg_cli.models.encoders import build_encoder, describe_encoder, feature_maps
from mvseg_cli.models.spec import patch_grid, working_scale
from mvseg_cli.models.weights import load_pretrained_encoder
from mvseg_cli.settings.shared import FOUNDATION

_PATCHES = 750


class FeatureExtractor:
    def __init__(self) -> None:
        self._spec = describe_encoder(FOUNDATION, 16)
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._encoder = build_encoder(self._spec).eval()
        load_pretrained_encoder(self._encoder, self._spec)
        self._encoder.to(self._device)

    @torch.inference_mode()
    def __call__(self, photo: np.ndarray) -> np.ndarray:
        """The last block's map, as (rows, columns, channels)."""
        height, width = photo.shape[:2]
        side, patch = working_scale((width, height), _PATCHES)
        columns, rows = (patch_grid(round(own * side / min(width, height)), patch) for own in (width, height))
        size = columns * self._spec.multiple, rows * self._spec.multiple
        pixels = np.asarray(Image.fromarray(photo).resize(size, Image.Resampling.BILINEAR)) / 255
        normalized = torch.tensor((pixels - self._spec.mean) / self._spec.std, dtype=torch.float32, device=self._device)
        last = feature_maps(self._encoder, self._spec, normalized.permute(2, 0, 1)[None])[1]
        return last[0].permute(1, 2, 0).cpu().numpy()
