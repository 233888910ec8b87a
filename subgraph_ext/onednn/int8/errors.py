"""Measures what int8 costs, on the calibration data or else on the samples."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ...ir import kinds
from ...ir.kinds import Cast, Excite, Map, Recurrent, Reduce
from ...ir.steps import FusedOp, Shared, Step, make
from ..passes.patterns import is_conv, is_deconv, is_dense
from .probes import Arrays
from .rewriting import Rewriting
from .survey import Survey

_WORST_CHANNEL = 0.4  # one may err so much more than a whole layer
_JUMPING_KINDS = (
    kinds.BoxNms, kinds.MultiboxDetect, kinds.Propose, kinds.RegionPool,
    kinds.Sort, kinds.Search, kinds.Calculate,
)  # fmt: skip
_JUMPING_FUNCTIONS = {
    "equal", "not_equal", "greater", "greater_equal", "less", "less_equal",
    "sign", "floor", "ceil", "trunc",
}  # fmt: skip


def own_errors(survey: Survey, rewriting: Rewriting) -> dict[Step, float]:
    """Of each rounded layer on exact inputs, as a relative root mean square: over all its values,
    in its median channel and batch, or a part of that in its worst channel, whichever is largest.
    Nothing can see into a loop."""
    measured = [step for step in rewriting.rounded if not survey.in_loop(step)]
    if not measured or not survey.prober.trial_batches:
        return {}
    outputs = []
    for step in measured:
        exact = Shared().results(step)[0] if step.is_a(Recurrent) else replace(step, post=())
        axis = 1 if is_conv(step) or is_deconv(step) or step.is_a(Excite) else -1
        source = step.inputs[0] if is_conv(step) or is_dense(step) else exact
        difference = [FusedOp("sub", operand=exact)]
        for x, chain in (rewriting.alone(step), difference), (exact, []), (source, []):
            squares = make(Map(), [x], post=[*chain, FusedOp("square")])
            outputs.append(make(Reduce("mean", (axis,), exclude=True), [squares]))
    results = survey.prober.trials(outputs)
    found = {}
    for at, step in enumerate(measured if results else ()):
        with np.errstate(over="ignore", invalid="ignore"):
            noise, signal, inputs = (
                [batch[3 * at + side].astype(float).ravel() for batch in results]
                for side in range(3)
            )
            worst = _worst_channel(survey, step, noise, signal, inputs)
            noises, signals = np.concatenate(noise), np.concatenate(signal)
            known = (signals > 0) & (signals < math.inf)
            if known.any():
                noises, signals = np.nan_to_num(noises[known], nan=math.inf), signals[known]
                typical = max(noises.sum() / signals.sum(), np.median(noises / signals))
                found[step] = max(math.sqrt(typical), _WORST_CHANNEL * worst)
    return found


def _worst_channel(
    survey: Survey, layer: Step, noise: Arrays, signal: Arrays, inputs: Arrays
) -> float:
    """From mean squares by batch and channel. A sum may be near zero by chance, so it is measured
    by its terms if those are larger."""
    if not (is_conv(layer) or is_dense(layer)):
        return 0.0
    weight, scale = survey.values[layer.inputs[1]], layer.inputs[3]
    squares = np.mean(inputs, 0).astype(np.float32).reshape(-1, weight.shape[1])
    filters = weight.reshape(len(squares), -1, weight.shape[1], weight[0, 0].size)
    terms = np.einsum("goit,goit,gi->go", filters, filters, squares).ravel()
    sizes = np.fmax(terms * survey.values[scale] ** 2 if scale else terms, np.mean(signal, 0))
    known = (sizes > 0) & (sizes < math.inf)
    return math.sqrt(np.nanmax(np.mean(noise, 0)[known] / sizes[known], initial=0))


def last_continuous(rewriting: Rewriting) -> list[Step]:
    """The outputs that rounding reaches. Where one could jump, as sorted boxes do, the tensors
    before the jump stand for it."""
    survey = rewriting.survey
    reached, found = set(rewriting.rounded), []
    jumped: set[Step] = set()
    for step in survey.steps:
        reads = step.reads()
        if step not in reached and reached.isdisjoint(reads):
            continue
        reached.add(step)
        if _jumps(step) or not jumped.isdisjoint(reads):
            jumped.add(step)
            found += reads
    return [
        step
        for step in dict.fromkeys([*found, *survey.program.outputs])
        if step in reached and step not in jumped
        if step.attrs.results() == 1 and not survey.in_loop(step)
    ]


def _jumps(step: Step) -> bool:
    return (
        step.is_a(*_JUMPING_KINDS)
        or (step.is_a(Cast) and not step.attrs.dtype.startswith("float"))
        or any(fused.fn in _JUMPING_FUNCTIONS for fused in step.pre + step.inner + step.post)
    )


def differences(ours: Arrays, exact: Arrays) -> list[tuple[float, float]]:
    """For each tensor, where the exact one is finite: the largest difference over the largest
    value, and the same of their root mean squares."""
    found = []
    for value, wanted in zip(ours, exact):
        finite = np.isfinite(wanted)
        value, wanted = value[finite].astype(float), wanted[finite].astype(float)
        if wanted.size:
            difference = np.where(np.isnan(value), math.inf, np.abs(value - wanted))
            largest = difference.max() / (np.abs(wanted).max() or 1)
            overall = np.linalg.norm(difference) / (np.linalg.norm(wanted) or 1)
            found.append((float(largest), float(overall)))
    return found
