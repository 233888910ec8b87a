"""Image files as MXNet decodes them, but for those that are damaged or too large."""

from __future__ import annotations

import contextlib
import io
import math
import re
import struct
import threading
from collections.abc import Iterator, Sequence

import numpy as np

MAX_PIXELS = 80_000_000
MAX_BYTES = 1 << 30  # for all the photographs that the process is preparing
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_ORIENTATION = 274
# libjpeg's warnings where it makes pixels up. Its others are of cameras' harmless habits.
_JPEG_DAMAGE = re.compile(
    r"premature end|bad \w+ code|instead of RST|inconsistent progression"
    r"|\d\d+ extraneous bytes before marker 0x(d[0-9a]|c4)",
    re.I,
)


class ImageFile:
    """Only its header is read at first."""

    def __init__(self, content: bytes) -> None:
        from PIL import Image

        self._content, self._scan = content, None
        try:
            if content.startswith(_PNG):  # Pillow refuses long texts and colour profiles
                width, height = struct.unpack_from(">II", content, len(_PNG))
            else:
                image = Image.open(file := io.BytesIO(content), formats=_FORMATS)
                width, height = image.size
                if image.format in ("JPEG", "MPO"):
                    self._scan = file.tell()
                elif image.format == "TIFF" and (turn := image.getexif().get(_ORIENTATION, 1)) > 4:
                    self._content = _without_transposing(content, turn)
        except Image.DecompressionBombError:
            raise ValueError(f"it has more pixels than the limit, {MAX_PIXELS:,}") from None
        except Exception:
            raise ValueError(f"it is damaged, or none of {', '.join(_FORMATS)}") from None
        require_few_pixels(shape := (height, width), "it has")
        # Three for a pixel, and up to eight for a progressive JPEG's coefficients or a TIFF's strip.
        self.shape, self.bytes_to_decode = shape, 11 * height * width

    def pixels(self, in_colour: bool) -> np.ndarray:
        """Grey, or blue, green and red."""
        import cv2

        if self._scan is not None:
            _require_whole_jpeg(self._content, self._scan)
        # MXNet does not turn a photograph as its EXIF data asks.
        flags = cv2.IMREAD_IGNORE_ORIENTATION | (cv2.IMREAD_COLOR if in_colour else 0)
        try:
            pixels = cv2.imdecode(np.frombuffer(self._content, np.uint8), flags)
        except cv2.error:
            pixels = None
        if pixels is None:
            raise ValueError("it is truncated or damaged")
        return pixels


def require_few_pixels(shape: Sequence[int], lead: str) -> None:
    if not 0 < math.prod(shape) <= MAX_PIXELS:
        raise ValueError(f"{lead} {shape[1]}x{shape[0]} pixels, and the limit is {MAX_PIXELS:,}")


def _without_transposing(tiff: bytes, orientation: int) -> bytes:
    """MXNet's OpenCV flips a TIFF as its tag asks, but takes 5 to 8 for 1 to 4."""
    order, is_big = "<" if tiff.startswith(b"II") else ">", b"+" in tiff[2:4]
    entry = struct.Struct(f"{order}HH{'Q' if is_big else 'I'}H")  # tag, type, count and value
    old, new = (entry.pack(_ORIENTATION, 3, 1, each) for each in (orientation, orientation - 4))
    return tiff.replace(old, new)


def _require_whole_jpeg(content: bytes, scan: int) -> None:
    """OpenCV would fill in what is missing, so a strict decoder reads it first, at a small size."""
    import simplejpeg

    try:
        simplejpeg.decode_jpeg(content, min_height=1, min_width=1, min_factor=8)
    except ValueError as error:
        # It stops at its first warning, and some cameras put zeros before the end's marker.
        end = content.find(b"\xff\xd9", scan)
        is_padded = "0xd9" in str(error) and content.endswith(bytes(8), 0, end)
        if end < 0 or (_JPEG_DAMAGE.search(str(error)) and not is_padded):
            raise ValueError(f"it is truncated or damaged ({error})") from None


_turn, _freed, _reservations = threading.Lock(), threading.Condition(), list[int]()


@contextlib.contextmanager
def reserved(size: int) -> Iterator[None]:
    """Waits in turn until these bytes fit in MAX_BYTES, or else until it is alone."""
    with _turn, _freed:
        _freed.wait_for(lambda: not _reservations or sum(_reservations) + size <= MAX_BYTES)
        _reservations.append(size)
    try:
        yield
    finally:
        with _freed:
            _reservations.remove(size)
            _freed.notify()
