"""How far rounding alone can move an answer. Random graphs are often ill-conditioned."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np

from ..accuracy import largest_value
from ..api.model import Model
from ..graph import Node
from .reference import Operator, evaluate

_ROUNDING = 1e-6  # what a float32 operator may lose, with its sums in any order
_TRIALS = 4
_MARGIN = 2
_SUMS_OF_PRODUCTS = ("Convolution", "Deconvolution", "FullyConnected", "dot", "batch_dot")


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Infinite between a number and none. Kernels differ on whether none is NaN or an infinity."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    agree = (a == b) | (np.isnan(a) & ~np.isfinite(b)) | (np.isnan(b) & ~np.isfinite(a))
    with np.errstate(invalid="ignore"):
        return np.where(agree, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def _limit(reference: np.ndarray, tolerance: float) -> float:
    return max(tolerance * largest_value(reference), float(np.finfo(np.float32).tiny))


def _disturbed(model: Model, rounding: float, seed: int) -> list[np.ndarray]:
    """The answer when each operator's exact result is off by up to `rounding`."""
    random = np.random.default_rng(seed)

    def disturbed(node: Node, array: Any) -> Any:
        if array.dtype not in (np.float32, np.float64) or array.size == 0:
            return array
        value = array.asnumpy()
        # Whole numbers are indices and masks, or else what a ReLU or a clip made exact.
        inexact = np.isfinite(value) & (value != np.round(value))
        size = largest_value(value) if node.op in _SUMS_OF_PRODUCTS else np.where(inexact, value, 0)
        noise = rounding * size * random.uniform(-1, 1, value.shape)
        return mx.nd.array(np.where(inexact, value + noise, value), dtype=value.dtype)

    def watcher(node: Node, operator: Operator, inputs: list[Any]) -> list[Any]:
        return [disturbed(node, result) for result in operator(inputs)]

    return evaluate(model, float64=True, watcher=watcher)


def is_ill_conditioned(
    model: Model, actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: float
) -> bool:
    """Whether each number that differs from MXNet's is about as far from float64's as rounding can
    move that same number."""
    # With both signs, a number that sits on a step is pushed over it.
    trials = [
        _disturbed(model, sign * _ROUNDING, seed) for seed in range(_TRIALS) for sign in (1, -1)
    ]
    for ours, theirs, true, *moved in zip(actual, expected, evaluate(model, True), *trials):
        reach = np.max([_distance(each, true) for each in (theirs, *moved)], axis=0)
        differs = _distance(ours, theirs) > _limit(theirs, tolerance)
        if (differs & (_distance(ours, true) > _MARGIN * reach + _limit(true, tolerance))).any():
            return False
    return True
