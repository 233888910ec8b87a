"""Runs steps while a region is being compiled, to learn values and shapes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ... import Ref, Region, artifact, native, sparing
from ...ir.kinds import Frozen
from ...ir.steps import Program, Step
from ..running import written
from . import no_data

Arrays = Sequence[np.ndarray]
Shape = tuple[int, ...]


class Prober:
    def __init__(
        self, inputs: Mapping[Step, Ref], region: Region, options: Mapping[str, Any]
    ) -> None:
        self.inputs, self.calibration = inputs, region.calibration
        self._data = region.samples if self.calibration is None else self.calibration
        self._options = {**options, "tune": False}

    def runner(self, outputs: Iterable[Step]) -> native.Runner:
        return self._runner(Program(list(outputs)), list(self.inputs))

    def _runner(self, program: Program, inputs: Sequence[Step]) -> native.Runner:
        attrs, buffers = written(program, inputs, self._options)
        array, digest = artifact.pack(buffers or [b""])
        return native.Runner({**attrs, "artifact": digest}, array)

    def shapes(self, outputs: Iterable[Step], inputs: Arrays) -> list[Shape]:
        """Float32 weights are passed as inputs, so that they are not copied."""
        program = Program(list(outputs))
        weights = [step for step in program.steps if step.is_a(Frozen) and step.dtype == "float32"]
        arrays = [*inputs, *(np.asarray(step.data, order="C") for step in weights)]
        return self._runner(program, [*self.inputs, *weights]).shapes(arrays)

    def at_two_batches(self, steps: Sequence[Step]) -> tuple[int, dict[Step, tuple[Shape, Shape]]]:
        """The samples' size of batch, and the shapes at that size and the next."""
        samples = self.samples() or []
        varying = [at for at, step in enumerate(self.inputs) if samples and not step.constant]
        if not (varying and samples[varying[0]].ndim):
            return 0, {}
        size = len(samples[varying[0]])
        larger = [
            np.empty((size + 1, *x.shape[1:]), x.dtype)
            if at in varying and x.shape[:1] == (size,)
            else x
            for at, x in enumerate(samples)
        ]
        with contextlib.suppress(RuntimeError):  # the model has one size of batch
            pairs = zip(self.shapes(steps, samples), self.shapes(steps, larger))
            return size, dict(zip(steps, pairs))
        return size, {}

    def batches(self, purpose: str = "") -> Iterator[Arrays]:
        """The region's inputs, for each calibration batch, or else for the samples."""
        assert self._data is not None
        batches = self._data.values(list(self.inputs.values()))
        return sparing.progress(batches, purpose, "batch", len(self._data)) if purpose else batches

    def without_no_data(self, batch: Arrays) -> tuple[Arrays, dict[str, float]]:
        """It also gives a no-data value of each input that had one."""
        pairs = [
            (x, None) if step.constant else no_data.filled(x) for step, x in zip(self.inputs, batch)
        ]
        found = {step.nodes[0]: mark for step, (_, mark) in zip(self.inputs, pairs) if mark}
        return [x for x, _ in pairs], found

    @functools.cached_property
    def trial_batches(self) -> list[Arrays]:
        """A few from all over the data, to measure errors on."""
        if self._data is None:
            return []
        with self._forgiving_samples():
            some = sparing.trial_batches(self.batches(), len(self._data))
            return [self.without_no_data(batch)[0] for batch in some]
        return []

    def trials(self, outputs: Iterable[Step]) -> list[Arrays]:
        """The values of some steps in each trial batch."""
        if self.trial_batches:
            run = self.runner(outputs)
            with self._forgiving_samples():
                return [run(batch) for batch in self.trial_batches]
            self.trial_batches = []
        return []

    def _forgiving_samples(self) -> contextlib.suppress:
        """Samples may stand for their shapes alone, and hold values that the model refuses."""
        return contextlib.suppress(*(RuntimeError, ValueError) * (self.calibration is None))

    def values(self, constants: Iterable[Step]) -> dict[Step, np.ndarray]:
        """Of steps that read only frozen weights."""
        found: dict[Step, Any] = {step: step.data for step in constants}
        if computed := [step for step in found if not step.is_a(Frozen)]:
            found.update(zip(computed, self._runner(Program(computed), [])([])))
        return found

    def samples(self) -> Arrays | None:
        """Inputs with the shapes that the model will probably be called with."""
        refs = self.inputs.values()
        if all(ref.shape is not None for ref in refs):
            return [np.empty(ref.shape or (), ref.dtype or "float32") for ref in refs]
        return None if self.calibration is None else next(self.batches())
