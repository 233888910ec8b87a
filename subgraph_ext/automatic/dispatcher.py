"""Decides, for each inference call of a block or an executor, whether the backend or MXNet runs it.

The block or executor stays MXNet's own, and shares its arrays with the compiled graph. Whatever goes
wrong on our side, in compiling or in the first call at a shape, MXNet answers, with its own errors.
"""

from __future__ import annotations

import contextlib
import math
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
from .compilations import Compilation, History
from .costs import Account, Shapes, Work
from .report import Record
from .request import Request

Arrays = Mapping[str, Any]

UNPAID = "compiling would have cost more than its work so far could save"
_LOSING = "it is faster there"
_CHANGING = "its weights change too often"
_MISMATCH = "a check found a mismatch"
_FREE_REPLACEMENTS = 2  # a Module is bound before it is given its weights
_MOST_SHAPES = 4096
_LONGEST_INTERVAL = 32  # calls between looks at the versions of live weights
_QUICK_WORK = 10_000
_WORK_BEFORE_TIMING = 50


class Dispatcher:
    """One graph on one set of weights.

    Each call brings the arrays that are not in `weights`. Where nobody knows which variables are
    inputs, `weights` starts empty, `inputs` is a guess, and compiling settles both.
    """

    def __init__(
        self,
        symbol: Any,
        history: History,
        request: Request,
        record: Record,
        account: Account,
        weights: Arrays,
        inputs: Sequence[str],
        flags: Mapping[str, Any],
        knows_inputs: bool = True,
    ) -> None:
        self.symbol, self.history, self.request, self.record = symbol, history, request, record
        self.account, self.weights, self.inputs, self.flags = account, weights, inputs, flags
        self._knows_inputs, self._as_executor = knows_inputs, not (knows_inputs or runtime.IS_V2)
        self.compilation: Compilation | None = None
        self._caller: Caller | None = None
        self._backed_off = ""  # why

    @property
    def is_bound(self) -> bool:
        return self._caller is not None

    @property
    def refusal(self) -> str:
        return self.compilation.refusal if self.compilation else ""

    def _work(self, arrays: Arrays, shapes: Shapes, is_call: bool = True) -> Work:
        costs = self.history.costs
        return costs.work(self.symbol, shapes, lambda: {**self.weights, **arrays}, is_call)

    def _shapes(self, arrays: Arrays) -> Shapes:
        specs = bridge.specs_of([arrays[name] for name in self.inputs])
        return tuple([each.shape or () for each in specs])

    def prepare(self, arrays: Arrays) -> None:
        """Compiles now, if the next call would."""
        start = time.perf_counter()
        self._bind_if_due(arrays, self._work(arrays, self._shapes(arrays), is_call=False))
        self.record.compile_seconds += time.perf_counter() - start

    def _bind_if_due(self, arrays: Arrays, work: Work) -> None:
        if self._caller or self.refusal or self.account.is_in_debt:
            return
        is_compiled = bool(self.history.compilations) and not self.request.options["freeze"]
        if self.request.is_optional and not self.account.pays(work, is_compiled):
            return
        arrays = {**self.weights, **arrays}
        known = self.inputs if self._knows_inputs else None
        self.compilation = compiled = self.history.compiled(
            self.symbol, self.request, arrays, known
        )
        if (result := compiled.result) is None or compiled.refusal:
            return
        self.weights = {name: arrays[name] for name in compiled.weights}
        self.inputs = known or [name for name in arrays if name not in self.weights]
        states = self.symbol.list_auxiliary_states()
        held = {**self.weights, **result.changed}
        self._caller = Caller(
            result.graph, held, self.flags, states, True, self._as_executor, like=self.symbol
        )
        self._failures: dict[Shapes, str] = {}  # empty for shapes that work
        frozen = {name: arrays[name] for name in compiled.frozen}
        self._frozen = changes.Tracker(frozen, states, compiled.frozen) if frozen else None
        unwatched = {*frozen, *states}
        self._live = [array for name, array in self.weights.items() if name not in unwatched]
        self._versions: list[int] = []
        self._calls, self._next_probe, self._interval = 0, 2, 1
        self._backed_off = ""
        self._takes_turns = compiled.coverage.is_whole and bridge.is_crowded()
        self.record.describe(compiled.coverage)
        self.account.start(compiled.coverage.share, compiled.coverage.regions)

    def call(
        self,
        arrays: Arrays,
        fallback: Callable[[], Any],
        deliver: Callable[[Any], Any],
        shapes: Shapes | None = None,
        out: Sequence[Any] = (),
    ) -> Any:
        """What `fallback` returns, or what `deliver` makes of the backend's outputs, which
        may be written to `out`."""
        if self.refusal:
            return self._fall_back(self.refusal, fallback)
        if self._caller:
            self._review()
        if self._caller:
            shapes = shapes or self._shapes(arrays)
            work = self._work(arrays, shapes)
        else:
            start = time.perf_counter()
            work = self._work(arrays, shapes or self._shapes(arrays))
            self._bind_if_due(arrays, work)
            self.record.compile_seconds += time.perf_counter() - start
            if self.refusal:
                return self._refuse(fallback)
            if not self._caller:
                self.account.ran_in_mxnet(work)
                return self._fall_back(self._backed_off or UNPAID, fallback)
            shapes = self._shapes(arrays)

        failure = self._failures.get(shapes)
        if failure:
            return self._fall_back(failure, fallback)
        inputs = [arrays[name] for name in self._caller.input_names]
        if self._takes_turns and work.in_mxnet < _QUICK_WORK:
            finished(inputs)  # so that the region runs in this thread, and not against it
        if failure is None or self.record.wants_timing:
            # A failure must show while MXNet can still answer, but waiting stalls a program.
            is_risky = failure is None and not (
                self._failures and self._caller.refuses_at_once(inputs)
            )
            waits = is_risky or self.record.wants_timing
            finished(inputs if waits else ())  # their errors are not ours
            start = time.perf_counter()
            try:
                outputs = self._caller.call(inputs, out if waits else ())
                finished(outputs if waits else ())
            except mx.MXNetError as error:
                return self._recover(shapes, error, fallback)
            if len(self._failures) == _MOST_SHAPES:
                self._failures.clear()
            self._failures[shapes] = ""
            if waits:
                self.record.timed(work.in_mxnet, time.perf_counter() - start, is_warm=not is_risky)
                self._time_mxnet(arrays, work)
        else:
            outputs = self._caller.call(inputs, out)
        if self.request.is_checked and not self._is_right(arrays, work, outputs):
            return self._fall_back(self.refusal, fallback)
        self.account.ran_compiled(work, counts_overhead=self.request.is_optional)
        self.record.ran_compiled(work.in_mxnet)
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

    def _recover(self, shapes: Shapes, error: Exception, fallback: Callable[[], Any]) -> Any:
        assert self.compilation
        results, why = fallback(), "MXNet fails on its inputs too"
        with contextlib.suppress(mx.MXNetError):
            finished(internals.flatten([results]))
            why = self._failures[shapes] = f"at input shapes {shapes}, {inference.last_line(error)}"
            self.compilation.warn(why)
        self.record.ran_in_mxnet(why)
        return results

    def _review(self) -> None:
        """Unbinds if frozen weights have changed, or if the backend keeps losing."""
        assert self.compilation
        if self._frozen and self._frozen.has_changed():
            self._caller = None
            if self.compilation.replacements >= _FREE_REPLACEMENTS and not self.request.is_forced:
                self._back_off(_CHANGING, compiles_again=True)
            return
        if self.request.is_forced:
            return
        self._calls += 1
        if self._calls == self._next_probe:
            before, self._versions = self._versions, bridge.versions(self._live)
            has_changed = bool(before) and before != self._versions
            if has_changed:
                self.account.packed_again()
            self._interval = 1 if has_changed else min(2 * self._interval, _LONGEST_INTERVAL)
            self._next_probe += self._interval
        if self.account.is_losing:
            self._back_off(_CHANGING if self._interval < _LONGEST_INTERVAL else _LOSING)

    def _back_off(self, why: str, compiles_again: bool = False) -> None:
        assert self.compilation
        # MXNet will change the weights' layout, which only a new Caller undoes.
        self._caller, self._backed_off = None, why
        self.account.back_off(compiles_again)
        if why == _CHANGING and self.account.is_in_debt:
            self.compilation.warn(f"{why}, for as long as they do")

    def _stock_runner(self, arrays: Arrays) -> Callable[[], None]:
        """On copies, since MXNet changes the layout of the weights that it reads."""
        weights = {name: array.copy() for name, array in self.weights.items()}
        inputs = {name: arrays[name].copy() for name in self.inputs}
        return measuring.stock_runner(self.symbol, weights, inputs, self.flags, self._as_executor)

    def _time_mxnet(self, arrays: Arrays, work: Work) -> None:
        """For the report, once, and when it is a small part of the work so far."""
        record = self.record
        if record.mxnet_rate or not (record.wants_timing and self.history.is_repeatable):
            return
        cost = 4 * work.in_mxnet + self.account.binding
        if record.work > _WORK_BEFORE_TIMING * cost and not self.request.is_checked:
            record.mxnet_rate = math.nan
            with contextlib.suppress(RuntimeError):
                run = self._stock_runner(arrays)
                record.mxnet_rate = min(timeit.repeat(run, number=1, repeat=4)) / work.in_mxnet

    def _is_right(self, arrays: Arrays, work: Work, outputs: Any) -> bool:
        from . import checks  # it imports much that other scripts never need

        caller = self._caller
        assert self.compilation and caller
        if self.history.has_custom:
            self.record.note("it was not checked: its Custom operator would see the extra calls")
            return True
        record, given = self.record, {name: arrays[name] for name in self.inputs}
        start = time.perf_counter()
        if not checks.is_right(
            record, self.compilation, self.request, self.weights, given, outputs
        ):
            self.compilation.refusal = _MISMATCH
        elif record.speed_up is None and record.error is not None:
            inputs = [arrays[name] for name in caller.input_names]
            checks.time_both(
                record,
                self.symbol,
                work.in_mxnet,
                lambda: (self._frozen and self._frozen.has_changed(), caller.call(inputs))[1],
                lambda: self._stock_runner(arrays),
            )
        record.check_seconds += time.perf_counter() - start
        return not self.refusal
