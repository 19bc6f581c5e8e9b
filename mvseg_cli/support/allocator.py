"""Keeping freed memory for the next image."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def reuse_freed_memory() -> None:
    """By default glibc hands image-sized arrays back to the system, and each new one then faults in page by page.

    That can cost more than the kernel that fills the array. This changes the whole process, so only commands call it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 512 << 20)
