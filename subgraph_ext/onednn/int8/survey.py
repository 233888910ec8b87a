"""What is known of a float32 program: its layers, what each could become, and its tensors."""

from __future__ import annotations

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np

from ...ir.kinds import (
    Concat,
    Excite,
    Gather,
    Input,
    LoopBegin,
    LoopEnd,
    Map,
    Pool,
    Recurrent,
    Subsample,
)
from ...ir.steps import Program, Step, make
from ..passes.patterns import ANY, Pattern, is_conv, is_deconv, is_dense
from ..precision import is_excluded
from . import bounds, halves
from .probes import Prober
from .statistics import Moments, Statistics, calibrated

INT8, INT8_WEIGHTS, FLOAT16, FLOAT32 = "int8", "int8 weights", "float16", "float32"
# As in lib_src/steps/int8.
_MAX_DEPTH, _MAX_DEPTHWISE_TAPS, _STEP = 1 << 16, 128, 8
_FEWEST_RECURRENT_UNITS = 256
_WINOGRAD_SIZES = (
    (32, 28),
    (128, 14),
    (512, 7),
)  # the fewest channels, on images of at least that size
_MOST_WINOGRAD_CHANNELS = 1024
_CHEAP = 0.015  # of the convolutions' products
_WIDE_HEAD = 256  # inputs, of which the few large ones take a row's range
_ROWS_TO_FETCH = 40  # whose products take as long as a float32 weight takes to arrive
_LARGE_WEIGHT = 1024
_NO_RANGE = "the model gives its input no range"

_joins_channels = Pattern(Concat, axis=1)
_subsamples = Pattern(Subsample, stride=ANY)
_WINDOW = {"size": (), "stride": ANY, "pad": ANY, "convention": ANY, "count_padding": ANY}
_takes_largest = Pattern(Pool, kind="max", kernel=ANY, **_WINDOW)
# The mean of many bytes would need a finer code than theirs.
_averages_few = Pattern(Pool, kind="avg", kernel=lambda sizes: math.prod(sizes) <= 9, **_WINDOW)


class Choice(NamedTuple):
    precision: str
    reason: str = ""


NEEDS_CALIBRATION = Choice(FLOAT32, "a convolution needs calibration")


def keeps_codes(step: Step) -> bool:
    """Whether the step can work on its inputs' bytes, whatever they stand for."""
    patterns = (_joins_channels, _subsamples, _takes_largest, _averages_few)
    return not (step.post or step.constant) and any(each(step) for each in patterns)


def is_depthwise(layer: Step, weight: np.ndarray) -> bool:
    return weight.ndim == 4 and weight.shape[1] == 1 and 1 < layer.attrs.groups == len(weight)


def joins_rows(layer: Step, weight: np.ndarray) -> bool:
    """With few channels, a product reads each row of its filter as one run of bytes."""
    return layer.attrs.groups == 1 and weight.shape[1] < _STEP and layer.attrs.dilation[-1] == 1


def weights_of(step: Step) -> list[int]:
    """The inputs that can be stored in fewer bits."""
    if step.is_a(Excite):
        return [1, 4]
    has_one = is_conv(step) or is_deconv(step) or is_dense(step) or step.is_a(Gather, Recurrent)
    return [1] * has_one


class Survey:
    def __init__(
        self,
        program: Program,
        prober: Prober,
        options: Mapping[str, Any],
        quantized: Collection[str],
        ranged: Collection[str],
    ) -> None:
        """`quantized` names the layers that came to us as int8, and `ranged` those of them whose
        input has a calibrated range."""
        if options["precision"] == INT8 or quantized:
            _set_apart_prologues(program)
        self._quantized, self._ranged = quantized, ranged
        self._winograd = options["winograd"]
        self.program, self.prober = program, prober
        self.steps = [step for step in program.steps if not (step.constant or step.is_a(Input))]
        self.readers: dict[Step, list[Step]] = defaultdict(list)
        self.hidden: set[Step] = set()  # layers, and what follows from them
        self._frozen: set[Step] = set()  # steps that read nothing but frozen weights
        self._loops: dict[Step, int] = {}  # that each step lies within
        self._inputs: dict[Step, frozenset[Step]] = {}  # that each step follows from
        for step in program.steps:
            reads = step.reads()
            for source in reads:
                self.readers[source].append(step)
            if step.constant and not step.is_a(Input) and self._frozen.issuperset(reads):
                self._frozen.add(step)
            if weights_of(step) or not self.hidden.isdisjoint(reads):
                self.hidden.add(step)
            own = [step] * (step.is_a(Input) and not step.constant)
            self._inputs[step] = frozenset(own).union(*map(self._inputs.__getitem__, reads))
            within = max((self._loops[source] for source in reads), default=0)
            self._loops[step] = within + step.is_a(LoopBegin) - step.is_a(LoopEnd)
        layers = [step for step in self.steps if weights_of(step)]
        self.uses = Counter(step.inputs[1] for step in layers if is_conv(step))
        self.values = prober.values(self._needed_constants(layers))
        self.shapes = self._shapes()
        self._broadcast = self._broadcast_over_batch()
        self.statistics: dict[Step, Statistics] = {}
        self.moments: dict[Step, Moments] = {}
        self.warnings: list[str] = []
        self._row_means: dict[Step, np.ndarray] = {}
        self.choices = {step: self._choose(step, options) for step in layers}
        self._widen_cheap_layers()
        self._calibrate()
        name = FLOAT16 if options["precision"] == FLOAT16 else INT8
        for step in self.steps:
            sizes = (each.data.size for each in step.inputs if each and each.data is not None)
            if step not in self.choices and max(sizes, default=0) >= _LARGE_WEIGHT:
                self.choices[step] = Choice(FLOAT32, f"this kind of layer has no {name} form")

    def _needed_constants(self, layers: Iterable[Step]) -> Iterable[Step]:
        for step in layers:
            yield from (each for each in step.inputs[1:] if each in self._frozen)
        for step in filter(self.is_rescaling, self.steps):
            yield from (fused.operand for fused in step.post if fused.operand)

    def _shapes(self) -> dict[Step, tuple[int, ...]]:
        samples = self.prober.samples() if self.uses else None
        values = [step for step in self.program.steps if step.attrs.results() == 1]
        with contextlib.suppress(RuntimeError):  # the samples' error is for the first call to raise
            if samples is not None:
                return dict(zip(values, self.prober.shapes(values, samples)))
        return {}

    def _broadcast_over_batch(self) -> set[Step]:
        """Convolutions that are added to a larger batch than their own, which one item hides."""
        adding = [
            s
            for s in self.steps
            if is_conv(s) and any(fused.axis is None and fused.operand for fused in s.post)
        ]
        single = [step for step in adding if self.shapes.get(step, ())[:1] == (1,)]
        if not single:
            return set()
        _, pairs = self.prober.at_two_batches([*single, *(step.inputs[0] for step in single)])
        batch = {step: larger[:1] for step, (_, larger) in pairs.items()}
        return {step for step in single if batch.get(step) != batch.get(step.inputs[0])}

    def is_rescaling(self, step: Step) -> bool:
        """Whether it scales and shifts each channel, and then perhaps clips."""
        if not step.is_a(Map) or step.constant or not step.post:
            return False
        chain = dropwhile(lambda fused: fused.fn == "clip", reversed(step.post))
        return all(
            fused.fn in ("add", "sub", "mul")
            and fused.by_channel()
            and (
                fused.operand is None or (fused.operand in self._frozen and fused.operand.rank == 1)
            )
            for fused in chain
        )

    def addend_of(self, layer: Step) -> Step | None:
        """What is added first to a convolution. An axis of size 1 might broadcast at other sizes."""
        fused = layer.post[0] if layer.post else None
        if fused is None or fused.fn != "add" or fused.axis is not None or fused.operand is None:
            return None
        shape = self.shapes.get(layer, ())
        fits = self.shapes.get(fused.operand) == shape == self._own_shape(layer)
        same_batch = self._inputs[fused.operand] <= self._inputs[layer.inputs[0]]
        same_batch &= layer not in self._broadcast
        return fused.operand if fits and same_batch and min(shape[1:]) > 1 else None

    def _own_shape(self, layer: Step) -> tuple[int, ...] | None:
        """A convolution's, before anything is added."""
        if (shape := self.shapes.get(layer.inputs[0])) is None:
            return None
        attrs = layer.attrs
        windows = attrs.kernel, attrs.stride, attrs.dilation, attrs.pad_begin, attrs.pad_end
        sizes = (
            (size + before + after - (kernel - 1) * dilation - 1) // stride + 1
            for size, kernel, stride, dilation, before, after in zip(shape[2:], *windows)
        )
        return (shape[0], attrs.channels, *sizes)

    def _choose(self, step: Step, options: Mapping[str, Any]) -> Choice:
        came_as_int8 = any(name in self._quantized for name in step.nodes[:1])
        if options["precision"] == FLOAT32 and not came_as_int8:
            return Choice(FLOAT32, "the model has it in float32")
        needed = step.inputs[1:2] if step.is_a(Recurrent) else step.inputs[1:]
        constants = [each for each in needed if each]
        if not all(each.constant for each in constants):
            return Choice(FLOAT32, "its weights change with each call")
        if not self._frozen.issuperset(constants):
            why = "its weights are read outside its region too, and so are not frozen"
            return Choice(FLOAT32, why)
        if is_excluded(step, options):
            return Choice(FLOAT32, "it is excluded")
        if not all(np.isfinite(self.values[each]).all() for each in constants):
            return Choice(FLOAT32, "its weights are not all finite")
        weight = self.values[step.inputs[1]]
        if not weight.size or (weight.ndim < 2 and not step.is_a(Recurrent)):
            return Choice(FLOAT32, "its weight is no matrix")
        if step.is_a(Gather) and all(np.array_equal(x, np.rint(x)) for x in (weight[:16], weight)):
            return Choice(FLOAT32, "its table holds whole numbers")
        if options["precision"] == FLOAT16 and not came_as_int8:
            whys = (
                halves.why_out_of_range(self.values[step.inputs[at]]) for at in weights_of(step)
            )
            why = next(filter(None, whys), "")
            return Choice(FLOAT32, why) if why else Choice(FLOAT16)
        if step.is_a(Gather):
            return Choice(INT8)
        if step.is_a(Recurrent):
            small = step.attrs.units < _FEWEST_RECURRENT_UNITS
            return (
                Choice(INT8_WEIGHTS, "so few units are faster in float32")
                if small
                else Choice(INT8)
            )
        if not (is_dense(step) or came_as_int8) and self.prober.calibration is None:
            return NEEDS_CALIBRATION
        if is_conv(step) and self.prober.calibration is None and step.nodes[0] not in self._ranged:
            return Choice(FLOAT32, _NO_RANGE)  # a clip of the model's own may be far too wide
        if weight[0].size > _MAX_DEPTH:
            return Choice(INT8_WEIGHTS, "its sums could overflow")
        return Choice(INT8) if is_dense(step) else self._choose_for_image(step, weight)

    def _choose_for_image(self, step: Step, weight: np.ndarray) -> Choice:
        if not is_conv(step):
            return Choice(INT8_WEIGHTS, "this kind of layer computes in float32")
        if self._loops[step]:
            return Choice(INT8_WEIGHTS, "calibration cannot see into a loop")
        if is_depthwise(step, weight):
            suits = weight[0].size <= _MAX_DEPTHWISE_TAPS
            return Choice(INT8) if suits else Choice(INT8_WEIGHTS, "its filter is too large")
        if step.attrs.groups > 1 and weight.shape[1] % _STEP:
            return Choice(INT8_WEIGHTS, f"its groups are not multiples of {_STEP} channels")
        if weight.shape[1] < _STEP and not (joins_rows(step, weight) and weight.shape[-1] > 1):
            return Choice(FLOAT32, f"it reads fewer than {_STEP} neighbouring values")
        return Choice(INT8)

    def _widen_cheap_layers(self) -> None:
        """A small head after many convolutions errs as much as they, and costs next to nothing."""
        computing = [step for step, choice in self.choices.items() if choice.precision == INT8]

        def products(step: Step, fewest_rows: int) -> float:
            weight = self.values[step.inputs[1]]
            rows = math.prod(self.shapes.get(step, (math.inf,))) / len(weight)
            return weight.size * max(rows, fewest_rows)

        total = sum(
            products(step, 0) for step in computing if is_conv(step) and step in self.shapes
        )
        for step in filter(is_dense, computing):
            wide = self.values[step.inputs[1]].shape[1] >= _WIDE_HEAD
            ours = not any(name in self._quantized for name in step.nodes[:1])
            if wide and ours and products(step, _ROWS_TO_FETCH) < _CHEAP * total:
                self.choices[step] = Choice(INT8_WEIGHTS, "it is too small a part of the work")

    def _calibrate(self) -> None:
        axes: dict[Step, int] = {}
        computing = {step for step, choice in self.choices.items() if choice.precision == INT8}
        for step in reversed(self.steps):
            if step in computing and is_conv(step):
                axes.update({each: 1 for each in (step.inputs[0], self.addend_of(step)) if each})
            elif step in axes and (keeps_codes(step) or self.is_rescaling(step)):
                axes.update(dict.fromkeys(step.inputs, 1))
        if self.prober.calibration is None:
            self.statistics = bounds.statistics(self.program, axes, self._channels(computing))
            why = _NO_RANGE
        else:
            self._measure(axes, computing)
            why = "its input was not finite in calibration"
        for step in computing:
            if is_conv(step) and step.inputs[0] not in self.statistics:
                self.choices[step] = Choice(FLOAT32, why)

    def _channels(self, layers: Iterable[Step]) -> dict[Step, int]:
        found = {step: shape[1] for step, shape in self.shapes.items() if len(shape) > 1}
        for step in filter(is_conv, layers):
            found.setdefault(step, step.attrs.channels)
            found[step.inputs[0]] = self.values[step.inputs[1]].shape[1] * step.attrs.groups
        return found

    def _measure(self, axes: Mapping[Step, int], computing: Collection[Step]) -> None:
        rows = [step.inputs[0] for step in self.steps if step in computing and is_dense(step)]
        rows = [each for each in rows if each not in axes and not self._loops[each]]
        measured = {**axes, **dict.fromkeys(rows, -1)}
        images = [
            s.inputs[0] for s in self.steps if s in computing and is_conv(s) and s.attrs.groups == 1
        ]
        found, self.moments, no_data = calibrated(
            self.prober,
            {step: measured[step] for step in self.program.steps if step in measured},
            {step: self.shapes[step] for step in images if step in self.shapes},
        )
        self.warnings += [
            f"calibration takes {value:g} in '{name}' to mean no data, and leaves it out of the "
            "ranges. An int8 layer that reads such a value clips it"
            for name, value in no_data.items()
            if axes
        ]
        self.statistics = {step: found[step] for step in axes if step in found}
        self._row_means = {step: found[step].mean for step in rows if step in found}

    def suits_winograd(self, layer: Step) -> bool:
        """Whether Winograd's method is about the fastest for it, on the CPUs that have no dot
        products of bytes. Its weights may then be so fine that nothing else is exact there."""
        attrs, shape = layer.attrs, self.shapes.get(layer.inputs[0])
        plain = attrs.groups == 1 and {*attrs.stride, *attrs.dilation} == {1}
        if not (self._winograd and shape and plain and attrs.kernel == (3, 3)):
            return False
        channels, pixels = min(shape[1], attrs.channels), math.prod(shape[2:])
        enough = any(channels >= fewest and pixels >= size**2 for fewest, size in _WINOGRAD_SIZES)
        return enough and shape[1] <= _MOST_WINOGRAD_CHANNELS

    def pixels_seen(self, step: Step) -> float:
        """In each channel, in calibration, roughly."""
        values = len(self.prober.calibration or ()) * math.prod(self.shapes.get(step, ()))
        return values / len(self.statistics[step].low)

    def row_mean(self, step: Step) -> np.ndarray | None:
        """Along the last axis, of what a dense layer reads."""
        return self._row_means.get(step)

    def in_loop(self, step: Step) -> bool:
        return self._loops[step] > 0


def _set_apart_prologues(program: Program) -> None:
    """What a convolution applies as it reads must be calibrated as a tensor of its own."""
    for step in program.steps:
        if step.pre:
            applied = make(Map(), step.inputs[:1], step.nodes[-1:], step.pre)
            step.become(replace(step, inputs=[applied, *step.inputs[1:]], pre=()))
    program.refresh()
