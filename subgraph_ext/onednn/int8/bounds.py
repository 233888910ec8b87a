"""The ranges that a program's own clips give its tensors, as in a model that MXNet quantized."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from ...ir.kinds import Concat, Map, Pool, Reduce, Reshape, Subsample, Transpose
from ...ir.steps import Program, Step
from .statistics import Statistics

Bounds = tuple[float, float]
_ANY = -math.inf, math.inf


def _bounds(step: Step, known: Mapping[Step, Bounds]) -> Bounds:
    low, high = _ANY
    if step.is_a(Map, Concat, Subsample, Reshape, Transpose) or (
        step.is_a(Pool, Reduce) and step.attrs.kind != "sum"
    ):
        lows, highs = zip(*(known[each] for each in step.inputs))
        low, high = min(0, *lows), max(0, *highs)  # padding may add zeros
    for fused in step.post:
        is_clip = fused.fn == "clip"
        low, high = (min(max(end, fused.a), fused.b) for end in (low, high)) if is_clip else _ANY
    return low, high


def statistics(
    program: Program, wanted: Iterable[Step], channels: Mapping[Step, int]
) -> dict[Step, Statistics]:
    """Of those that are bounded. Their channels are all alike."""
    known: dict[Step, Bounds] = {}
    for step in program.steps:
        known[step] = _bounds(step, known)
    return {
        step: Statistics(*(np.full(channels[step], float(each)) for each in (*known[step], 0, 0)))
        for step in wanted
        if step in channels and np.isfinite(known[step]).all()
    }
