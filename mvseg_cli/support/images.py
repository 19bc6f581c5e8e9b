"""Reading and encoding colour, depth and label images."""

import io
import math
import tokenize
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import ExifTags, Image, ImageOps

from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError, reading

PHOTO_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm"})
DEPTH_SUFFIXES = frozenset({".png", ".tif", ".tiff", ".pgm", ".npy"})
MASK_SUFFIXES = frozenset({".png", ".tif", ".tiff", ".bmp"})
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "TGA", "GIF")
# By EXIF orientation, the turn that undoes a viewer's.
_UNDOING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
_PILLOW_ERRORS = Image.DecompressionBombError, SyntaxError, TypeError

# Our own limits apply, and all lie below the size at which Pillow would refuse.
Image.MAX_IMAGE_PIXELS = limits.TEXTURE_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Packed(Protocol):
    """An image inside a bag, a video or an archive. It goes to workers, so it must be small and picklable."""

    def read(self) -> bytes | np.ndarray:
        """The bytes of an image file, or pixels: RGB uint8 for colour, and one channel for depth and labels."""

    def __str__(self) -> str:
        """Its name in messages."""


@dataclass(frozen=True)
class Indexed:
    """A packed image that is known by a digest taken when its bag or video was indexed, as reading it is slow."""

    digest: str


ImageSource = Path | Packed


def content_of(source: ImageSource) -> bytes | np.ndarray:
    with reading(str(source), "an image"):
        return source.read_bytes() if isinstance(source, Path) else source.read()


def _open(source: Path | bytes, name: str, max_pixels: int) -> Image.Image:
    image = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS)
    limits.require_at_most(image.width * image.height, max_pixels, "pixels", name, "Scale it down.")
    return image


def decode(source: Path | bytes, origin: object = None, max_pixels: int = limits.PHOTO_PIXELS) -> Image.Image:
    name = str(origin or source)
    with reading(name, "an image", also=_PILLOW_ERRORS):
        image = _open(source, name, max_pixels)
        image.load()
    return image


def size_and_mode(path: Path) -> tuple[tuple[int, int], str]:
    """From the header alone."""
    with reading(path, "an image", also=_PILLOW_ERRORS), _open(path, str(path), limits.PHOTO_PIXELS) as image:
        return image.size, image.mode


def same_shape(a: tuple[int, int], b: tuple[int, int]) -> bool:
    """Whether two sizes have one aspect ratio, give or take rounding."""
    return math.isclose(a[0] / a[1], b[0] / b[1], rel_tol=0.01)


def picture_of(content: bytes | np.ndarray, origin: object) -> Image.Image:
    return decode(content, origin) if isinstance(content, bytes) else Image.fromarray(content)


def upright(image: Image.Image, origin: object) -> Image.Image:
    """Turned as its EXIF tag says. An image that needs no turn is returned itself."""
    with reading(str(origin), "an image", also=_PILLOW_ERRORS):
        has_tag = image.getexif().get(ExifTags.Base.Orientation, 1) != 1
        return ImageOps.exif_transpose(image) if has_tag else image


def orientation_of(file: bytes, origin: object) -> int:
    """The EXIF tag, from the header alone. 1 is upright."""
    with reading(str(origin), "an image", also=_PILLOW_ERRORS), _open(file, str(origin), limits.PHOTO_PIXELS) as image:
        # Asking a PNG for its tag would decode it, unless the tag came before the pixels.
        tag = image.getexif().get(ExifTags.Base.Orientation) if image.format != "PNG" or "exif" in image.info else 1
    return tag if tag in _UNDOING else 1


def as_stored(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """What was drawn on a photo as a viewer turned it, turned back to lie as the photo's pixels do."""
    return np.asarray(Image.fromarray(pixels).transpose(_UNDOING[orientation])) if orientation in _UNDOING else pixels


def turned(pixels: np.ndarray, degrees: int) -> np.ndarray:
    """Clockwise, by right angles."""
    return np.ascontiguousarray(np.rot90(pixels, -degrees // 90))


def turned_size(size: tuple[int, int], degrees: int) -> tuple[int, int]:
    return (size[1], size[0]) if degrees % 180 else size


def thumbnail(content: bytes | np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if isinstance(content, np.ndarray):
        step = max(1, content.shape[1] // 320)
        image = Image.fromarray(content[::step, ::step])
    else:
        image = _open(content, "An image", limits.PHOTO_PIXELS)
        # A JPEG file decodes several times faster at a fraction of its size.
        image.draft("RGB", (16 * size[0], 16 * size[1]))
    return np.asarray(to_rgb(image).resize(size, Image.Resampling.BOX))


def palette_of(path: Path) -> bytes | None:
    """From the header alone."""
    with reading(path, "an image", also=_PILLOW_ERRORS), _open(path, str(path), limits.PHOTO_PIXELS) as image:
        return bytes(image.palette.palette) if image.mode == "P" and image.palette else None


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # converting 16-bit grey directly would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def read_photo(path: Path) -> Image.Image:
    """RGB, turned upright as its EXIF tag says."""
    return to_rgb(upright(decode(path), path))


def read_depth(source: ImageSource) -> np.ndarray:
    """Depth values in the source's own unit and type."""
    if isinstance(source, Path) and source.suffix.lower() == ".npy":
        with reading(source, "a NumPy array", also=(SyntaxError, TypeError, tokenize.TokenError)):
            values = np.load(source, mmap_mode="r", allow_pickle=False).squeeze()
    else:
        values = _pixels(source)
    if values.ndim != 2 or values.dtype.kind not in "uif":
        raise MvsegError(f"{source} is a colour picture, not a depth map. Save depth as one 16-bit or float channel.")
    return np.asarray(values)


def read_mask(source: ImageSource) -> np.ndarray:
    """Label ids: a palette image's indices, or grey values."""
    ids = _pixels(source)
    if ids.dtype == bool:
        # Pillow's one-bit images hold 255 for true.
        ids = ids != 0
    if ids.ndim == 3:
        if ids.shape[2] > 2 and (ids[..., :3] != ids[..., :1]).any():
            raise MvsegError(f"{source} holds colours, not label ids. Save it as an indexed (palette) or grey PNG.")
        ids = ids[..., 0]
    return as_label_ids(ids, source)


def _pixels(source: ImageSource) -> np.ndarray:
    content = content_of(source)
    return np.asarray(decode(content, source)) if isinstance(content, bytes) else content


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


def encode_jpeg(pixels: np.ndarray) -> bytes:
    return encode(Image.fromarray(pixels), "JPEG", quality=92)


def encode(image: Image.Image, kind: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def size_within(shape: tuple[int, ...], side: int) -> tuple[int, int]:
    """The width and height of an array of this shape, made smaller if either is over `side`."""
    scale = min(1, side / max(shape[:2]))
    return max(1, round(shape[1] * scale)), max(1, round(shape[0] * scale))


def shrunk(color: np.ndarray, side: int) -> np.ndarray:
    return np.asarray(Image.fromarray(color).resize(size_within(color.shape, side), Image.Resampling.BOX))


def resize_nearest(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    rows = ((np.arange(size[1]) + 0.5) * pixels.shape[0] / size[1]).astype(int)
    columns = ((np.arange(size[0]) + 0.5) * pixels.shape[1] / size[0]).astype(int)
    return pixels[rows][:, columns]
