"""A backend that rounds sees one region at a time. The rest of the model may magnify its error."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import mxnet as mx
import numpy as np

from ...backend import Backend
from ...graph import Graph
from ...partition import regions
from .. import notices, runtime


def tolerance_if_partial(backend: Backend, graph: Graph) -> float | None:
    """None unless a region rounds, and is not the whole model."""
    compiled = regions.compiled_by(graph, backend)
    stated = [each for each in map(backend.tolerance, compiled) if each is not None]
    if not stated:
        return None
    left = [node.op for node in regions.left(graph)]
    partial = len(compiled) > 1 or left
    return max(stated) if partial and "Custom" not in left else None  # which may have effects


def warn_of_drift(before: Any, after: Any, arrays: Mapping[str, Any], tolerance: float) -> None:
    """Runs both symbols, if `arrays` has values for all their inputs that MXNet accepts."""
    run = functools.partial(runtime.evaluate, arrays=arrays)
    if not arrays.keys() >= {*before.list_inputs(), *after.list_inputs()}:
        return
    try:
        exact = run(before)
        error = _largest_error(run(after), exact)
        is_random = error > tolerance and _largest_error(run(before), exact) > 0
    except mx.MXNetError:
        return
    if error > tolerance and not is_random:
        notices.warn(
            f"with rounded layers, an output of the whole model differs from the original's by "
            f"{error:.0%} of its largest value. Unless that output can jump, as sorted boxes do, "
            "keep some layers as they were with the option 'exclude'"
        )


def _largest_error(ours: list[np.ndarray], exact: list[np.ndarray]) -> float:
    errors = [0.0]
    for value, wanted in zip(ours, exact):
        finite = np.isfinite(wanted)
        if value.shape == wanted.shape and wanted.dtype.kind == "f" and wanted[finite].any():
            difference = np.nan_to_num(np.abs(value[finite] - wanted[finite]), nan=np.inf)
            errors.append(float(difference.max() / np.abs(wanted[finite]).max()))
    return max(errors)
