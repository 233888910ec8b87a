"""Spreads a dense layer's few large inputs over their neighbours, before the row is rounded."""

from __future__ import annotations

import numpy as np

from ...ir.kinds import Moves, Pool, Reduce
from ...ir.steps import Step

# As in lib_src/steps/int8/mix.cc.
MIXED, _APART = 16, 4
_LEAST_WIDTH = 256  # the outliers of narrower layers are small
_PAIR = np.array([[1, 1], [1, -1]], np.float32)
_BLOCK = np.kron(np.kron(np.kron(_PAIR, _PAIR), np.kron(_PAIR, _PAIR)), np.eye(_APART, dtype="f"))


def suits(data: Step, weight: np.ndarray) -> bool:
    if _is_rectified(data):
        return False
    width = weight.shape[1]
    cannot_overflow = max(weight.max(), -weight.min()) < np.finfo(np.float32).max / MIXED
    return width >= _LEAST_WIDTH and width % len(_BLOCK) == 0 and bool(cannot_overflow)


def _is_rectified(step: Step) -> bool:
    """A ReLU's zeros are exact as they are, and its values need only half the range."""
    while not step.post and isinstance(step.attrs, (Moves, Pool, Reduce)):
        step = step.inputs[0]
    return any(fused.fn == "clip" and fused.a >= 0 for fused in step.post[-1:])


def transformed(rows: np.ndarray) -> np.ndarray:
    """Doing this twice multiplies by MIXED. The step `Mix` does it once, and divides by that."""
    return (rows.reshape(-1, len(_BLOCK)) @ _BLOCK).reshape(rows.shape)
