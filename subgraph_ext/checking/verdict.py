"""Whether an optimized model is right: its difference from MXNet is small, or is rounding."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..accuracy import (
    TOLERANCE,
    agreement,
    deviation,
    is_as_exact,
    largest_error,
    largest_value,
    relative_error,
    signal_to_noise,
)
from ..api.model import Model
from ..api.regions import stated_tolerance
from ..host import runtime
from . import reference, ties


@dataclass
class Verdict:
    ok: bool
    error: float  # from MXNet's answer, before any allowance
    is_finite: bool  # both answers are
    near_ties: list[str] = field(default_factory=list)  # nodes that rounding made decide otherwise
    float64: dict[str, float] | None = None  # how far each is from it, where it decided
    decibels: list[float] = field(default_factory=list)  # each output's signal to noise
    agreement: list[float | None] = field(default_factory=list)


def allowed_error(optimized: Model) -> float:
    return max(TOLERANCE, stated_tolerance(runtime.to_graph(optimized.symbol)) or 0)


def answer(model: Model) -> list[np.ndarray]:
    return reference.evaluate(model) if reference.may_vary(model) else model.run()


def plain_answer(model: Model) -> list[np.ndarray]:
    return reference.evaluate(model) if reference.may_vary(model) else model.reference()


def judge(
    source: Model,
    optimized: Model,
    optimize: Callable[[Model], Model],
    tolerance: float = TOLERANCE,
) -> Verdict:
    """`optimize` is how `optimized` was made."""
    expected, actual = plain_answer(source), answer(optimized)
    return judge_outputs(source, actual, expected, tolerance, lambda part: answer(optimize(part)))


def judge_outputs(
    source: Model,
    actual: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    tolerance: float = TOLERANCE,
    run_optimized: Callable[[Model], list[np.ndarray]] | None = None,
) -> Verdict:
    """Each output must agree with MXNet's, or be explained itself. Near-ties explain nothing
    without `run_optimized`, which shows what the backend gave each deciding operator."""
    is_alike = [(a.shape, a.dtype) for a in actual] == [(e.shape, e.dtype) for e in expected]
    error = largest_error(actual, expected) if is_alike else np.inf
    is_finite = all(np.isfinite(each).all() for each in [*actual, *expected])
    verdict = Verdict(error <= tolerance, error, is_finite)
    verdict.decibels = list(map(signal_to_noise, actual, expected))
    verdict.agreement = list(map(agreement, actual, expected))
    if verdict.ok or not is_alike:
        return verdict

    probed = ties.probe(source, run_optimized) if run_optimized else {}
    plain = ties.Steered(source, probed, tolerance, float64=False)
    wide = functools.cache(lambda: ties.Steered(source, probed, tolerance, float64=True))
    distances = []

    def float64_agrees(
        ours: np.ndarray, theirs: np.ndarray, exact: np.ndarray, scale: object
    ) -> bool:
        distances.append((relative_error(ours, exact), relative_error(theirs, exact)))
        return is_as_exact(ours, theirs, exact, tolerance, scale)

    def is_near_tie(key: tuple[int, int]) -> bool:
        ours, theirs = probed[key], plain.inputs[key]
        scale = ties.scale_of(theirs, plain.changed[key[0]])
        if tolerance <= TOLERANCE and ours.shape == theirs.shape:
            # A whole number that MXNet computes exactly leaves no room for rounding.
            missed = (ours != theirs) & (theirs != 0) & (np.floor(theirs.astype("d")) == theirs)
            if missed.any() and (missed & (theirs == wide().inputs.get(key))).any():
                return False
        if deviation(ours, theirs, scale).max(initial=0) <= tolerance:
            return True
        exact = wide().inputs.get(key)
        return exact is not None and float64_agrees(ours, theirs, exact, scale)

    def is_explained(index: int) -> bool:
        ours, theirs = actual[index], plain.outputs[index]
        if min(relative_error(ours, each) for each in (expected[index], theirs)) <= tolerance:
            return True
        exact = wide().outputs[index]
        return float64_agrees(ours, theirs, exact, largest_value(exact))

    flipped = [key for key in probed if key[0] in plain.changed]
    if all(map(is_near_tie, flipped)) and all(map(is_explained, range(len(actual)))):
        verdict.ok, verdict.near_ties = True, [node.name for node in plain.changed.values()]
        if distances:
            verdict.float64 = dict(zip(("ours", "mxnet"), max(distances)))
    return verdict
