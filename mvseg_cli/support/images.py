"""Reading and encoding colour, depth and label images."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError, reading

PHOTO_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm"})
DEPTH_SUFFIXES = frozenset({".png", ".tif", ".tiff", ".pgm", ".npy"})
MASK_SUFFIXES = frozenset({".png", ".tif", ".tiff", ".bmp"})
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "TGA", "GIF")

# Our own limits apply, and all lie below the size at which Pillow would refuse.
Image.MAX_IMAGE_PIXELS = limits.TEXTURE_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def opened(source: Path | bytes, origin: object = None, max_pixels: int = limits.PHOTO_PIXELS) -> Iterator[Image.Image]:
    name = str(origin or source)
    with (
        reading(name, "an image", also=(Image.DecompressionBombError,)),
        Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS) as image,
    ):
        limits.require_at_most(image.width * image.height, max_pixels, "pixels", name, "Scale it down.")
        yield image


def image_size(path: Path) -> tuple[int, int]:
    if path.suffix.lower() == ".npy":
        return read_depth(path).shape[1::-1]
    with opened(path) as image:
        return image.size


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # converting 16-bit grey directly would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def read_photo(path: Path) -> Image.Image:
    """RGB, turned upright as its EXIF tag says."""
    with opened(path) as image:
        return to_rgb(ImageOps.exif_transpose(image))


def read_depth(path: Path) -> np.ndarray:
    """Depth values in the file's own unit and type."""
    if path.suffix.lower() == ".npy":
        with reading(path, "a NumPy array"):
            values = np.load(path, mmap_mode="r", allow_pickle=False).squeeze()
    else:
        with opened(path) as image:
            values = np.asarray(image)
    if values.ndim != 2 or values.dtype.kind not in "uif":
        raise MvsegError(f"{path} is a colour picture, not a depth map. Save depth as one 16-bit or float channel.")
    return np.asarray(values)


def read_mask(path: Path) -> np.ndarray:
    """Label ids: a palette image's indices, or grey values."""
    with opened(path) as image:
        ids = np.asarray(image)
        if image.mode == "1":
            ids = ids != 0
    if ids.ndim == 3:
        if ids.shape[2] > 2 and (ids[..., :3] != ids[..., :1]).any():
            raise MvsegError(f"{path} holds colours, not label ids. Save it as an indexed (palette) or grey PNG.")
        ids = ids[..., 0]
    return as_label_ids(ids, path)


def as_label_ids(values: np.ndarray, origin: object) -> np.ndarray:
    if not (values.min() >= 0 and values.max() <= limits.LABEL_ID) or (values.dtype.kind == "f" and (values % 1).any()):
        raise MvsegError(
            f"{origin} holds values that are not label ids. Use whole numbers from 0 to {limits.LABEL_ID}."
        )
    return values.astype(np.uint16)


def encode_png(pixels: np.ndarray, palette: np.ndarray | None = None) -> bytes:
    """With a palette, ids that fit a byte become a palette image; larger ones stay 16-bit grey."""
    if palette is not None and pixels.max() < 256:
        image = Image.fromarray(pixels.astype(np.uint8))
        image.putpalette(palette[:256].tobytes())
    else:
        image = Image.fromarray(pixels)
    return encode(image, "PNG", compress_level=2)


def encode(image: Image.Image, kind: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def resize_nearest(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    rows = ((np.arange(size[1]) + 0.5) * pixels.shape[0] / size[1]).astype(int)
    columns = ((np.arange(size[0]) + 0.5) * pixels.shape[1] / size[0]).astype(int)
    return pixels[rows][:, columns]
