"""The int8 form of one layer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ...ir.kinds import ByteConv, Cast, Gather, IntegerConv, IntegerDense, Map, Mix, Recurrent, Take
from ...ir.steps import MAX_FUSED_OPS, FusedOp, Shared, Step, make
from ..passes.patterns import is_dense
from ..precision import frozen
from . import mixing
from .choices import FLOAT16, INT8
from .codes import Code
from .feedback import feedback_for
from .nans import keeps_finite
from .recurrent import RecurrentStack
from .rounding import Bound, Rounded, round_balanced, round_to_halves, round_weight
from .survey import Survey, is_depthwise, joins_rows, weights_of

Coded = tuple[Step, Code]


def can_round_after(chain: tuple[FusedOp, ...]) -> bool:
    """A NaN that one of them made would be lost in the bytes."""
    fits = len(chain) + 2 <= MAX_FUSED_OPS
    return fits and all(fused.by_channel() and keeps_finite(fused) for fused in chain)


class Layers:
    """Each weight is rounded once, for all the layers and trials that use it alike."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._rounded: dict[Any, Any] = {}
        self._shared = Shared()
        self.weight_errors: dict[Step, float] = {}

    def _round(self, layer: Step, at: int, how: Callable[..., Any], *settings: Any) -> Any:
        """`how` takes the name and the values of the layer's input `at`, and the settings."""
        weight = layer.inputs[at]
        if (key := (weight, how, *settings)) not in self._rounded:
            name = (weight.nodes or layer.nodes)[0]
            self._rounded[key] = how(name, self._survey.values[weight], *settings)
        self.weight_errors[layer] = self._rounded[key].error
        return self._rounded[key]

    def on_floats(self, layer: Step, copy: Step, precision: str) -> list[Step]:
        """The results of a layer that reads floats: those of `copy`."""
        if precision == FLOAT16:
            step = self._with_halves(layer, copy)
        elif layer.is_a(Recurrent):
            stack = self._round(layer, 1, RecurrentStack, layer, precision == INT8)
            data, _, *states = copy.inputs
            if precision == INT8:
                return stack.results(data, states)
            step = replace(copy, inputs=[data, stack.parameters(), *states])
        elif layer.is_a(Gather):
            step = self._embedding(layer, copy)
        elif precision == INT8:
            step = self._dense(layer, copy)
        else:
            step = replace(copy, inputs=list(copy.inputs))
            for at in weights_of(layer):
                step.inputs[at] = self._round(
                    layer, at, round_balanced, False, False, False
                ).as_floats()
        return Shared().results(step) if layer.is_a(Recurrent) else [step]

    def _vector(self, layer: Step, index: int, absent: float) -> np.ndarray:
        source = layer.inputs[index]
        values = self._survey.values[source] if source else absent
        return np.broadcast_to(values, layer.attrs.channels).astype(float)

    def _with_halves(self, layer: Step, copy: Step) -> Step:
        """The runtime sees through the cast, and packs 16 bits where it has kernels for them."""
        inputs = list(copy.inputs)
        for index in weights_of(layer):
            rounded = self._round(layer, index, round_to_halves)
            if layer.is_a(Gather):
                rows = make(Take(0, "clip"), [rounded.weight, inputs[0]], layer.nodes[:1])
                return replace(copy, attrs=Cast("float32"), inputs=[rows])
            inputs[index] = self._shared.make(Cast("float32"), [rounded.weight])
        if is_dense(layer) and inputs[3] and copy.folded:  # 16 bits cannot take a scale in
            unfolded = copy.folded + copy.post
            return replace(copy, inputs=[*inputs[:2], None, None], folded=(), post=unfolded)
        return replace(copy, inputs=inputs)

    def _embedding(self, layer: Step, copy: Step) -> Step:
        ids, table = copy.inputs
        tied = any(map(is_dense, self._survey.readers[table]))
        rounded = self._round(layer, 1, round_balanced, tied, False, False)
        scales = make(Gather(), [ids, frozen("scale", rounded.scale[:, None])], layer.nodes[:1])
        chain = [FusedOp("mul", operand=scales), *rounded.by_units()]
        rows = make(Gather(), [ids, rounded.weight], layer.nodes, chain)
        if len(chain) + len(copy.post) <= MAX_FUSED_OPS:
            return replace(rows, post=rows.post + copy.post, rank=copy.rank)
        return replace(copy, attrs=Map(), inputs=[rows])

    def _dense(self, layer: Step, copy: Step) -> Step:
        data, weight = copy.inputs[0], self._survey.weight(layer)
        # A table that is also looked up is saved once, so it must stay as it is.
        is_tied = not all(map(is_dense, self._survey.readers[layer.inputs[1]]))
        mixed = not is_tied and mixing.suits(layer.inputs[0], weight)
        hidden = not is_tied and layer.inputs[0] in self._survey.hidden
        rounded = self._round(layer, 1, round_balanced, True, mixed, hidden)
        if rounded.units:
            data = make(Map(), [data], layer.nodes[:1], rounded.by_units())
        if mixed:
            data = self._shared.make(Mix(), [data])
            data.nodes = data.nodes or layer.nodes[:1]
        bias, scale = self._vector(layer, 2, 0), self._vector(layer, 3, 1)
        if (mean := self._survey.row_means.get(layer.inputs[0])) is not None:
            mean = mean.astype(np.float32)
            seen = mean * rounded.units.data if rounded.units else mean
            seen = mixing.transformed(seen / mixing.MIXED) if mixed else seen
            # The bias restores what rounding loses on the mean row.
            ours = rounded.scale * np.einsum("oi,i->o", rounded.weight.data, seen)
            bias += scale * (np.einsum("oi,i->o", weight, mean) - ours)
        vectors = frozen("bias", bias), frozen("scale", scale * rounded.scale)
        inputs = [data, rounded.weight, *vectors]
        return replace(copy, attrs=IntegerDense(layer.attrs.channels), inputs=inputs, folded=())

    def convolution(
        self,
        layer: Step,
        source: Coded,
        addend: Coded | None,
        chain: tuple[FusedOp, ...],
        result: Code | None,
    ) -> Step:
        """`chain` follows the addend. The result is bytes if it has a code."""
        data, code = source
        weight, scale, bias = self._products(layer, code)
        addend_scale = np.zeros(1)
        if addend:
            addend_scale = addend[1].scale
            bias -= addend[1].scale * addend[1].zero
        if result and all(op.fn == "clip" and result.saturates_within(op.a, op.b) for op in chain):
            scale, addend_scale = scale / result.scale, addend_scale / result.scale
            bias, chain = bias / result.scale + result.zero, ()
        elif result:
            chain += (
                FusedOp("mul", operand=frozen("scale", 1 / result.scale), axis=1),
                FusedOp("add", operand=frozen("zero", result.zero), axis=1),
            )
        padded = any(layer.attrs.pad_begin + layer.attrs.pad_end)
        zero = frozen("zero", np.rint(code.zero)) if padded and code.zero.any() else None
        inputs = [data, weight, frozen("bias", bias), frozen("scale", scale), zero]
        inputs += [addend[0], frozen("scale", addend_scale)] if addend else []
        kind = (ByteConv if result else IntegerConv)(**asdict(layer.attrs))
        step = make(kind, inputs, layer.nodes, () if result else chain)
        step.inner = chain if result else ()
        return step

    def _products(self, layer: Step, code: Code) -> tuple[Step, np.ndarray, np.ndarray]:
        """The weights, with the input's scales folded in, and what turns their sums into floats."""
        values, groups = self._survey.weight(layer), layer.attrs.groups
        by_group = code.scale.reshape(groups, -1)
        unit = by_group.max(1, keepdims=True)
        factors = (by_group / unit).astype(np.float32)
        run = values.shape[-1] if joins_rows(layer, values) else 1
        bound = Bound.WHOLE_SUM if self._survey.suits_winograd(layer) else Bound.FOURS
        bound = Bound.NONE if is_depthwise(layer, values) else bound
        user = layer if groups == self._survey.uses[layer.inputs[1]] == 1 else None
        rounded = self._round(
            layer, 1, _round_filters, bound, run, factors.tobytes(), user, self._survey
        )
        step = rounded.scale * np.repeat(unit, len(values) // groups)

        def applied(weights: Any, pixel: np.ndarray) -> np.ndarray:
            """To an image that is this pixel everywhere."""
            filters = weights.reshape(groups, -1, values.shape[1], values[0, 0].size)
            return np.einsum("goit,gi->go", filters, pixel.reshape(groups, -1)).ravel()

        # The bias takes out the bytes' zero, and restores what rounding loses on the mean pixel.
        mean = self._survey.statistics[layer.inputs[0]].mean
        in_bytes = mean / code.scale + code.zero
        shift = applied(values, mean) - step * applied(rounded.weight.data, in_bytes)
        scale = self._vector(layer, 3, 1)
        return rounded.weight, scale * step, self._vector(layer, 2, 0) + scale * shift


def _round_filters(
    name: str,
    values: np.ndarray,
    bound: Bound,
    run: int,
    scales: bytes,
    sole_user: Step | None,
    survey: Survey,
) -> Rounded:
    """`scales` are those of the input's bytes. A weight with one user is fitted to its input."""
    factors = np.frombuffer(scales, np.float32).reshape(-1, values.shape[1])
    grouped = values.reshape(len(factors), -1, values.shape[1], values[0, 0].size)
    scaled = (grouped * factors[:, None, :, None]).reshape(values.shape)
    feedback = None
    if sole_user and (moments := survey.moments.get(sole_user.inputs[0])):
        feedback = feedback_for(moments, factors[0], sole_user.attrs)
    return round_weight(name, scaled, bound, run, feedback)
