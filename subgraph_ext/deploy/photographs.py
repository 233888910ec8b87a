"""How a photograph becomes a model's input: MXNet's steps, in OpenCV as MXNet takes them."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .decoding import ImageFile, require_few_pixels, reserved

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")  # fmt: skip
# Colour or grey, with the channels first or, as GluonCV exports its models, last.
_LAYOUTS = ((1, 3, 0, 0), (1, 0, 0, 3), (1, 1, 0, 0), (1, 0, 0, 1))


def names_in(folder: Path) -> list[str]:
    """Of the photographs in it and below it, in order. Hidden files are an archiver's notes."""

    def fail(error: OSError) -> None:
        raise error

    names, seen = [], set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [
            each
            for each in sorted(folders)
            if each[0] != "." and os.path.realpath(Path(parent, each)) not in seen
        ]
        inner = Path(parent).relative_to(folder)
        names += [str(inner / f) for f in files if f[0] != "." and f.lower().endswith(SUFFIXES)]
    return sorted(names)


class Preparation:
    """`settings` are the command line's flags, by name. `sample` shows where the channels go."""

    def __init__(self, settings: Mapping[str, Any] | None, sample: Sequence[int] | None) -> None:
        if not settings:
            raise ValueError(
                "the model does not say how a photograph becomes its input: give --resize, --crop, "
                "--mean or --std (--std 1 takes the pixels as they are), here or to `optimize`"
            )
        sample = sample or (1, 3, 0, 0)
        if len(sample) != 4 or not {1, 3} & {sample[1], sample[3]}:
            raise ValueError(f"an input of the shape {tuple(sample)} is no batch of photographs")
        self._channels_last = sample[1] not in (1, 3)
        self.channels = sample[3 if self._channels_last else 1]
        self._resize, self._crop = settings.get("resize"), settings.get("crop")
        self._is_bgr = bool(settings.get("bgr"))
        mean, std = (settings.get(key) or [] for key in ("mean", "std"))
        if 0 in std or {len(mean), len(std)} - {0, 1, self.channels}:
            raise ValueError(
                f"--mean and --std take one number, or one for each of the {self.channels} "
                "channels, and --std no zero"
            )
        # Gluon's are fractions of white, since ToTensor comes first.
        levels = [abs(each) for each in (*mean, *std)]
        self._white = 255 if max(levels, default=0) <= 1 and set(levels) - {0, 1} else 1
        self._mean = np.array(mean or [0], np.float32).reshape(-1, 1, 1)
        self._std = np.array(std or [1], np.float32).reshape(-1, 1, 1)

    def __call__(self, content: bytes) -> np.ndarray:
        """One item of a batch, from a file's bytes."""
        file = ImageFile(content)
        resized = self._resized_shape(file.shape)
        kept = (self._crop[0], self._crop[-1]) if self._crop else resized
        with reserved(file.bytes_to_decode + 3 * math.prod(resized) + 15 * math.prod(kept)):
            return self.of_pixels(file.pixels(in_colour=self.channels == 3))

    def made_up(self) -> np.ndarray:
        """A batch of one."""
        pixels = np.random.default_rng(0).integers(0, 256, (224, 224, self.channels))
        return self.of_pixels(pixels.astype(np.uint8))[None]

    def of_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """From OpenCV's: grey, or blue, green and red."""
        pixels = self._cropped(
            _scaled(pixels, self._resized_shape(pixels.shape[:2]), is_cubic=False)
        )
        planes = np.atleast_3d(pixels).transpose(2, 0, 1)
        item = np.array(planes if self._is_bgr else planes[::-1], np.float32, order="C")
        if self._white != 1:
            item /= np.float32(self._white)
        item -= self._mean
        item /= self._std
        return item.transpose(1, 2, 0) if self._channels_last else item

    def _resized_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        if not self._resize or len(self._resize) == 2:
            return tuple(self._resize or shape)
        return tuple(self._resize[0] * size // min(shape) for size in shape)

    def _cropped(self, pixels: np.ndarray) -> np.ndarray:
        """Of a smaller image, the largest part of the crop's proportions is scaled up."""
        if not self._crop:
            return pixels
        (height, width), wanted = pixels.shape[:2], (self._crop[0], self._crop[-1])
        rows, columns = wanted
        if height < rows:
            rows, columns = height, columns * height / rows
        if width < columns:
            rows, columns = rows * width / columns, width
        rows, columns = max(int(rows), 1), max(int(columns), 1)
        part = pixels[(height - rows) // 2 :, (width - columns) // 2 :][:rows, :columns]
        return _scaled(part, wanted, is_cubic=True)


def preparation_for(
    settings: Mapping[str, Any], sample: Sequence[int] | None, attempt: Callable[[Any], Any]
) -> Preparation:
    """Without a sample, the first layout for which `attempt` gives the fewest rows of outputs. A
    grey model that starts by reshaping takes colour too, but as three photographs."""
    rows = {}
    for layout in () if sample else _LAYOUTS:
        with contextlib.suppress(ValueError, RuntimeError):
            outputs = attempt(Preparation(settings, layout).made_up())
            rows[layout] = max((each.shape[0] for each in outputs if each.shape), default=1)
            if rows[layout] == 1:
                break
    return Preparation(settings, min(rows, key=rows.__getitem__, default=sample))


def _scaled(pixels: np.ndarray, shape: tuple[int, ...], is_cubic: bool) -> np.ndarray:
    import cv2

    if pixels.shape[:2] == shape:
        return pixels
    require_few_pixels(shape, "it would be resized to")
    method = cv2.INTER_CUBIC if is_cubic else cv2.INTER_LINEAR
    return cv2.resize(pixels, shape[::-1], interpolation=method)
