"""Decides, for each inference call of a block or an executor, whether the backend or MXNet runs it.

The block or executor stays MXNet's own, and shares its arrays with the compiled graph. Whatever goes
wrong on our side, in compiling or in the first call at a shape, MXNet answers, with its own errors.
"""

from __future__ import annotations

import contextlib
import copy
import re
import time
import timeit
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mxnet as mx

from ..host import bridge, inference, runtime
from ..host.calling.caller import Caller
from ..host.compiling import measuring
from ..host.gluon import internals
from ..host.runtime import finished
from ..host.weights import changes
from . import report
from .compilations import Compilation, History
from .costs import Account, Work
from .request import Request

Arrays = Mapping[str, Any]

UNPAID = "compiling would have cost more than its work so far could save"
_LOSING = "it is faster there"
_CHANGING = "its weights change too often"
_LIKELY_WEIGHT = re.compile("(weight|bias|gamma|beta|mean|var|parameters|frozen)$")
_FREE_REPLACEMENTS = 2  # a Module is bound before it is given its weights
_MOST_SIGNATURES = 4096
_LONGEST_INTERVAL = 32  # calls between looks at the versions of live weights
_QUICK_WORK = 10_000
_TIMED_RUNS, _WORK_BEFORE_TIMING = 3, 50


class Dispatcher:
    """One graph on one set of weights.

    Nobody knows an executor's `inputs`. They are guessed from the names, until compiling tells.
    """

    def __init__(
        self,
        symbol: Any,
        history: History,
        request: Request,
        record: report.Record,
        flags: Mapping[str, Any],
        arrays: Arrays,
        inputs: Sequence[str] | None = None,
    ) -> None:
        self.symbol, self.history, self.request, self.record = symbol, history, request, record
        self._flags, self._known_inputs = flags, inputs
        self._as_executor = inputs is None and not runtime.IS_V2
        if inputs is None:
            inputs = [name for name in arrays if not _LIKELY_WEIGHT.search(name)]
        self.inputs = inputs
        self.weights = {name: arrays[name] for name in arrays.keys() - inputs}
        self.account = Account(history.costs, self.weights.values())
        self.seconds_as_written: Mapping[bytes, float] = {}  # by signature, if we hybridized it
        self.compilation: Compilation | None = None
        self.caller: Caller | None = None  # while the backend answers
        self._why_not = UNPAID

    def renewed(self) -> Dispatcher:
        """For an executor's other arrays, on the same account."""
        other = copy.copy(self)
        other.weights, other.compilation, other.caller = {}, None, None
        other._live, other._frozen = [], None
        return other

    @property
    def refusal(self) -> str:
        return self.compilation.refusal if self.compilation else ""

    def _signature(self, arrays: Arrays) -> bytes:
        return bridge.signature_of([arrays[name] for name in self.inputs])

    def _work(self, arrays: Arrays, signature: bytes, is_call: bool = True) -> Work:
        costs = self.history.costs
        return costs.repeated.get(signature) or costs.first_call(
            self.symbol, signature, {**self.weights, **arrays}, is_call
        )

    def prepare(self, arrays: Arrays) -> None:
        """Compiles now, if the next call would."""
        with self.record.compiling():
            self._bind_if_due(arrays, self._work(arrays, self._signature(arrays), is_call=False))

    def _bind_if_due(self, arrays: Arrays, work: Work) -> None:
        if self.caller or self.refusal or self.account.debt > 0:
            return
        is_compiled = bool(self.history.compilations) and not self.request.options["freeze"]
        if self.request.is_optional and not self.account.pays(work, is_compiled):
            return
        arrays = {**self.weights, **arrays}
        compiled = self.history.compiled(self.symbol, self.request, arrays, self._known_inputs)
        self.compilation = compiled
        if (result := compiled.result) is None or compiled.refusal:
            return
        if self._known_inputs is None:
            self.weights = {name: arrays[name] for name in compiled.weights}
            self.inputs = [name for name in arrays if name not in self.weights]
        states = self.symbol.list_auxiliary_states()
        held = {**self.weights, **result.changed}
        self.caller = Caller(
            result.graph, held, self._flags, states, True, self._as_executor, like=self.symbol
        )
        self._failures: dict[bytes, str] = {}  # empty for signatures that work
        frozen = {name: arrays[name] for name in compiled.frozen}
        self._frozen = changes.Tracker(frozen, states, compiled.frozen) if frozen else None
        self._live = [arrays[name] for name in self.weights.keys() - {*frozen, *states}]
        self._versions: list[int] = []
        self._calls_to_probe, self._interval = 2, 1
        self._takes_turns = compiled.coverage.is_whole and bridge.is_crowded()
        self.record.describe(compiled.coverage)
        self.account.start(compiled.coverage, self.weights.values())

    def call(
        self,
        arrays: Arrays,
        fallback: Callable[[], Any],
        deliver: Callable[[Any], Any],
        signature: bytes = b"",
        out: Sequence[Any] = (),
    ) -> Any:
        """What `fallback` returns, or what `deliver` makes of the backend's outputs, which
        may be written to `out`. `arrays` has at least the inputs."""
        record = self.record
        if self.refusal:
            return self._fall_back(self.refusal, fallback)
        if self.caller:
            self._review()
        signature = signature or self._signature(arrays)
        if self.caller or self.account.debt > 0:
            work = self._work(arrays, signature)
        else:
            with record.compiling():
                work = self._work(arrays, signature)
                self._bind_if_due(arrays, work)
            if self.refusal:
                return self._refuse(fallback)
        if not self.caller:
            self.account.ran_in_mxnet(work)
            record.unfused_work += work.in_mxnet * self._as_executor
            return self._fall_back(self._why_not, fallback)
        if failure := self._failures.get(signature):
            return self._fall_back(failure, fallback)

        inputs = [arrays[name] for name in self.caller.input_names]
        # A failure must show while MXNet can still answer, but waiting stalls a program.
        is_new = failure is None
        is_risky = is_new and not (self._failures and self.caller.refuses_at_once(inputs))
        waits = is_risky or record.wants_timing
        # Their errors are not ours. A quick region then runs in this thread, and not against it.
        if waits or (self._takes_turns and work.in_mxnet < _QUICK_WORK):
            finished(inputs)
        elif is_new:
            out = ()  # writing there would wait for the inputs, and raise their errors below
        start = time.perf_counter()
        try:
            outputs = self.caller.call(inputs, out)
            if waits:
                finished(outputs)
        except mx.MXNetError as error:
            if not (is_new or waits):
                raise
            return self._recover(signature, error, fallback)
        end = time.perf_counter()
        if is_new:
            if len(self._failures) == _MOST_SIGNATURES:
                self._failures.clear()
            self._failures[signature] = ""
        if self.request.is_checked:
            if not self._is_right(arrays, signature, outputs):
                return self._fall_back(self.refusal, fallback)
        elif waits and record.mxnet_rate is None and report.is_wanted():
            self._time_mxnet(arrays, signature)
        self.account.ran_compiled(work, counts_overhead=self.request.is_optional)
        record.ran_compiled(work.in_mxnet, start, end, waits)
        return deliver(outputs)

    def _fall_back(self, why: str, fallback: Callable[[], Any]) -> Any:
        self.record.ran_in_mxnet(why)
        return fallback()

    def _refuse(self, fallback: Callable[[], Any]) -> Any:
        compilation = self.compilation
        assert compilation
        try:
            results = self._fall_back(compilation.refusal, fallback)
        except Exception:  # the input was at fault
            self.history.forget(compilation)
            self.compilation = None
            raise
        compilation.warn(compilation.refusal)
        return results

    def _recover(self, signature: bytes, error: Exception, fallback: Callable[[], Any]) -> Any:
        assert self.compilation
        results, why = fallback(), "MXNet fails on its inputs too"
        with contextlib.suppress(mx.MXNetError):
            finished(internals.flatten([results]))
            shapes = tuple(each.shape for each in bridge.specs(signature))
            why = f"at input shapes {shapes}, {inference.last_line(error)}"
            self._failures[signature] = why
            self.compilation.warn(why)
        self.record.ran_in_mxnet(why)
        return results

    def _review(self) -> None:
        """Unbinds if frozen weights have changed, or if the backend keeps losing."""
        assert self.compilation
        if self._frozen and self._frozen.has_changed():
            self.caller = None
            if self.compilation.replacements >= _FREE_REPLACEMENTS and not self.request.is_forced:
                self._back_off(_CHANGING, compiles_again=True)
            return
        if self.request.is_forced:
            return
        self._calls_to_probe -= 1
        if not self._calls_to_probe:
            before, self._versions = self._versions, bridge.versions(self._live)
            has_changed = bool(before) and before != self._versions
            if has_changed:
                self.account.balance -= self.account.binding
            self._interval = 1 if has_changed else min(2 * self._interval, _LONGEST_INTERVAL)
            self._calls_to_probe = self._interval
        if self.account.balance < 0:
            self._back_off(_CHANGING if self._interval < _LONGEST_INTERVAL else _LOSING)

    def _back_off(self, why: str, compiles_again: bool = False) -> None:
        assert self.compilation
        # MXNet will change the weights' layout, which only a new Caller undoes.
        self.caller, self._why_not = None, why
        self.account.back_off(compiles_again)
        if why == _CHANGING and self.account.debt > 0:
            self.compilation.warn(f"{why}, for as long as they do")

    def _copies(self, arrays: Arrays) -> tuple[dict[str, Any], dict[str, Any]]:
        """Of the weights and the inputs, since MXNet changes the layout of what it reads."""
        weights = {name: array.copy() for name, array in self.weights.items()}
        return weights, {name: arrays[name].copy() for name in self.inputs}

    def _stock_runner(self, arrays: Arrays) -> Callable[[], None]:
        weights, inputs = self._copies(arrays)
        return measuring.stock_runner(self.symbol, weights, inputs, self._flags, self._as_executor)

    def _time_mxnet(self, arrays: Arrays, signature: bytes) -> None:
        """For the report, once, and when that is a small part of the work so far."""
        record, work = self.record, self._work(arrays, signature).in_mxnet
        cost = _TIMED_RUNS * work + self.account.binding
        if seconds := self.seconds_as_written.get(signature):
            record.mxnet_rate = seconds / work
        elif self.history.is_repeatable and record.work > _WORK_BEFORE_TIMING * cost:
            record.mxnet_rate = 0  # if it fails, it is not tried again
            with report.overhead(), contextlib.suppress(RuntimeError):
                runs = timeit.repeat(self._stock_runner(arrays), number=1, repeat=_TIMED_RUNS)
                record.mxnet_rate = min(runs) / work

    @report.overhead()
    def _is_right(self, arrays: Arrays, signature: bytes, outputs: Any) -> bool:
        from . import checks  # it imports much that other scripts never need

        record, compilation, caller = self.record, self.compilation, self.caller
        assert compilation and caller
        if self.history.has_custom:
            record.note("it was not checked: its Custom operator would see the extra calls")
        elif compilation.checks < checks.CALLS:
            if not checks.is_right(
                record, compilation, self.request, *self._copies(arrays), outputs
            ):
                compilation.refusal = "a check found a mismatch"
            elif record.speed_up is None and record.error is not None:
                inputs = [arrays[name] for name in caller.input_names]
                checks.time_both(
                    record,
                    self.symbol,
                    self._work(arrays, signature).in_mxnet,
                    lambda: measuring.wait_for(caller.call(inputs)),
                    lambda: self._stock_runner(arrays),
                    self.seconds_as_written.get(signature),
                )
        return not self.refusal
