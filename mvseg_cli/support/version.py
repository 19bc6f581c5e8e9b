"""The version of everything that mvseg stores."""

from mvseg_cli.support.errors import MvsegError

FORMAT_VERSION = 2


def require_known_version(version: int, origin: object) -> None:
    if version > FORMAT_VERSION:
        raise MvsegError(
            f"{origin} has format version {version}, and this mvseg reads up to {FORMAT_VERSION}. Upgrade mvseg."
        )
