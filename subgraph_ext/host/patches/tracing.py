"""2.0's tracing keeps only six digits of a number. compiling/fidelity.py is told the rest."""

from __future__ import annotations

import contextlib
import numbers
import threading
from typing import Any

import mxnet as mx

from ...signature.arguments import leaves
from .. import patching
from ..compiling import fidelity
from . import writes

_tracing_threads: set[int] = set()


def set_tracing(original: Any, state: bool) -> bool:
    """Calls are watched only while some thread traces."""
    thread = threading.get_ident()
    if bool(state) != (thread in _tracing_threads):
        _tracing_threads.symmetric_difference_update({thread})
        (patching.enable if state else patching.disable)(patching.TRACING)
    return original(state)


def call_function(original: Any, function: Any, *args: Any) -> Any:
    """Any operator of mx.np or mx.npx: it may write a frozen weight, or be traced."""
    writes.call_function(function, args)
    result = original(function, *args)
    if threading.get_ident() in _tracing_threads:
        _note_numbers(result, args)
    return result


def _note_numbers(result: Any, args: Any) -> None:
    reals = (each for each in leaves(args) if isinstance(each, numbers.Real))
    given = [int(each) if isinstance(each, numbers.Integral) else float(each) for each in reals]
    if any(map(fidelity.loses_digits, given)):
        several = hasattr(result, "__len__") and not isinstance(result, mx.nd.NDArray)
        output = result[0] if several else result
        if isinstance(output, mx.nd.NDArray):
            with contextlib.suppress(mx.MXNetError, ValueError):  # the call was not traced
                fidelity.note_traced(mx._deferred_compute.get_symbol(output), given)
