"""Makes the int8 program from the float32 one, which stays as it is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from ...ir.kinds import BytePool, Concat, Dequantize, Pool, Quantize, Result
from ...ir.steps import ALL_CHAINS, FusedOp, Program, Step, make
from ..passes import fusion
from ..passes.patterns import is_conv
from ..precision import frozen
from . import codes
from .choices import FLOAT32, INT8, Choice
from .codes import Code
from .layers import Coded, Layers, can_round_after
from .survey import Survey, is_depthwise, keeps_codes


class Rewriting:
    """Each tensor has a form as floats, as bytes, or both. Those that nothing reads fall away."""

    def __init__(self, survey: Survey, layers: Layers, choices: Mapping[Step, Choice]) -> None:
        self.survey, self._layers, self.choices = survey, layers, choices
        precisions = {step: choice.precision for step, choice in choices.items()}
        self.rounded = {step: each for step, each in precisions.items() if each != FLOAT32}
        self._convolutions = {s for s in self.rounded if self.rounded[s] == INT8 and is_conv(s)}
        self._floats: dict[Step, Step] = {}
        self._bytes: dict[Step, Coded] = {}
        self._stored: set[Step] = set()  # as bytes alone
        self._results: dict[Step, list[Step]] = {}
        self._wanted = self._find_wanted()
        for step in survey.steps:
            self._rewrite(step)
        self.program = Program([self.as_floats(step) for step in survey.program.outputs])
        self.program.rewrite(fusion.fuse_into_reader)

    def sparing(self, reasons: Mapping[Step, str]) -> Rewriting:
        """One in which these layers stay float32 too."""
        spared = {step: Choice(FLOAT32, why, is_spared=True) for step, why in reasons.items()}
        return Rewriting(self.survey, self._layers, {**self.choices, **spared}) if spared else self

    def alone(self, layer: Step) -> Step:
        """A layer's first result as it is here, but on exact inputs and with no functions."""
        if layer in self._convolutions:
            code = self._as_bytes(layer.inputs[0])[1]
            source = _rescaled(layer.inputs[0], 1, 0, code), code
            return self._layers.convolution(layer, source, None, (), None)
        return self._layers.on_floats(layer, replace(layer, post=()), self.rounded[layer])[0]

    def _find_wanted(self) -> dict[Step, float]:
        """The tensors that are read as bytes, and how far each channel may have its own range."""
        survey = self.survey
        wanted: dict[Step, float] = {}

        def want(step: Step, own: float) -> None:
            if step in survey.statistics:
                wanted[step] = min(own, wanted.get(step, own))

        for step in reversed(survey.steps):
            if step in self._convolutions:
                weight = step.inputs[1]
                own = codes.HALFWAY if survey.uses[weight] == 1 else codes.COMMON
                alone = is_depthwise(step, survey.values[weight])
                want(step.inputs[0], codes.OWN if alone else own)
                if (addend := survey.addends.get(step)) and keeps_codes(addend):
                    want(addend, codes.OWN)
            elif step in wanted and keeps_codes(step):
                for source in step.inputs:
                    want(source, wanted[step])
            elif step in wanted and survey.is_rescaling(step):
                want(step.inputs[0], codes.OWN)
        return wanted

    def _code(self, step: Step) -> Code:
        own = self._wanted.get(step, codes.OWN)
        return codes.code_for(self.survey.statistics[step], own, self.survey.pixels_seen(step))

    def _takes_bytes(self, reader: Step, source: Step) -> bool:
        if reader not in self._convolutions:
            return reader in self._wanted and (
                keeps_codes(reader) or self.survey.is_rescaling(reader)
            )
        others = reader.post[1:] if reader in self.survey.addends else reader.post
        return all(fused.operand is not source for fused in others)

    def _may_be_bytes(self, step: Step) -> bool:
        return step in self.survey.statistics and step not in self.survey.program.outputs

    def _rewrite(self, step: Step) -> None:
        if step in self._convolutions:
            self._rewrite_convolution(step)
        elif step in self._wanted and keeps_codes(step) and self._passes_bytes(step):
            self._bytes[step] = self._on_bytes(step)
            self._stored.add(step)
        elif step.is_a(Result) and step.inputs[0] in self._results:
            self._floats[step] = self._results[step.inputs[0]][step.attrs.index]
        else:
            self._floats[step] = self._on_floats(step)

    def _passes_bytes(self, step: Step) -> bool:
        if not self._may_be_bytes(step):
            return False
        if step.is_a(Concat):
            return all(source in self._wanted for source in step.inputs)
        return step.inputs[0] in self._stored

    def _rewrite_convolution(self, step: Step) -> None:
        survey = self.survey
        added = survey.addends.get(step)
        chain = self._with_floats(step.post[1:] if added else step.post)
        addend = self._bytes[added] if added in self._stored else None
        if added and not addend:
            channels = step.attrs.channels
            addend = self.as_floats(added), Code(np.ones(channels), np.zeros(channels))
        as_bytes = (
            self._may_be_bytes(step)
            and can_round_after(chain)
            and len(survey.statistics[step].low) == step.attrs.channels
            and all(self._takes_bytes(reader, step) for reader in survey.readers[step])
        )
        code = self._code(step) if as_bytes else None
        made = self._layers.convolution(step, self._as_bytes(step.inputs[0]), addend, chain, code)
        if code:
            self._bytes[step] = made, code
            self._stored.add(step)
        else:
            self._floats[step] = made

    def _on_bytes(self, step: Step) -> Coded:
        parts, their_codes = zip(*map(self._as_bytes, step.inputs))
        code = Code(*map(np.concatenate, zip(*their_codes)))
        if step.is_a(Pool):
            kind = BytePool(**asdict(step.attrs))
            return make(kind, [parts[0], frozen("zero", code.zero)], step.nodes), code
        return make(step.attrs, parts, step.nodes), code

    def _on_floats(self, step: Step) -> Step:
        chains = {name: self._with_floats(getattr(step, name)) for name in ALL_CHAINS}
        inputs = [source and self.as_floats(source) for source in step.inputs]
        copy = replace(step, inputs=inputs, **chains)  # type: ignore[arg-type]
        if step not in self.rounded:
            return copy
        self._results[step] = self._layers.on_floats(step, copy, self.rounded[step])
        return self._results[step][0]

    def _with_floats(self, chain: tuple[FusedOp, ...]) -> tuple[FusedOp, ...]:
        return tuple(op.reading(op.operand and self.as_floats(op.operand)) for op in chain)

    def as_floats(self, step: Step) -> Step:
        if step in self._stored and step not in self._floats:
            data, code = self._bytes[step]
            vectors = frozen("scale", code.scale), frozen("bias", -code.scale * code.zero)
            self._floats[step] = make(Dequantize(), [data, *vectors], step.nodes[-1:])
        return self._floats.get(step, step)

    def _as_bytes(self, step: Step) -> Coded:
        if step not in self._bytes:
            code = self._code(step)
            data = self._through_rescaling(step, code)
            self._bytes[step] = data or _rescaled(self.as_floats(step), 1, 0, code), code
        return self._bytes[step]

    def _through_rescaling(self, step: Step, code: Code) -> Step | None:
        """A BatchNorm and its ReLU cost nothing on the way into bytes."""
        if not self.survey.is_rescaling(step):
            return None
        source, shapes = step.inputs[0], self.survey.shapes
        if shapes.get(source) != shapes.get(step):
            return None
        data, scale, bias = self.as_floats(source), np.ones(1), np.zeros(1)
        if source in self._stored:
            data, (scale, zero) = self._bytes[source]
            bias = -scale * zero
        for fused in step.post:
            value = self.survey.values[fused.operand] if fused.operand else fused.a
            if fused.fn == "mul":
                scale, bias = scale * value, bias * value
            elif fused.fn != "clip":
                bias = bias + value if fused.fn == "add" else bias - value
            elif not code.saturates_within(fused.a, fused.b):
                return None
        return replace(_rescaled(data, scale, bias, code), nodes=step.nodes)


def _rescaled(data: Step, scale: np.ndarray | float, bias: np.ndarray | float, code: Code) -> Step:
    vectors = frozen("scale", scale / code.scale), frozen("bias", bias / code.scale + code.zero)
    return make(Quantize(), [data, *vectors], data.nodes[-1:])
