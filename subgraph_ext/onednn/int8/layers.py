"""The int8 form of one layer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from ...ir.kinds import ByteConv, Cast, Gather, IntegerConv, IntegerDense, Map, Mix, Take
from ...ir.steps import MAX_FUSED_OPS, FusedOp, Shared, Step, make
from ..passes.patterns import is_dense
from ..precision import frozen
from . import halves, mixing
from .codes import Code
from .feedback import feedback_for
from .nans import keeps_finite
from .recurrent import RecurrentStack
from .rounding import Bound, Rounded, round_balanced, round_weight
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
        self._rounded: dict[Any, Rounded] = {}
        self._stacks: dict[Step, RecurrentStack] = {}
        self._shared = Shared()
        self.weight_errors: dict[Step, float] = {}

    def _once(self, layer: Step, key: Any, rounded: Callable[[], Rounded]) -> Rounded:
        if key not in self._rounded:
            self._rounded[key] = rounded()
        self.weight_errors[layer] = self._rounded[key].error
        return self._rounded[key]

    def _round(
        self,
        layer: Step,
        weight: Step,
        for_products: bool,
        mixed: bool = False,
        hidden: bool = False,
    ) -> Rounded:
        name, values = (weight.nodes or layer.nodes)[0], self._survey.values[weight]
        return self._once(
            layer,
            (weight, for_products, mixed, hidden),
            lambda: round_balanced(name, values, for_products, mixed, hidden),
        )

    def _round_filters(self, layer: Step, factors: np.ndarray) -> Rounded:
        """`factors` are the scales of the input's bytes, as [group, channel]."""
        weight = layer.inputs[1]
        name, values = (weight.nodes or layer.nodes)[0], self._survey.values[weight]
        run = values.shape[-1] if joins_rows(layer, values) else 1

        bound = Bound.WHOLE_SUM if self._survey.suits_winograd(layer) else Bound.FOURS
        bound = Bound.NONE if is_depthwise(layer, values) else bound

        def rounded() -> Rounded:
            grouped = values.reshape(len(factors), -1, factors.shape[1], values[0, 0].size)
            scaled = (grouped * factors[:, None, :, None]).reshape(values.shape)
            moments = self._survey.moments.get(layer.inputs[0])
            feedback = None
            if moments and len(factors) == 1 and self._survey.uses[weight] == 1:
                feedback = feedback_for(moments, factors[0], layer.attrs)
            return round_weight(name, scaled, bound, run, feedback)

        return self._once(layer, (weight, bound, run, factors.tobytes()), rounded)

    def recurrent(self, layer: Step, for_products: bool) -> RecurrentStack:
        if layer not in self._stacks:
            parameters = self._survey.values[layer.inputs[1]]
            self._stacks[layer] = RecurrentStack(layer, parameters, for_products)
        self.weight_errors[layer] = self._stacks[layer].error
        return self._stacks[layer]

    def _vector(self, layer: Step, index: int, absent: float) -> np.ndarray:
        source = layer.inputs[index]
        values = self._survey.values[source] if source else absent
        return np.broadcast_to(values, layer.attrs.channels).astype(float)

    def with_rounded_weights(self, layer: Step, copy: Step) -> Step:
        """It still computes in float32."""
        inputs = list(copy.inputs)
        for index in weights_of(layer):
            inputs[index] = self._round(layer, layer.inputs[index], False).as_floats()
        return replace(copy, inputs=inputs)

    def with_halves(self, layer: Step, copy: Step) -> Step:
        """The runtime sees through the cast, and packs 16 bits where it has kernels for them."""
        inputs = list(copy.inputs)
        for index in weights_of(layer):
            weight = layer.inputs[index]
            name, values = (weight.nodes or layer.nodes)[0], self._survey.values[weight]
            rounded = self._once(layer, weight, partial(halves.round_to_halves, name, values))
            if layer.is_a(Gather):
                rows = make(Take(0, "clip"), [rounded.weight, inputs[0]], layer.nodes[:1])
                return replace(copy, attrs=Cast("float32"), inputs=[rows])
            inputs[index] = self._shared.make(Cast("float32"), [rounded.weight])
        if is_dense(layer) and inputs[3] and copy.folded:  # 16 bits cannot take a scale in
            return replace(
                copy, inputs=[*inputs[:2], None, None], folded=(), post=copy.folded + copy.post
            )
        return replace(copy, inputs=inputs)

    def embedding(self, layer: Step, copy: Step) -> Step:
        ids, table = copy.inputs
        tied = any(map(is_dense, self._survey.readers[table]))
        rounded = self._round(layer, table, tied)
        scales = make(Gather(), [ids, frozen("scale", rounded.scale[:, None])], layer.nodes[:1])
        chain = [FusedOp("mul", operand=scales), *rounded.by_units()]
        rows = make(Gather(), [ids, rounded.weight], layer.nodes, chain)
        if len(chain) + len(copy.post) <= MAX_FUSED_OPS:
            return replace(rows, post=rows.post + copy.post, rank=copy.rank)
        return replace(copy, attrs=Map(), inputs=[rows])

    def dense(self, layer: Step, copy: Step) -> Step:
        data, weight = copy.inputs[0], self._survey.values[layer.inputs[1]]
        # A table that is also looked up is saved once, so it must stay as it is.
        is_tied = not all(map(is_dense, self._survey.readers[layer.inputs[1]]))
        mixed = not is_tied and mixing.suits(layer.inputs[0], weight)
        hidden = not is_tied and layer.inputs[0] in self._survey.hidden
        rounded = self._round(layer, layer.inputs[1], True, mixed, hidden)
        if rounded.units:
            data = make(Map(), [data], layer.nodes[:1], rounded.by_units())
        if mixed:
            data = self._shared.make(Mix(), [data])
            data.nodes = data.nodes or layer.nodes[:1]
        bias, scale = self._vector(layer, 2, 0), self._vector(layer, 3, 1)
        if (mean := self._survey.row_mean(layer.inputs[0])) is not None:
            mean = mean.astype(np.float32)
            seen = mean * rounded.units.data if rounded.units else mean
            seen = mixing.transformed(seen / mixing.MIXED) if mixed else seen
            bias += scale * _lost_on_average(weight, rounded, mean, seen)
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
        clips = [
            fused.fn == "clip" and result and result.saturates_within(fused.a, fused.b)
            for fused in chain
        ]
        if result and all(clips):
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
        values, groups = self._survey.values[layer.inputs[1]], layer.attrs.groups
        by_group = code.scale.reshape(groups, -1)
        unit = by_group.max(1, keepdims=True)
        factors = (by_group / unit).astype(np.float32)
        rounded = self._round_filters(layer, factors)
        step = rounded.scale * np.repeat(unit, len(values) // groups)

        def applied(weights: Any, pixel: np.ndarray) -> np.ndarray:
            """To an image that is this pixel everywhere."""
            filters = weights.reshape(groups, -1, values.shape[1], values[0, 0].size)
            return np.einsum("goit,gi->go", filters, pixel.reshape(groups, -1)).ravel()

        # The bias takes out the bytes' zero, and restores what rounding loses on the mean pixel.
        mean = self._survey.statistics[layer.inputs[0]].mean
        shift = applied(values, mean) - step * applied(
            rounded.weight.data, mean / code.scale + code.zero
        )
        scale = self._vector(layer, 3, 1)
        return rounded.weight, scale * step, self._vector(layer, 2, 0) + scale * shift


def _lost_on_average(
    weight: np.ndarray, rounded: Rounded, mean: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """`seen` is the mean input as the rounded weights meet it."""
    whole: Any = rounded.weight.data
    return np.einsum("oi,i->o", weight, mean) - rounded.scale * np.einsum("oi,i->o", whole, seen)
