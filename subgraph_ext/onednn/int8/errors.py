"""Measures what int8 costs, on the calibration data or else on the samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ... import sparing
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


def own_errors(rewriting: Rewriting) -> dict[Step, float]:
    """Of each rounded layer on exact inputs, as a relative root mean square: over all its values,
    in its median channel and batch, or a part of that in its worst channel, whichever is largest.
    Nothing can see into a loop."""
    survey = rewriting.survey
    measured = [step for step in rewriting.rounded if not survey.loops[step]]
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
    weight, scale = survey.weight(layer), layer.inputs[3]
    squares = np.mean(inputs, 0).astype(np.float32).reshape(-1, weight.shape[1])
    filters = weight.reshape(len(squares), -1, weight.shape[1], weight[0, 0].size)
    terms = np.einsum("goit,goit,gi->go", filters, filters, squares).ravel()
    sizes = np.fmax(terms * survey.values[scale] ** 2 if scale else terms, np.mean(signal, 0))
    known = (sizes > 0) & (sizes < math.inf)
    return math.sqrt(np.nanmax(np.mean(noise, 0)[known] / sizes[known], initial=0))


def without_ruin(tolerance: float, rewriting: Rewriting) -> Rewriting:
    """With the layers spared whose errors the region magnifies."""
    survey = rewriting.survey
    outputs = survey.program.outputs
    found = sparing.last_continuous(survey.steps, outputs, rewriting.rounded, Step.reads, _jumps)
    tensors = [step for step in found if step.attrs.results() == 1 and not survey.loops[step]]
    return rewriting.sparing(_search(rewriting, tensors).without_ruin(tolerance))


def within(limit: float, rewriting: Rewriting) -> Rewriting:
    """With the layers spared that `max_error` cannot bear."""
    if not rewriting.rounded:
        return rewriting
    prober, outputs = rewriting.survey.prober, rewriting.survey.program.outputs
    spared = _search(rewriting, outputs).within(
        limit, lambda: prober.batches("meeting max_error"), prober.runner(outputs)
    )
    return rewriting.sparing(spared)


def _search(rewriting: Rewriting, tensors: list[Step]) -> sparing.Search:
    prober = rewriting.survey.prober

    def runner(spared: Sequence[Step]) -> sparing.Run:
        return prober.runner(map(rewriting.sparing(dict.fromkeys(spared, "")).as_floats, tensors))

    exact = prober.trials(tensors) if tensors else []
    return sparing.Search(
        list(rewriting.rounded), runner, list(zip(prober.trial_batches, exact)) if exact else []
    )


def _jumps(step: Step) -> bool:
    return (
        step.is_a(*_JUMPING_KINDS)
        or (step.is_a(Cast) and not step.attrs.dtype.startswith("float"))
        or any(fused.fn in _JUMPING_FUNCTIONS for fused in step.pre + step.inner + step.post)
    )
