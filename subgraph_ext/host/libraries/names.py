"""Backend names: whose they are, and what MXNet sees in MXNET_SUBGRAPH_BACKEND."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ... import backend as backends
from ... import native, settings
from ...options import share
from .. import runtime
from . import loading
from .native_backend import LibraryBackend

VARIABLE = settings.BACKEND
OWN_FUSION = "ONEDNN" if runtime.IS_V2 else "MKLDNN"
_KEY = VARIABLE.encode()
_getenv = ctypes.PyDLL(None).getenv  # keeps the interpreter's lock, as os.putenv does
_getenv.restype = ctypes.c_char_p
_masking = runtime.fork_safe_lock()
_behind_mask: list[str] = []


def split(text: str) -> list[str]:
    """The backends in "first,second"."""
    if not isinstance(text, str):
        raise TypeError(f"a backend is given by its name, or by names with commas, not {text!r}")
    return [name.strip() for name in text.split(",") if name.strip()] or [text]


def python_backends(text: str) -> list[backends.Backend]:
    return [backend for name in split(text) if (backend := python_backend(name)) is not None]


def is_ours(text: str) -> bool:
    """False where MXNet can do everything itself. An unknown name raises."""
    return bool(python_backends(text)) or split(text) != [text]


def options_of_each(text: str, given: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    declarations: dict[str, Any] = {}
    for name in split(text):
        backend = python_backend(name)
        declarations[name] = {} if name in backends.HOST_BACKENDS else backend and backend.options
    shares = share(declarations, given)
    return [(name, shares[name]) for name in split(text)]


def python_backend(name: str) -> backends.Backend | None:
    """The backend behind NAME or NAME_property; None for the host's names, and for those of
    libraries without a compile hook."""
    backend = backends.find(name.removesuffix(backends.PROPERTY_SUFFIX))
    if backend is not None:
        return backend
    own = [OWN_FUSION, f"{OWN_FUSION}_QUANTIZE", "default", "default_v2", "TensorRT"]
    own += ["static_shape"] if runtime.IS_V2 else []
    if name in own:
        return None
    if name in loading.foreign_backends():
        return _library_backend(name)
    ours = [each + suffix for each in backends.names() for suffix in ("", backends.PROPERTY_SUFFIX)]
    known = ", ".join([*ours, *loading.foreign_backends(), *own[:4]])
    raise ValueError(f"there is no backend '{name}'; the known ones are: {known}")


@functools.cache
def _library_backend(name: str) -> LibraryBackend | None:
    hook = loading.compile_hook(name)
    return None if hook is None else LibraryBackend(name, hook)


def value_of_variable() -> str:
    # Not os.environ, which misses what MXNet's own setenv did.
    with _masking:
        return _behind_mask[0] if _behind_mask else os.fsdecode(_getenv(_KEY) or b"")


@contextmanager
def _host_sees(value: str) -> Iterator[None]:
    """MXNet's C++ reads another value for a while, and does not log that it did."""
    with _masking:
        before = os.fsdecode(_getenv(_KEY) or b"")
        _behind_mask.append(before)
        os.putenv(VARIABLE, value)
        native.library().sx_host_log_hold()
        try:
            yield
        finally:
            _behind_mask.pop()
            os.putenv(VARIABLE, before)
            native.library().sx_host_log_release()


def bound(bind: Callable[[], Any], fuses: bool) -> Any:
    """What `bind` makes on 1.9, with MXNet's own fusion or without."""
    if fuses:
        with suppress(RuntimeError), _host_sees(""):  # it needs every shape, and has faults
            return bind()
    with _host_sees("NONE"):
        return bind()
