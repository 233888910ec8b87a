"""Bytes cannot hold a NaN or an infinity, so one that would become bytes is passed round them to the outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir import kinds
from ...ir.kinds import ByteConv, Cast, Input, Map, Quantize, Reduce
from ...ir.steps import FusedOp, Program, Step, make
from .probes import Prober

_FLOATS = ("float16", "float32", "float64")
# What makes no NaN of finite numbers, short of overflowing.
_FINITE_FUNCTIONS = {
    "add", "sub", "rsub", "mul", "max", "min", "clip", "prelu", "abs", "sigmoid", "tanh",
    "softplus", "softsign", "elu", "gelu", "swish", "hard_swish", "mish",
}  # fmt: skip
_FINITE_KINDS = (
    kinds.Moves, kinds.Map, kinds.Cast, kinds.Result, kinds.Layer, kinds.Pool, kinds.Pad,
    kinds.Resize, kinds.Excite, kinds.Dequantize, kinds.Mix,
)  # fmt: skip


def keeps_finite(fused: FusedOp) -> bool:
    by_number = fused.fn == "div" and (fused.operand.constant if fused.operand else fused.a != 0)
    return fused.fn in _FINITE_FUNCTIONS or by_number


def _may_make_nan(step: Step) -> bool:
    """A NaN that comes of the weights alone shows in calibration."""
    chain = step.pre + step.inner + step.middle + step.post
    finite = step.is_a(Input, *_FINITE_KINDS) and all(map(keeps_finite, chain))
    return not (finite or step.constant) and step.dtype in (None, *_FLOATS)


def passing_nans(program: Program, prober: Prober) -> Program:
    lost = _lost(program, prober)
    watched = [step for step in program.steps if any(step in each for each in lost)]
    if not watched:
        return program

    axes = _batch_axes([*watched, *program.outputs], prober)

    def marks(source: Step) -> Step:
        """NaN for each item of the batch that is not finite, and else 0."""
        x, axis = make(Cast("float32"), [source]), (axes.get(source, 0),)
        zeroed = FusedOp("mul", 0.0)
        least = make(Reduce("min", axis, exclude=True), [x], post=[zeroed])
        chain = [zeroed, FusedOp("add", operand=least)]
        return make(Reduce("max", axis, exclude=True), [x], post=chain)

    by_item = {step: marks(step) for step in watched}
    whole = Reduce("sum", exclude=True, scalar=True)
    in_all = {step: make(whole, [each]) for step, each in by_item.items()}
    outputs = []
    for output, sources in zip(program.outputs, lost):
        if not sources or output.dtype not in _FLOATS:
            outputs.append(output)
            continue
        step = _as(output, "float32")
        for source in filter(sources.__contains__, watched):
            marked, axis = (
                (by_item, axes[output]) if {source, output} <= axes.keys() else (in_all, None)
            )
            step = make(Map(), [step], post=[FusedOp("add", operand=marked[source], axis=axis)])
        outputs.append(_as(step, output.dtype))
    passing = Program(outputs)
    # The inputs are looked at first, while they are in cache.
    passing.steps = Program([*filter(passing.readers.get, by_item.values()), *outputs]).steps
    return passing


def _as(step: Step, dtype: Any) -> Step:
    return step if step.dtype == dtype else make(Cast(dtype), [step])


def _lost(program: Program, prober: Prober) -> list[frozenset[Step]]:
    """For each output, the tensors at which a NaN could first become bytes on its way there."""
    # A convolution rounds its addend with its sums.
    rounding = {step for step in program.steps if step.is_a(Quantize, ByteConv)}
    rounded = {source for step in rounding for source in step.reads()}
    unwatched = {
        step
        for step, ref in prober.inputs.items()
        if not step.constant and ref.dtype in (None, *_FLOATS)
    }
    reaching: dict[Step, frozenset[Step]] = {}
    lost: dict[Step, frozenset[Step]] = {}
    for step in program.steps:
        reads = step.reads()
        reaching[step] = frozenset().union(*map(reaching.__getitem__, reads))
        through = frozenset().union(*map(lost.__getitem__, reads))
        lost[step] = reaching[step] if step in rounding else through
        suspect = _may_make_nan(step) or not unwatched.isdisjoint([step, *reads])
        if suspect and step.dtype != "uint8":
            unwatched.add(step)
            if step in rounded:
                unwatched.remove(step)
                reaching[step] |= {step}
    return [lost[step] for step in program.outputs]


def _batch_axes(steps: Sequence[Step], prober: Prober) -> dict[Step, int]:
    """The one axis of each that follows the inputs' first, at two sizes."""
    size, pairs = prober.at_two_batches(steps)
    found = {}
    for step, (one, other) in pairs.items():
        axes = [axis for axis, sizes in enumerate(zip(one, other)) if sizes == (size, size + 1)]
        if len(axes) == 1 or axes[:1] == [0]:
            found[step] = axes[0]
    return found
