"""The largest job that is accepted. Each limit lies above ImageNet's needs."""

from dctoolkit.errors import DataError, OptionError
from dctoolkit.utils.units import format_bytes

MIN_SIDE = 4
MAX_SIDE = 1024
MAX_CHANNELS = 16
MAX_CLASSES = 25_000
MAX_IPC = 10_000
MAX_SET_BYTES = 64 * 10**9
MAX_PHOTO_PIXELS = 300 * 10**6
MAX_MEMBERS = 5 * 10**6
MAX_MEMBER_BYTES = 256 * 10**6
MAX_UNPACKED_BYTES = 500 * 10**9


def check_members(source: object, count: int, unpacked: int = 0) -> None:
    """Refuse a folder or an archive while it is being listed."""
    if count > MAX_MEMBERS:
        raise DataError(f"{source} is past the limit of {MAX_MEMBERS:,} files")
    if unpacked > MAX_UNPACKED_BYTES:
        raise DataError(f"{source} unpacks past the limit of {format_bytes(MAX_UNPACKED_BYTES)}")


def check_size(size: tuple[int, int], images: int = 1) -> None:
    """Refuse an image size before any pixel is decoded."""
    height, width = size
    if min(size) < MIN_SIDE:
        raise OptionError(f"size {height}×{width} is too small: a side needs {MIN_SIDE} px or more")
    if max(size) > MAX_SIDE:
        need = format_bytes(3 * height * width * images)
        raise OptionError(
            f"size {height}×{width} is past the limit of {MAX_SIDE} px a side: "
            f"{images:,} colour images would need {need}"
        )


def check_labels(need: int) -> None:
    """Refuse stored labels that are too large to hold."""
    if need > MAX_SET_BYTES:
        raise OptionError(
            f"the labels would need {format_bytes(need)}, past the limit of "
            f"{format_bytes(MAX_SET_BYTES)}; store the top k, or fewer epochs"
        )


def check_set(classes: int, ipc: int, image_bytes: int) -> None:
    """Refuse a condensed set that is too large to hold."""
    need = classes * ipc * image_bytes
    for name, value, limit in (("class count", classes, MAX_CLASSES), ("ipc", ipc, MAX_IPC)):
        if value > limit:
            raise OptionError(
                f"{name} {value:,} is past the limit of {limit:,}: "
                f"the set would need {format_bytes(need)}"
            )
    if need > MAX_SET_BYTES:
        raise OptionError(
            f"the set would need {format_bytes(need)}, past the limit of "
            f"{format_bytes(MAX_SET_BYTES)}; lower ipc or size"
        )
