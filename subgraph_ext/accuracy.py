"""How far two answers are apart, and whether float64 takes our side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

TOLERANCE = 1e-4
_TINY = 1e-33  # within 1e-4 of this lie denormal numbers, which 2.0 flushes to zero
_AS_FAR = 2  # the largest rounding errors of two sound computations differ by about this
_MUCH_NEARER = 50  # one rounding error is this much smaller than another once in about 80 times


def largest_value(values: np.ndarray) -> float:
    values = values.astype(np.float64)
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def deviation(actual: np.ndarray, expected: np.ndarray, scale: Any) -> np.ndarray:
    """Each element's difference over `scale`. NaN and infinity must coincide."""
    actual, expected = (np.atleast_1d(each).astype(np.float64) for each in (actual, expected))
    with np.errstate(all="ignore"):
        difference = np.abs(actual - expected)
        same = (difference < _TINY) & (scale <= _TINY) | (actual == expected)
        same |= np.isnan(actual) & np.isnan(expected)
        ratio = np.where((scale > _TINY) & ~np.isnan(difference), difference / scale, np.inf)
    return np.where(same, 0, ratio)


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference over the largest expected value."""
    if actual.shape != expected.shape:
        return np.inf
    return float(deviation(actual, expected, largest_value(expected)).max(initial=0))


def largest_error(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    return max(map(relative_error, actual, expected)) if len(actual) == len(expected) else np.inf


def signal_to_noise(actual: np.ndarray, expected: np.ndarray) -> float:
    """In decibels, where the expected values are finite."""
    if actual.shape != expected.shape:
        return -np.inf
    finite = np.isfinite(expected)
    signal = expected[finite].astype(np.float64)
    with np.errstate(all="ignore"):
        noise = np.square(actual[finite] - signal).sum()
        return float(10 * np.log10(np.square(signal).sum() / noise)) if noise else np.inf


def agreement(actual: np.ndarray, expected: np.ndarray) -> float | None:
    """How often the same score is the highest: among an image's channels, else along the last axis."""
    axis = 1 if expected.ndim > 3 else -1
    if actual.shape != expected.shape or not (expected.ndim and expected.size):
        return None
    same = actual.argmax(axis) == expected.argmax(axis)
    return float(same.mean()) if expected.shape[axis] > 1 else None


def is_as_exact(
    actual: np.ndarray, expected: np.ndarray, exact: np.ndarray, tolerance: float, scale: Any
) -> bool:
    """Whether, where `actual` agrees with neither, `expected` is about as far from `exact`."""
    if not actual.shape == expected.shape == exact.shape:
        return False
    ours, theirs = deviation(actual, exact, scale), deviation(expected, exact, scale)
    disputed = (ours > tolerance) & (deviation(actual, expected, scale) > tolerance)
    if not disputed.any():
        return True
    if ours[disputed].max() > _AS_FAR * largest_value(theirs):
        return False
    # Rounding in one part of a tensor explains nothing in a part that MXNet gets right.
    return bool(np.mean(ours[disputed] > _MUCH_NEARER * theirs[disputed]) <= 0.1)
