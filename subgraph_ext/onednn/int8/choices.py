"""What each layer can become, before anything is measured."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ... import Region
from ...ir import quantized
from ...ir.kinds import Gather, Recurrent
from ...ir.steps import Step
from ..passes.patterns import is_conv, is_dense
from ..precision import is_excluded
from .rounding import STEP, why_not_halves
from .survey import Survey, is_depthwise, joins_rows, weights_of

INT8, INT8_WEIGHTS, FLOAT16, FLOAT32 = "int8", "int8 weights", "float16", "float32"
_MAX_DEPTH, _MAX_DEPTHWISE_TAPS = 1 << 16, 128  # as in lib_src/steps/int8
_FEWEST_RECURRENT_UNITS = 256
_CHEAP = 0.015  # of the convolutions' products
_WIDE_HEAD = 256  # inputs, of which the few large ones take a row's range
_ROWS_TO_FETCH = 40  # whose products take as long as a float32 weight takes to arrive
_LARGE_WEIGHT = 1024
_NO_RANGE = "the model gives its input no range"


class Choice(NamedTuple):
    precision: str
    reason: str = ""
    is_spared: bool = False  # because of an error that was measured


NEEDS_CALIBRATION = Choice(FLOAT32, "a convolution needs calibration")


def choose(survey: Survey, region: Region, options: Mapping[str, Any]) -> dict[Step, Choice]:
    """It also has the survey calibrate what the int8 layers read."""
    imported = quantized.layers_among(region.nodes)
    ranged = quantized.layers_with_ranges(region.nodes)
    is_calibrated = region.calibration is not None

    def choice_for(layer: Step) -> Choice:
        name = next(iter(layer.nodes), "")
        asked = INT8 if name in imported else options["precision"]
        if asked == FLOAT32:
            return Choice(FLOAT32, "the model has it in float32")
        if why := _why_unroundable(survey, layer, options):
            return Choice(FLOAT32, why)
        if why := options.get("unrounded", {}).get(name):
            return Choice(FLOAT32, why, is_spared=True)
        if asked == FLOAT16:
            whys = (why_not_halves(survey.values[layer.inputs[at]]) for at in weights_of(layer))
            return next((Choice(FLOAT32, why) for why in whys if why), Choice(FLOAT16))
        if not (is_calibrated or is_dense(layer) or layer.is_a(Gather, Recurrent)):
            if name not in imported:
                return NEEDS_CALIBRATION
            if is_conv(layer) and name not in ranged:
                return Choice(FLOAT32, _NO_RANGE)  # a clip of the model's own may be far too wide
        return _in_int8(survey, layer)

    choices = {step: choice_for(step) for step in survey.layers}
    computing = [step for step in choices if choices[step].precision == INT8]
    for step in _cheap_heads(survey, computing):
        if imported.isdisjoint(step.nodes[:1]):
            choices[step] = Choice(INT8_WEIGHTS, "it is too small a part of the work")
            computing.remove(step)
    survey.calibrate(computing)
    for step in filter(is_conv, computing):
        if step.inputs[0] not in survey.statistics:
            why = "its input was not finite in calibration" if is_calibrated else _NO_RANGE
            choices[step] = Choice(FLOAT32, why)
    form = FLOAT16 if options["precision"] == FLOAT16 else INT8
    for step in survey.steps:
        sizes = (each.data.size for each in step.inputs if each and each.data is not None)
        if max(sizes, default=0) >= _LARGE_WEIGHT:
            choices.setdefault(step, Choice(FLOAT32, f"this kind of layer has no {form} form"))
    return choices


def _why_unroundable(survey: Survey, layer: Step, options: Mapping[str, Any]) -> str | None:
    constants = list(filter(None, layer.inputs[1 : 2 if layer.is_a(Recurrent) else None]))
    if not all(each.constant for each in constants):
        return "its weights change with each call"
    if not survey.frozen.issuperset(constants):
        return "its weights are read outside its region too, and so are not frozen"
    if is_excluded(layer, options):
        return "it is excluded"
    if not all(np.isfinite(survey.values[each]).all() for each in constants):
        return "its weights are not all finite"
    weight = survey.weight(layer)
    if not weight.size or (weight.ndim < 2 and not layer.is_a(Recurrent)):
        return "its weight is no matrix"
    if layer.is_a(Gather) and all(np.array_equal(x, np.rint(x)) for x in (weight[:16], weight)):
        return "its table holds whole numbers"
    return None


def _in_int8(survey: Survey, layer: Step) -> Choice:
    weight = survey.weight(layer)
    if layer.is_a(Recurrent) and layer.attrs.units < _FEWEST_RECURRENT_UNITS:
        return Choice(INT8_WEIGHTS, "so few units are faster in float32")
    if layer.is_a(Gather, Recurrent):
        return Choice(INT8)
    if weight[0].size > _MAX_DEPTH:
        return Choice(INT8_WEIGHTS, "its sums could overflow")
    if is_dense(layer):
        return Choice(INT8)
    if not is_conv(layer):
        return Choice(INT8_WEIGHTS, "this kind of layer computes in float32")
    if survey.loops[layer]:
        return Choice(INT8_WEIGHTS, "calibration cannot see into a loop")
    if is_depthwise(layer, weight):
        suits = weight[0].size <= _MAX_DEPTHWISE_TAPS
        return Choice(INT8) if suits else Choice(INT8_WEIGHTS, "its filter is too large")
    if layer.attrs.groups > 1 and weight.shape[1] % STEP:
        return Choice(INT8_WEIGHTS, f"its groups are not multiples of {STEP} channels")
    if weight.shape[1] < STEP and not (joins_rows(layer, weight) and weight.shape[-1] > 1):
        return Choice(FLOAT32, f"it reads fewer than {STEP} neighbouring values")
    return Choice(INT8)


def _cheap_heads(survey: Survey, layers: list[Step]) -> list[Step]:
    """A small head after many convolutions errs as much as they, and costs next to nothing."""

    def products(step: Step, fewest_rows: int) -> float:
        rows = math.prod(survey.shapes.get(step, (math.inf,))) / len(survey.weight(step))
        return survey.weight(step).size * max(rows, fewest_rows)

    total = sum(products(step, 0) for step in layers if is_conv(step) and step in survey.shapes)
    wide = (s for s in layers if is_dense(s) and survey.weight(s).shape[1] >= _WIDE_HEAD)
    return [step for step in wide if products(step, _ROWS_TO_FETCH) < _CHEAP * total]
