"""Plugs this package into host/patches/hooks.py."""

from __future__ import annotations

import time

from .. import settings
from ..host.patches import table
from . import executors, hybridized, hybridizing, report


def install(started: float) -> None:
    """A program may name a backend at any time. What slows every block down goes in only if the
    environment asks for it now. `started` is when activation began."""
    table.install_hooks(
        bind=executors.bind,
        create_executor=executors.create_executor,
        reshape=executors.reshape,
        forward=executors.forward,
        backward=executors.backward,
        backward_from_outputs=executors.backward_from_outputs,
        get_optimized_symbol=executors.get_optimized_symbol,
        debug_str=executors.debug_str,
        call_graph=hybridized.call_graph,
    )
    hybridizes, reports = settings.is_on(settings.HYBRIDIZE), settings.wants_report()
    if hybridizes or reports or settings.names_extension():
        table.install_hooks(
            call_block=hybridizing.call_block, forward_block=hybridized.forward_block
        )
    if hybridizes or reports:
        table.install_hooks(asnumpy=hybridizing.asnumpy)
    if reports:
        table.install_hooks(call_chosen=hybridized.count_call)
        report.start(time.perf_counter() - started)
