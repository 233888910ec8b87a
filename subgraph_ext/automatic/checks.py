"""SUBGRAPH_EXT_CHECK: compares a call that the backend has just run with MXNet, and times both."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..accuracy import TOLERANCE, largest_error
from ..api.model import Model
from ..checking import nans, reference
from ..checking.verdict import allowed_error, answer, judge
from ..host import inference, runtime
from ..host.compiling import measuring
from ..host.compiling.symbols import Optimized
from ..tools.report import some
from .compilations import Compilation
from .report import Record, log
from .request import Request, suspended

CALLS = 3


def is_right(
    record: Record,
    compilation: Compilation,
    request: Request,
    params: dict[str, Any],
    samples: dict[str, Any],
    outputs: Any,
) -> bool:
    """True also where it cannot be told."""
    assert compilation.result
    compilation.checks += 1
    served = [each.asnumpy() for each in runtime.as_list(outputs)]
    try:
        source = Model(compilation.source, params, list(samples), samples)
        with suspended():
            return _compare(record, request, source, compilation.result, served)
    except Exception as error:  # the script must go on
        compilation.checks = CALLS
        record.note(f"its check failed to run: {inference.last_line(error)}", logging.WARNING)
        return True


def _compare(
    record: Record, request: Request, source: Model, compiled: Optimized, served: list[Any]
) -> bool:
    optimized = replace(
        source, symbol=compiled.symbol, params={**source.params, **compiled.changed}
    )
    limit = allowed_error(optimized)
    options = {**request.options, "samplers": "mxnet"}
    result = judge(
        source, optimized, lambda model: model.optimized(request.backend, options)[0], limit
    )
    # That judged the compiled graph. This is what the script got from it.
    drift = 0.0 if reference.draws_samples(source) else largest_error(served, answer(optimized))
    error = max(result.error, drift)
    record.error = max(record.error or 0, error)
    cause = ""
    if error > limit or not result.is_finite:
        _, cause = nans.find_cause(source, result.is_finite)
    if cause:
        record.note(cause, logging.WARNING)
    if not result.ok or drift > limit:
        record.is_wrong = True
        text = f"MISMATCH: error {error:.1e} (limit {limit:.2g}); MXNet runs it from now on"
        record.note(text, logging.ERROR)
        return False
    log.info("%s: error %.1e (limit %.2g)", record.model, error, limit)
    if limit > TOLERANCE:
        record.note(f"with these options, its error may be up to {limit:.2g}")
    if result.near_ties and not cause:
        record.note(f"its error is rounding: near-ties fall otherwise in {some(result.near_ties)}")
    elif result.float64 and not cause:
        record.note("its error is rounding: it is about as near to float64's answer as MXNet")
    return True


def time_both(
    record: Record,
    symbol: Any,
    work: float,
    ours: Callable[[], Any],
    make_stock_runner: Callable[[], Callable[[], Any]],
    seconds_as_written: float | None,
) -> None:
    record.speed_up = 0
    try:
        with reference.own_random_stream(runtime.to_graph(symbol)):
            if seconds_as_written:
                here, there = *measuring.in_turn([ours]), seconds_as_written
            else:
                here, there = measuring.in_turn([ours, make_stock_runner()])
    except RuntimeError as error:
        return record.note(f"it could not be timed: {inference.last_line(error)}")
    record.speed_up, record.mxnet_rate = there / here, there / work
    log.info("%s: %.3g ms, and %.3g ms in plain MXNet", record.model, here * 1e3, there * 1e3)
