"""Operators that slide a window, and are spelt in slices: patches, and attention to neighbours."""

from __future__ import annotations

import itertools

from ...backend import Refusal
from ..kinds import INFER, KEEP, MERGE, SPLIT, GatherNd, Pool, Reduce
from ..lowering import Lowering, operator
from ..steps import Step
from ..terms import Term, stack
from .boxes import at_least
from .layers import per_axis
from .loops import scan

_MAX_TAPS = 1024


def _zero_padded(x: Term, before: tuple[int, ...], after: tuple[int, ...]) -> Term:
    """Along the axes after the channels."""
    return x.padded(2 + len(before), *zip(before, after))


def _window(op: Lowering) -> tuple[list[tuple[int, ...]], tuple[int, ...], tuple[int, ...]]:
    """Each tap's distance from the first, the strides and the padding."""
    axes = len(kernel := op.integers("kernel"))
    dilation = per_axis(op, "dilate", axes, 1)
    reaches = (range(0, size * apart, max(apart, 1)) for size, apart in zip(kernel, dilation))
    taps = list(itertools.islice(itertools.product(*reaches), _MAX_TAPS + 1))
    if not (1 <= axes <= 3 and 1 <= len(taps) <= _MAX_TAPS):
        raise Refusal(f"its kernel does not have 1 to 3 axes and 1 to {_MAX_TAPS} taps")
    return taps, per_axis(op, "stride", axes, 1), per_axis(op, "pad", axes, 0)


@operator("im2col")
def image_to_columns(op: Lowering) -> Term:
    taps, strides, pad = _window(op)
    x, parts = _zero_padded(op.terms[0], pad, pad), []
    for tap in taps:
        part = x
        for axis, (first, last, stride) in enumerate(zip(tap, taps[-1], strides), 2):
            part = part.slice(axis, first, first - last or None, stride)
        parts.append(part)
    return stack(2, parts).reshape(KEEP, MERGE, INFER)


@operator("col2im")
def columns_to_image(op: Lowering) -> Term:
    taps, strides, pad = _window(op)
    sizes = [size + 2 * p for size, p in zip(per_axis(op, "output_size", len(pad), 0), pad)]
    counts = [
        (size - last - 1) // stride + 1 for size, last, stride in zip(sizes, taps[-1], strides)
    ]
    if min(counts) < 1:
        raise Refusal("its kernel is larger than its output")
    # Zeros between the windows' places spread them out by the stride.
    x = op.terms[0].reshape(KEEP, KEEP, *(each for count in counts for each in (count, 1)))
    gaps = tuple(each for stride in strides for each in (0, stride - 1))
    x = _zero_padded(x, (0,) * len(gaps), gaps)
    x = x.reshape(KEEP, SPLIT, INFER, len(taps), *[MERGE] * len(counts))
    parts = []
    for tap, part in zip(taps, x.items(2, len(taps))):
        ends = zip(sizes, tap, counts, strides)
        part = _zero_padded(part, tap, tuple(max(size - at - n * s, 0) for size, at, n, s in ends))
        for axis, (size, border) in enumerate(zip(sizes, pad), 2):
            part = part.slice(axis, border, size - border)
        parts.append(part)
    return sum(parts[1:], parts[0])


@operator("Pooling_v1", heavy=True)
def old_pooling(op: Lowering) -> Term:
    """2-D. As in MXNet, its padding is zeros even for the largest."""
    kind = op.choice("pool_type", ("max", "avg", "sum"), "max")
    convention = op.choice("pooling_convention", ("valid", "full"), "valid")
    if op.flag("global_pool"):
        op.ignore("kernel", "stride", "pad")
        return op.terms[0].via(Reduce("mean" if kind == "avg" else kind, (2, 3), keepdims=True))
    kernel, stride, pad = (
        per_axis(op, "kernel", 2, 1),
        per_axis(op, "stride", 2, 1),
        per_axis(op, "pad", 2, 0),
    )
    if convention == "full" and any(step > size for step, size in zip(stride, kernel)):
        raise Refusal("its last window can be empty")
    pool = Pool("max" if kind == "max" else "sum", (), kernel, stride, (0, 0), convention)
    y = _zero_padded(op.terms[0], pad, pad).via(pool)
    return y / (kernel[0] * kernel[1]) if kind == "avg" else y


def _neighbours(op: Lowering, x: Term, dilation: Term) -> Term:
    """The time that each looks at, as (offset, time, head). `x` is (batch, time, head, any)."""
    reach = at_least(op, "w", 0)
    offsets = op.arange(reach + 1 + reach * op.flag("symmetric")) - reach
    return offsets.expand(1, 1) * dilation.cast() + x.positions(1).expand(1)


@operator("_contrib_sldwin_atten_mask_like", integer_inputs=(1, 2))
def window_mask(op: Lowering) -> Term:
    scores, dilation, lengths = op.terms
    times, ends = (
        _neighbours(op, scores, dilation).transpose(1, 2, 0),
        lengths.cast().expand(1, 1, 1),
    )
    return (times >= 0) * (times < ends) * (scores.positions(1).expand(1, 1) < ends)


@operator(
    "_contrib_sldwin_atten_score", "_contrib_sldwin_atten_context", heavy=True, integer_inputs=(2,)
)
def window_attention(op: Lowering) -> Term:
    """A loop over the window, so it needs no copy of the keys for each offset."""
    first, second, dilation = op.terms
    times, last = _neighbours(op, second, dilation), second.size(1) - 1
    inside = ((times >= 0) * (times <= last)).expand(3)
    places = stack(1, [times.max(0).min(last), times.filled(0) + second.positions(2)])
    first, second = (each.transpose(1, 2, 0, 3) for each in (first, second))

    def score(*steps: Step) -> list[Step]:
        at, queries, keys = (Term(op, each) for each in steps)
        return [(keys.via(GatherNd(), at) * queries).sum(-1).step]

    def mix(*steps: Step) -> list[Step]:
        at, weights, is_inside, total, values = (Term(op, each) for each in steps)
        term = (values.via(GatherNd(), at) * weights.expand(3)).where(is_inside.expand(3))
        return [(total + term).step]

    if op.node.op.endswith("score"):
        (scores,) = scan(op, [places.step], [], [first.step, second.step], score)
        return Term(op, scores).where(inside).transpose(3, 1, 2, 0)
    sequences = [places.step, first.transpose(3, 0, 1, 2).step, inside.step]
    (context,) = scan(op, sequences, [second.filled(0).step], [second.step], mix)
    return Term(op, context).transpose(2, 0, 1, 3)
