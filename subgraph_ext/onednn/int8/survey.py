"""What is known of a float32 program: its layers, and the values, shapes and ranges of its tensors."""

from __future__ import annotations

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import dropwhile

import numpy as np

from ...ir import kinds
from ...ir.steps import Program, Step, make
from ..passes.patterns import ANY, Pattern, is_conv, is_dense, is_layer
from . import bounds, statistics
from .probes import Prober, Shape
from .rounding import STEP

# The fewest channels, on images of at least that size.
_WINOGRAD_SIZES = ((32, 28), (128, 14), (512, 7))
_MOST_WINOGRAD_CHANNELS = 1024

_joins_channels = Pattern(kinds.Concat, axis=1)
_subsamples = Pattern(kinds.Subsample, stride=ANY)
_WINDOW = {"size": (), "stride": ANY, "pad": ANY, "convention": ANY, "count_padding": ANY}
_takes_largest = Pattern(kinds.Pool, kind="max", kernel=ANY, **_WINDOW)
# The mean of many bytes would need a finer code than theirs.
_averages_few = Pattern(
    kinds.Pool, kind="avg", kernel=lambda sizes: math.prod(sizes) <= 9, **_WINDOW
)


def keeps_codes(step: Step) -> bool:
    """Whether the step can work on its inputs' bytes, whatever they stand for."""
    patterns = (_joins_channels, _subsamples, _takes_largest, _averages_few)
    return not (step.post or step.constant) and any(each(step) for each in patterns)


def is_depthwise(layer: Step, weight: np.ndarray) -> bool:
    return weight.ndim == 4 and weight.shape[1] == 1 and 1 < layer.attrs.groups == len(weight)


def joins_rows(layer: Step, weight: np.ndarray) -> bool:
    """With few channels, a product reads each row of its filter as one run of bytes."""
    return layer.attrs.groups == 1 and weight.shape[1] < STEP and layer.attrs.dilation[-1] == 1


def weights_of(step: Step) -> list[int]:
    """The inputs that can be stored in fewer bits."""
    if step.is_a(kinds.Excite):
        return [1, 4]
    return [1] if is_layer(step) or step.is_a(kinds.Gather, kinds.Recurrent) else []


class Survey:
    def __init__(self, program: Program, prober: Prober, winograd: bool) -> None:
        self.program, self.prober, self._winograd = program, prober, winograd
        self.steps = [
            step for step in program.steps if not (step.constant or step.is_a(kinds.Input))
        ]
        self.layers = list(filter(weights_of, self.steps))
        self.uses = Counter(step.inputs[1] for step in self.layers if is_conv(step))
        self.readers: dict[Step, list[Step]] = defaultdict(list)
        self.hidden: set[Step] = set()  # layers, and what follows from them
        self.frozen: set[Step] = set()  # steps that read nothing but frozen weights
        self.loops: dict[Step, int] = {}  # that each step lies within
        self._inputs: dict[Step, frozenset[Step]] = {}  # that each step follows from
        for step in program.steps:
            reads = step.reads()
            for source in reads:
                self.readers[source].append(step)
            if step.constant and not step.is_a(kinds.Input) and self.frozen.issuperset(reads):
                self.frozen.add(step)
            if weights_of(step) or not self.hidden.isdisjoint(reads):
                self.hidden.add(step)
            own = [step] * (step.is_a(kinds.Input) and not step.constant)
            self._inputs[step] = frozenset(own).union(*map(self._inputs.__getitem__, reads))
            within = max((self.loops[source] for source in reads), default=0)
            self.loops[step] = within + step.attrs.nesting
        readers = [*self.layers, *filter(self.is_rescaling, self.steps)]
        needed = (each for step in readers for each in step.reads() if each in self.frozen)
        self.values = prober.values(needed)
        self.shapes: dict[Step, Shape] = {}
        self.addends: dict[Step, Step] = {}  # that are added first to a convolution
        if self.uses:
            self._find_shapes_and_addends()
        self.statistics: dict[Step, statistics.Statistics] = {}
        self.moments: dict[Step, statistics.Moments] = {}
        self.row_means: dict[Step, np.ndarray] = {}  # of what dense layers read
        self.warnings: list[str] = []

    def weight(self, layer: Step) -> np.ndarray:
        return self.values[layer.inputs[1]]

    def _find_shapes_and_addends(self) -> None:
        adding = (s for s in self.layers if is_conv(s) and s.post and s.post[0].fn == "add")
        bare = {s: replace(s, post=()) for s in adding if s.post[0].axis is None}
        steps = [s for s in [*self.program.steps, *bare.values()] if s.attrs.results() == 1]
        with contextlib.suppress(RuntimeError):  # the samples' error is for the first call to raise
            if (samples := self.prober.samples()) is not None:
                self.shapes = dict(zip(steps, self.prober.shapes(steps, samples)))
        for layer, alone in bare.items():
            addend, shape = layer.post[0].operand, self.shapes.get(layer)
            if not (addend and shape and shape == self.shapes[addend] == self.shapes[alone]):
                continue
            # An axis of size 1 might broadcast at other sizes.
            if min(shape[1:]) > 1 and self._inputs[addend] <= self._inputs[layer.inputs[0]]:
                self.addends[layer] = addend
        # One item hides that a convolution is added to a larger batch than its own.
        if single := [layer for layer in self.addends if self.shapes[layer][0] == 1]:
            _, pairs = self.prober.at_two_batches([*single, *map(bare.__getitem__, single)])
            for layer in filter(pairs.__contains__, single):
                if pairs[layer] != pairs[bare[layer]]:
                    del self.addends[layer]

    def is_rescaling(self, step: Step) -> bool:
        """Whether it scales and shifts each channel, and then perhaps clips."""
        if not step.is_a(kinds.Map) or step.constant or not step.post:
            return False
        chain = dropwhile(lambda fused: fused.fn == "clip", reversed(step.post))
        return all(
            fused.fn in ("add", "sub", "mul")
            and fused.by_channel()
            and (
                fused.operand is None or (fused.operand in self.frozen and fused.operand.rank == 1)
            )
            for fused in chain
        )

    def calibrate(self, layers: list[Step]) -> None:
        """Finds the ranges of the tensors that may be bytes, if these layers compute in int8."""
        convolutions = list(filter(is_conv, layers))
        wanted = {each for s in convolutions for each in (s.inputs[0], self.addends.get(s)) if each}
        for step in reversed(self.steps):
            if step in wanted and (keeps_codes(step) or self.is_rescaling(step)):
                wanted.update(step.inputs)
        if self.prober.calibration is None:
            self.statistics = bounds.statistics(self.program, wanted, self._channels(convolutions))
            return
        rows = {
            step.inputs[0] for step in layers if is_dense(step) and not self.loops[step.inputs[0]]
        } - wanted
        axes = {s: 1 if s in wanted else -1 for s in self.program.steps if s in wanted or s in rows}
        images = (step.inputs[0] for step in convolutions if step.attrs.groups == 1)
        shapes = {step: self.shapes[step] for step in images if step in self.shapes}
        found, self.moments, no_data = statistics.calibrated(self.prober, axes, shapes)
        self.statistics = {step: found[step] for step in found.keys() & wanted}
        self.row_means = {step: found[step].mean for step in found.keys() & rows}
        self.warnings += [
            f"calibration takes {value:g} in '{name}' to mean no data, and leaves it out of the "
            "ranges. An int8 layer that reads such a value clips it"
            for name, value in no_data.items()
            if wanted
        ]

    def _channels(self, convolutions: Iterable[Step]) -> dict[Step, int]:
        found = {step: shape[1] for step, shape in self.shapes.items() if len(shape) > 1}
        for step in convolutions:
            found.setdefault(step, step.attrs.channels)
            found[step.inputs[0]] = self.weight(step).shape[1] * step.attrs.groups
        return found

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


def set_apart_prologues(program: Program) -> None:
    """What a convolution applies as it reads must be calibrated as a tensor of its own."""
    for step in program.steps:
        if step.pre:
            applied = make(kinds.Map(), step.inputs[:1], step.nodes[-1:], step.pre)
            step.become(replace(step, inputs=[applied, *step.inputs[1:]], pre=()))
    program.refresh()
