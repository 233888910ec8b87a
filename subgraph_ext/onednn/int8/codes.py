"""What calibration finds in a tensor's channels, and the bytes that then stand for it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# How far each channel gets a range of its own. A product's weights must undo the differences, and
# so are rounded more coarsely; halfway is a compromise. Layers that share weights can undo none.
OWN, HALFWAY, COMMON = 1.0, 0.5, 0.0
_HEADROOM = 1.25  # one channel's extremes are seen less surely than the whole tensor's
_NARROWEST = 1 / 256  # of the tensor's range: a dead channel may yet come alive


class Statistics(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray


class Code(NamedTuple):
    """In each channel, the byte q stands for scale * (q - zero)."""

    scale: np.ndarray
    zero: np.ndarray

    def saturates_within(self, low: float, high: float) -> bool:
        """Whether rounding to bytes clips as much as these bounds do, give or take a step."""
        least, most = self.scale * (1 - self.zero), self.scale * (254 - self.zero)
        return bool(low <= least.min() and most.max() <= high)


def code_for(seen: Statistics, own: float) -> Code:
    least, most = min(seen.low.min(), 0), max(seen.high.max(), 0)
    most += least == most
    narrowest = _NARROWEST if own else 1
    low, high = np.minimum(seen.low, least * narrowest), np.maximum(seen.high, most * narrowest)
    wider = np.maximum(_HEADROOM, ((most - least) / (high - low)) ** (1 - own))
    low, high = np.maximum(low * wider, least), np.minimum(high * wider, most)
    scale = (high - low) / 255
    return Code(scale, np.rint(-low / scale))
