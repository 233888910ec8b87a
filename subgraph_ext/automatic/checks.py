"""SUBGRAPH_EXT_CHECK: compares a call that the backend has just run with MXNet, and times both."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..api.model import Model
from ..checking import nans, reference
from ..checking.errors import TOLERANCE, largest_error
from ..checking.verdict import answer, judge
from ..host import inference, runtime
from ..host.compiling import measuring
from ..host.compiling.symbols import Optimized
from ..tools.check import allowed_error
from ..tools.report import some
from .report import Record, log, overhead
from .request import Request, suspended

if TYPE_CHECKING:
    from .dispatcher import Dispatcher

_CALLS = 3


@overhead()
def is_right(
    dispatcher: Dispatcher, arrays: Mapping[str, Any], signature: bytes, outputs: Any
) -> bool:
    """True also where it cannot be told. The first call that is right is also timed."""
    record, compilation = dispatcher.record, dispatcher.compilation
    assert compilation and compilation.result
    if dispatcher.history.has_custom:
        record.note("it was not checked: its Custom operator would see the extra calls")
    elif compilation.checks < _CALLS:
        compilation.checks += 1
        served = [each.asnumpy() for each in runtime.as_list(outputs)]
        params, samples = dispatcher.copies(arrays)
        try:
            source = Model(compilation.source, params, list(samples), samples)
            with suspended():
                if not _compare(record, dispatcher.request, source, compilation.result, served):
                    compilation.refusal = "a check found a mismatch"
                    return False
            if record.speed_up is None:
                record.speed_up = 0
                _time_both(dispatcher, arrays, signature)
        except Exception as error:  # the script must go on
            compilation.checks = _CALLS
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


def _time_both(dispatcher: Dispatcher, arrays: Mapping[str, Any], signature: bytes) -> None:
    record, caller = dispatcher.record, dispatcher.caller
    assert caller
    inputs = [arrays[name] for name in caller.input_names]
    runs = [lambda: measuring.wait_for(caller.call(inputs))]
    with reference.own_random_stream(runtime.to_graph(dispatcher.symbol)):
        if there := dispatcher.seconds_as_written.get(signature):
            (here,) = measuring.in_turn(runs)
        else:
            here, there = measuring.in_turn([*runs, dispatcher.stock_runner(arrays)])
    record.speed_up = there / here
    record.mxnet_rate = there / dispatcher.work(arrays, signature).in_mxnet
    log.info("%s: %.3g ms, and %.3g ms in plain MXNet", record.model, here * 1e3, there * 1e3)
