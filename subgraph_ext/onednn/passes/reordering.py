"""Changes the order of steps, so that less is computed or more can be fused."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ...ir.kinds import Input, Map, Pool, ReshapeLike, Subsample, Transpose
from ...ir.steps import Program, Step, make
from .patterns import ANY, Pattern, is_conv, is_one_by_one, ones, owned_input, zeros

_MAX_DEPTH = 32
_is_transpose = Pattern(Transpose, axes=ANY)
_restores_shape = Pattern(ReshapeLike, begin=ANY, end=ANY, like_begin=ANY, like_end=ANY)
_averages_and_shrinks = Pattern(
    Pool,
    kind="avg",
    size=(),
    kernel=lambda kernel: set(kernel) <= {1, 2},  # any other divisor would round whole sums
    stride=lambda stride: not ones(stride),
    pad=zeros,
    convention=ANY,
    count_padding=ANY,
)


def sink_transpose(program: Program, step: Step) -> None:
    """Lets a channels-last layer, which ends in a transpose, take the functions that follow it."""
    fused, source = step.sole_op(), owned_input(program, step, _is_transpose)
    if not (fused and source):
        return
    axes, inner = source.attrs.axes, source.inputs[0]
    by_vector = fused.axis is not None and fused.fn in ("sub", "mul", "add", "prelu")
    if axes and not inner.is_a(Input) and (fused.operand is None or by_vector):
        moved = fused._replace(axis=axes[fused.axis]) if fused.axis is not None else fused
        mapped = make(Map(), [inner], step.nodes, [moved])
        program.readers[mapped] = 1
        step.become(source, inputs=[mapped], constant=False, dtype=mapped.dtype)


def sink_reshape(program: Program, step: Step) -> None:
    """Lets a normalisation, which ends by taking its input's shape again, take its activation."""
    fused, source = step.sole_op(), owned_input(program, step, _restores_shape)
    if not (fused and source) or fused.operand:
        return
    inner, like = source.inputs
    if inner.attrs.computes and not inner.constant:
        mapped = make(Map(), [inner], step.nodes, [fused])
        program.readers[mapped] = 1
        step.become(source, inputs=[mapped, like])


def pool_first(program: Program, step: Step) -> None:
    """An average of a 1x1 convolution's pixels is the convolution of their average."""
    layer = owned_input(program, step, is_one_by_one) if _averages_and_shrinks(step) else None
    # Its functions may subtract a mean, which must come first.
    if layer and ones(layer.attrs.stride) and not (layer.post or layer.folded):
        pooled = replace(step, inputs=layer.inputs[:1], constant=layer.inputs[0].constant)
        step.become(layer, inputs=[pooled, *layer.inputs[1:]])


def skip_unread_pixels(program: Program) -> None:
    """Where only strided 1x1 convolutions read a tensor, the layers before it take the stride."""
    strided: dict[Step, list[Step]] = defaultdict(list)
    for step in program.steps:
        if is_one_by_one(step) and max(step.attrs.stride) > 1:
            strided[step.inputs[0]].append(step)
    for source, readers in strided.items():
        stride = readers[0].attrs.stride
        alike = all(each.attrs.stride == stride and each.inputs[0] is source for each in readers)
        are_all = len(readers) == program.readers[source]
        if alike and are_all and _reaches_layer(program, source, _MAX_DEPTH):
            _thin(program, source, stride, _MAX_DEPTH)
            for reader in readers:
                reader.attrs = replace(reader.attrs, stride=(1,) * len(stride))
    program.refresh()


def _reaches_layer(program: Program, step: Step, depth: int) -> bool:
    """Whether it is a convolution, or works on each pixel of one that nothing else reads."""
    if is_conv(step) or step.constant:
        return not step.constant
    is_pixelwise = step.is_a(Map) and all(fused.axis is None for fused in step.post)
    return is_pixelwise and any(_can_thin(program, each, depth) for each in step.reads())


def _can_thin(program: Program, source: Step, depth: int) -> bool:
    is_owned = depth > 0 and program.only_read_once(source)
    return is_owned and _reaches_layer(program, source, depth - 1)


def _thin(program: Program, step: Step, stride: tuple[int, ...], depth: int) -> None:
    """Makes a step compute only every stride-th pixel."""

    def thinned(source: Step) -> Step:
        if _can_thin(program, source, depth):
            _thin(program, source, stride, depth - 1)
            return source
        return make(Subsample(stride), [source])

    if step.is_a(Map):
        step.inputs = [thinned(step.inputs[0])]
        step.post = tuple(op.reading(op.operand and thinned(op.operand)) for op in step.post)
    elif len(step.attrs.stride) != len(stride):
        step.become(make(Subsample(stride), [replace(step)]))
    elif (
        is_one_by_one(step)
        and ones(step.attrs.stride)
        and _can_thin(program, step.inputs[0], depth)
    ):
        _thin(program, step.inputs[0], stride, depth - 1)
    else:
        product = tuple(a * b for a, b in zip(step.attrs.stride, stride))
        step.attrs = replace(step.attrs, stride=product)
