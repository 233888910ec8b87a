"""Rounds weights to int8, with a scale for each row, or to float16."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...ir.kinds import Cast, Map
from ...ir.steps import FusedOp, Step, make
from ..precision import frozen
from . import mixing
from .feedback import Feedback, round_with_feedback

# Products add the weights at 0, 1, 4, 5 of each 8 inputs in 16 bits, and those at 2, 3, 6, 7
# (`cannot_saturate` in lib_src/kernels/api.h). Rounding can add nearly 1 to each of four.
STEP, _MOST_OF_FOUR = 8, 128 - 4
_MOST_OF_ALL = ((1 << 25) - 1) // 255  # `kLargestWinogradSum`
_CHUNK = 1 << 17  # weights at a time, which stay in cache
_NUDGES = 2
_RARE = 50  # one column in so many
# Columns are in other units if their largest weights differ by the first factor. That cannot be
# unless their means differ by the second.
_OTHER_UNITS, _UNEVEN_MEANS = 8, 2.5
_LARGEST_HALF = float(np.finfo(np.float16).max)
_LEAST_HALF = 2.0**-16  # below it, a float16 has fewer than nine bits
_ERROR_SAMPLE = 1 << 16


class Bound(enum.Enum):
    """What keeps a row's weights from using the whole of a byte."""

    NONE = enum.auto()
    FOURS = enum.auto()  # that products of bytes add in 16 bits
    WHOLE_SUM = enum.auto()  # which Winograd's method gives in 26 bits


class Rounded(NamedTuple):
    weight: Step
    scale: np.ndarray
    error: float  # relative, as a root mean square
    units: Step | None = None  # multiplies each index of axis 1

    def by_units(self, axis: int | None = None) -> list[FusedOp]:
        return [FusedOp("mul", operand=self.units, axis=axis)] if self.units else []

    def as_floats(self) -> Step:
        """A constant step, so the floats exist only while a layer packs them."""
        scale = FusedOp("mul", operand=frozen("scale", self.scale), axis=0)
        return make(Map(), [make(Cast("float32"), [self.weight])], post=[scale, *self.by_units(1)])


def why_not_halves(weight: np.ndarray) -> str | None:
    """A row or column of tiny weights may meet inputs as much larger, so each must keep its digits."""
    rows = weight.reshape(*weight.shape[:2], -1) if weight.ndim > 1 else weight[None, None]
    peaks = np.concatenate([np.maximum(rows.max(at), -rows.min(at)) for at in ((1, 2), (0, 2))])
    if peaks.max() > _LARGEST_HALF:
        return f"its weights reach {peaks.max():.3g}, which is too large for float16"
    if ((peaks > 0) & (peaks < _LEAST_HALF)).any():
        return "a row or column of its weights is too small for float16"
    return None


def round_to_halves(name: str, values: np.ndarray) -> Rounded:
    halves = values.astype(np.float16)
    some = slice(None, None, 1 + values.size // _ERROR_SAMPLE)
    exact = values.flat[some]
    error = np.linalg.norm(halves.flat[some] - exact) / (np.linalg.norm(exact) or 1)
    return Rounded(frozen(name, halves), np.ones(0), float(error))


def round_balanced(
    name: str, values: np.ndarray, for_products: bool, mixed: bool = False, hidden: bool = False
) -> Rounded:
    """With a scale for each column too, if they differ much. A trained layer's weights are small
    where its inputs are large, so inputs that take over those scales have about one range."""
    units = _column_units(values.reshape(*values.shape[:2], -1), hidden)
    if units is not None:
        values = values / _nonzero(units).reshape(-1, *[1] * (values.ndim - 2))
    bound = Bound.FOURS if for_products else Bound.NONE
    rounded = round_weight(name, mixing.transformed(values) if mixed else values, bound)
    return rounded if units is None else rounded._replace(units=frozen("units", units))


def _nonzero(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes, 1)


def _chunks(rows: np.ndarray) -> Iterator[slice]:
    height = math.ceil(_CHUNK / rows[0].size)
    return (slice(first, first + height) for first in range(0, len(rows), height))


def _column_units(rows: np.ndarray, hidden: bool) -> np.ndarray | None:
    """Rows may be in other units too, so the two are evened out in turn."""

    def evened(units: np.ndarray) -> Iterator[np.ndarray]:
        for some in _chunks(rows):
            sizes = np.abs(rows[some]).max(2) / _nonzero(units)
            yield sizes / _nonzero(sizes.mean(1, keepdims=True))

    units = np.ones(rows.shape[1], np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(3):
            units *= sum(sizes.sum(0) for sizes in evened(units)) / np.float32(len(rows))
            if not units.max() > _UNEVEN_MEANS * units.min():
                return None
        units *= functools.reduce(np.maximum, (sizes.max(0) for sizes in evened(units)))
        if hidden:  # a transformer's few largest weights meet its largest activations
            units = np.minimum(units, np.sort(units)[-1 - len(units) // _RARE])
    return units / units.max() if _OTHER_UNITS * units.min() < units.max() < math.inf else None


def round_weight(
    name: str, values: np.ndarray, bound: Bound, run: int = 1, feedback: Feedback | None = None
) -> Rounded:
    """`values` is [row, input, taps...]. Products take the inputs of `run` taps one after another."""
    rows = values.reshape(*values.shape[:2], -1)
    rounded, scale = np.empty(rows.shape, np.int8), np.empty(len(rows))
    noise = signal = 0.0
    for some in [slice(None)] if feedback else _chunks(rows):
        largest = np.abs(rows[some]).max((1, 2), keepdims=True)
        exact = rows[some] / _nonzero(largest)
        room = np.full(largest.shape, 127, np.float32)
        if bound is Bound.FOURS:
            room = np.minimum(room, _MOST_OF_FOUR / _largest_four(exact, run))
        elif bound is Bound.WHOLE_SUM:
            twice = (np.abs(exact).sum((1, 2)) + np.abs(exact.sum((1, 2))))[:, None, None]
            room = np.minimum(room, 2 * (_MOST_OF_ALL - 2 * exact[0].size) / np.maximum(twice, 1))
        exact *= room
        if feedback:
            whole = round_with_feedback(exact, feedback, run if bound is Bound.FOURS else None)
        else:
            whole = _round_filters(exact)
        rounded[some], scale[some] = whole, (largest.astype(float) / room).ravel()
        noise += np.square(whole - exact).sum((1, 2)) @ scale[some] ** 2
        signal += np.square(exact).sum((1, 2)) @ scale[some] ** 2
    weight = frozen(name, rounded.reshape(values.shape))
    return Rounded(weight, scale, math.sqrt(noise / signal) if signal else 0.0)


def _largest_four(rows: np.ndarray, run: int) -> np.ndarray:
    """The largest positive or negative part of four weights that are added together."""
    runs = rows.reshape(*rows.shape[:2], -1, run)
    rows = runs.transpose(0, 3, 1, 2).reshape(len(rows), -1, runs.shape[2])
    if missing := -rows.shape[1] % STEP:
        rows = np.pad(rows, ((0, 0), (0, missing), (0, 0)))
    places = rows.reshape(len(rows), -1, STEP, rows.shape[2])

    def fours(values: np.ndarray) -> np.ndarray:
        return np.stack([sum(values[:, :, at + k] for k in (0, 1, 4, 5)) for at in (0, 2)], 1)

    twice = fours(np.abs(places)) + np.abs(fours(places))
    return np.maximum(twice.max((1, 2, 3)) / 2, 0.5)[:, None, None]


def _round_filters(exact: np.ndarray) -> np.ndarray:
    """Neighbouring pixels are alike, so the errors of one filter's taps should cancel. The taps
    that are nearest to a half are rounded the other way until they do."""
    whole = np.rint(exact)
    if exact.shape[2] < 3:
        return whole
    filters = whole.reshape(-1, exact.shape[2])
    errors = filters - exact.reshape(filters.shape)
    totals = errors @ np.ones(errors.shape[1], errors.dtype)
    for _ in range(_NUDGES):
        (off,) = np.nonzero(np.abs(totals) > 0.5)
        sign = np.sign(totals[off])
        tap = (errors[off] * sign[:, None]).argmax(1)
        sign *= np.abs(filters[off, tap] - sign) <= 127
        filters[off, tap] -= sign
        errors[off, tap] -= sign
        totals[off] -= sign
    return whole
