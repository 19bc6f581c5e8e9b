"""Sizes past which input is refused before anything is allocated for it."""

from mvseg_cli.support.errors import MvsegError

VIEW_SIDE = 4096
PHOTO_PIXELS = 150_000_000
TEXTURE_PIXELS = 16384 * 16384
TRIANGLES = 50_000_000
VERTICES = 100_000_000
SCENE_METRES = 500
GRID_POINTS = 1_000_000
VIEWS = 1_000_000
CLICKS = 20_000
STROKE_POINTS = 10_000
REQUEST_BYTES = 1 << 22
TRANSFORMS = 10_000_000
ARCHIVE_FILES = 1_000_000
# What an archive may unpack to: this much, or this many times its size.
ARCHIVE_BYTES, ARCHIVE_RATIO = 1 << 30, 50
CANDIDATE_PAIRS = 100_000_000
SURFACE_CELLS = 20_000_000
PATCHES_A_VIEW = 20_000
PLACE_WEIGHTS = 50_000_000
LABEL_ID = 65535
TEXT_BYTES = 1 << 30


def require_at_most(count: float, limit: int, what: str, origin: object, cure: str) -> None:
    if not count <= limit:
        raise MvsegError(f"{origin} has {count:,.0f} {what}; the limit is {limit:,}. {cure}")
