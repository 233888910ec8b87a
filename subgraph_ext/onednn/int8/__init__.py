"""Turns a region's float32 steps into int8 ones, or gives them float16 weights (docs/int8.md)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ... import Backend, Ref, Region, sparing
from ...ir import quantized
from ...ir.steps import Program, Step
from .. import precision
from . import errors
from .choices import FLOAT16, FLOAT32, INT8, NEEDS_CALIBRATION, choose
from .layers import Layers
from .nans import passing_nans
from .probes import Prober
from .rewriting import Rewriting
from .survey import Survey, set_apart_prologues

_TOLERANCES = {INT8: 0.25, FLOAT16: 0.01}  # of `check`, relative to the largest output
_BEYOND_CALIBRATION = 2  # other data may err this many times max_error
_MOST_NAMES = 8


def quantize(
    program: Program, inputs: Mapping[Step, Ref], region: Region, options: Mapping[str, Any]
) -> tuple[Program, dict[str, str], list[str]]:
    """The new program, the attributes that tell of its layers, and warnings."""
    asked, came_rounded = options["precision"], any(map(quantized.is_quantized, region.nodes))
    if asked == INT8 or quantized.layers_among(region.nodes):
        set_apart_prologues(program)
    survey = Survey(program, Prober(inputs, region, options), options["winograd"])
    rewriting = Rewriting(survey, layers := Layers(survey), choose(survey, region, options))
    warnings = survey.warnings
    if NEEDS_CALIBRATION in rewriting.choices.values():
        warnings.append(
            'with precision="int8", convolutions stay float32 for lack of calibration data. '
            "Give some dozens of real inputs in the option 'calibration'"
        )
    # The layers of a model that came as int8 are its author's choice.
    own = errors.own_errors(rewriting) if asked != FLOAT32 else {}
    if asked == INT8 and rewriting.rounded and not survey.prober.trial_batches:
        warnings.append(
            'with precision="int8", no layer could be measured against float32, for lack of sample '
            "inputs that the model accepts. Give real ones, or the option 'calibration'"
        )
    coarsest = INT8 if came_rounded else asked
    tolerance = _TOLERANCES[coarsest]
    if options["max_error"] is not None and region.calibration is not None:
        limit = precision.error_limit(options)
        rewriting = errors.within(limit, rewriting)
        # MXNet's own rounding is part of the tolerance.
        tolerance = max(_BEYOND_CALIBRATION * limit, tolerance * came_rounded)
    elif asked != FLOAT32:
        ruined = {
            step: f"in {coarsest} it would err by {error:.1%}"
            for step, error in own.items()
            if error > sparing.RUINED_LAYER * tolerance
        }
        rewriting = errors.without_ruin(tolerance, rewriting.sparing(ruined))
        if named := [
            f"'{step.nodes[0]}' ({choice.reason})"
            for step, choice in rewriting.choices.items()
            if choice.is_spared
        ]:
            more = f" and {len(named) - _MOST_NAMES} more" * (len(named) > _MOST_NAMES)
            warnings.append(
                f"{coarsest} would ruin these layers, so they stay float32: "
                f"{', '.join(named[:_MOST_NAMES])}{more}. Name them in the option 'exclude' to silence this"
            )

    def report(step: Step) -> Backend.Layer:
        choice, error = rewriting.choices[step], None
        if choice.precision != FLOAT32:
            error = float(f"{own.get(step, layers.weight_errors[step]):.3g}")
        return Backend.Layer([*step.nodes[:1]], choice.precision, error, choice.reason)

    attrs = precision.as_attrs(
        [report(step) for step in survey.steps if step in rewriting.choices],
        tolerance if came_rounded or rewriting.rounded else None,
    )
    return passing_nans(rewriting.program, survey.prober), attrs, warnings
