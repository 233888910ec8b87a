"""The Python functions that MXNet reaches through our library (lib_src/abi/callbacks.h)."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import mxnet as mx

from ... import native
from ...graph import Node
from . import operators

_ARRAYS = POINTER(native.Array), c_size_t


class _Callbacks(ctypes.Structure):
    _fields_ = [
        ("supported_ops", CFUNCTYPE(c_int, c_char_p, c_int, POINTER(c_int))),
        ("review", CFUNCTYPE(c_int, c_char_p, POINTER(c_int))),
        ("forward", CFUNCTYPE(c_int, POINTER(c_char_p), c_void_p, c_size_t, *_ARRAYS, *_ARRAYS)),
    ]


class _Current(threading.local):
    hooks: dict[str, Callable[..., None]] = {}
    error: BaseException | None = None


_current = _Current()


@contextmanager
def answering(**hooks: Callable[..., None]) -> Iterator[None]:
    """Routes the host's calls on this thread to `hooks`, and raises what they raised.

    The host drops a hook's message, and could not carry a Python exception anyway.
    """
    outer, _current.hooks, _current.error = _current.hooks, hooks, None
    try:
        yield
    except mx.MXNetError:
        if _current.error is None:
            raise
    finally:
        _current.hooks = outer
    error, _current.error = _current.error, None
    if error is not None:
        raise error


def _dispatch(name: str, *arguments: Any) -> int:
    if name not in _current.hooks:
        # The host would otherwise apply the node names of an earlier model to this one.
        native.library().sx_set_error(b"this backend must be reached through optimize_for")
        return 0
    try:
        _current.hooks[name](*arguments)
    except BaseException as error:
        _current.error = error
        return 0
    return 1


def _forward(*arguments: Any) -> int:
    try:
        operators.forward(*arguments)
    except BaseException as error:
        text = str(error) if isinstance(error, operators.Unloadable) else traceback.format_exc()
        native.library().sx_set_error(text.encode(errors="replace"))
        return 0
    return 1


@functools.cache
def install() -> _Callbacks:
    """The cache keeps the function pointers alive."""
    hooks: list[Any] = [functools.partial(_dispatch, name) for name in ("supported_ops", "review")]
    table = _Callbacks(*(field[1](f) for field, f in zip(_Callbacks._fields_, [*hooks, _forward])))
    native.library().sx_set_callbacks(ctypes.byref(table))
    return table


def drain_if_needed(nodes: Iterable[Node]) -> None:
    if any(node.op == native.PYTHON_OPERATOR for node in nodes):
        _drain_before_fork_and_exit()


@functools.cache
def _drain_before_fork_and_exit() -> None:
    """A pending Python operator needs the interpreter, which waits for MXNet at both moments."""

    def drain() -> None:
        try:
            mx.nd.waitall()
        except mx.MXNetError:
            traceback.print_exc()

    os.register_at_fork(before=drain)
    atexit.register(drain)
