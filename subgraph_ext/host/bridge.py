"""MXNet's arrays from the inside: their types, versions and memory. It mirrors abi/host_arrays.cc."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from ctypes import c_void_p
from typing import Any, NoReturn

import mxnet as mx
from mxnet.base import _LIB, check_call

from .. import native
from ..graph import Spec
from . import runtime

DECLINED, DONE, _HOST_FAILED = range(3)
_STORAGE_TYPES = ("default", "row_sparse", "csr", "undefined")
_EX = "" if runtime.IS_V2 else "Ex"
_HOST_CALLS = (
    f"MXNDArrayGetShape{_EX}64", "MXNDArrayGetDType", "MXNDArrayGetStorageType",
    "MXNDArrayGetContext", "MXNDArrayGetData", "MXNDArrayWaitToRead", f"MXNDArrayCreate{_EX}64",
    "MXNDArrayFree", "MXEnginePushSyncND", "MXAutogradIsRecording",
)  # fmt: skip

_library = native.library()
_library.sx_host_connect(
    (c_void_p * len(_HOST_CALLS))(*(ctypes.cast(_LIB[name], c_void_p) for name in _HOST_CALLS))
)
signature = _library.sx_host_signature  # of handles, and their number
signature.restype = ctypes.c_char_p
run = _library.sx_host_run
is_crowded = _library.sx_host_is_crowded  # whether a region's threads fill every CPU


def handles(arrays: Sequence[Any]) -> Any:
    return (c_void_p * len(arrays))(*[array.handle for array in arrays])


def signature_of(arrays: Sequence[Any]) -> bytes:
    return signature(handles(arrays), len(arrays))


def specs_of(arrays: Sequence[Any]) -> tuple[Spec, ...]:
    return specs(signature_of(arrays))


@functools.lru_cache(maxsize=4096)
def kind(text: bytes) -> bytes:
    """A signature less its sizes: each array's device, dtype, storage type and rank."""
    return b";".join(b" ".join(each.split()[:5]) for each in text.split(b";"))


@functools.lru_cache(maxsize=4096)
def specs(text: bytes) -> tuple[Spec, ...]:
    """What a signature says."""
    return tuple(map(_spec, text.split(b";")[:-1]))


@functools.lru_cache(maxsize=4096)
def _spec(text: bytes) -> Spec:
    _, _, code, storage, rank, *sizes = map(int, text.split())
    dtype = mx.nd.ndarray._DTYPE_MX_TO_NP.get(code)
    name = None if dtype is None else runtime.dtype_name(dtype)
    return Spec(None if rank < 0 else tuple(sizes), name, _STORAGE_TYPES[storage])


def raise_versions(arrays: Sequence[Any]) -> None:
    """Waits for the arrays' readers and writers."""
    check_call(_library.sx_host_claim(handles(arrays), len(arrays)))


def versions(arrays: Sequence[Any]) -> list[int]:
    """Waits for the arrays' writers. A version of 0 says nothing."""
    found = (ctypes.c_size_t * len(arrays))()
    check_call(_library.sx_host_versions(handles(arrays), len(arrays), found))
    return found[:]


def raise_for(outcome: int) -> NoReturn:
    check_call(outcome == _HOST_FAILED)
    raise mx.MXNetError(str(native.failure()))


def identity(handle: c_void_p | int) -> int:
    """Equal for an array, its views and its detached copies, for as long as one is alive.

    The first member of both hosts' C++ NDArray points to the memory's owner.
    """
    return _pointer_at(handle if isinstance(handle, int) else handle.value or 0)


def place(handle: c_void_p) -> tuple[int, int]:
    """The identity, and the data's address, which is the owner's first member."""
    owner = identity(handle)
    return owner, owner and _pointer_at(owner)


def _pointer_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value
