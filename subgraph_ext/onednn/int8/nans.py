"""Bytes cannot hold a NaN, so one in an input is passed round them to the outputs."""

from __future__ import annotations

import contextlib

import numpy as np

from ..kinds import Cast, Map, Reduce
from ..steps import Link, Program, Step, make
from .kinds import Quantize
from .probes import Prober


def passing_nans(program: Program, prober: Prober) -> Program:
    floats = {
        step
        for step, ref in prober.inputs.items()
        if not step.constant and ref.dtype in (None, "float32")
    }
    reaching: dict[Step, frozenset[Step]] = {}
    lost: dict[Step, frozenset[Step]] = {}  # inputs that come by way of bytes
    for step in program.steps:
        reads = step.reads()
        reaching[step] = frozenset(floats & {step}).union(*map(reaching.__getitem__, reads))
        through = frozenset().union(*map(lost.__getitem__, reads))
        lost[step] = reaching[step] if step.is_a(Quantize) else through
    if not any(lost[step] for step in program.outputs):
        return program

    def marks(source: Step) -> Step:
        """NaN or 0 for each item of the batch."""
        largest = Reduce("max", (0,), exclude=True)
        return make(largest, [make(Cast("float32"), [source])], post=[Link("clip", 0.0, 0.0)])

    by_item = {step: marks(step) for step in prober.inputs if step in floats}
    whole = Reduce("sum", exclude=True, scalar=True)
    in_all = {step: make(whole, [each]) for step, each in by_item.items()}
    outputs = []
    for step, itemwise in zip(program.outputs, _follow_batch(program, prober)):
        sources = [each for each in by_item if each in lost[step] and step.dtype == "float32"]
        for source in sources:
            marked, axis = (by_item, 0) if itemwise else (in_all, None)
            step = make(Map(), [step], post=[Link("add", operand=marked[source], axis=axis)])
        outputs.append(step)
    return Program(outputs)


def _follow_batch(program: Program, prober: Prober) -> list[bool]:
    """Whether each output's first axis is the only input's, at two sizes."""
    samples = prober.samples() or []
    varying = [index for index, step in enumerate(prober.inputs) if not step.constant]
    with contextlib.suppress(RuntimeError):  # the model has one size of batch
        if samples and len(varying) == 1 and (x := samples[varying[0]]).ndim:
            run, sizes, firsts = prober.runner(program.outputs), (len(x), len(x) + 1), []
            for size in sizes:
                inputs = list(samples)
                inputs[varying[0]] = np.empty((size, *x.shape[1:]), x.dtype)
                firsts.append([shape[0] if shape else None for shape in run.shapes(inputs)])
            return [pair == sizes for pair in zip(*firsts)]
    return [False] * len(program.outputs)
