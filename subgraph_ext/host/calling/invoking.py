"""One call through the C interfaces, with the weights' handles gathered only once."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import POINTER, byref, c_int, c_void_p
from typing import Any

import mxnet as mx
from mxnet.base import _LIB, check_call
from mxnet.ndarray.sparse import _ndarray_cls

from .. import bridge, runtime
from .forms import Lone

_Handles, _Codes = POINTER(c_void_p), POINTER(c_int)


class Invoker:
    """`values` has the weights, and None at the inputs' `places`."""

    def __init__(self, values: Sequence[Any], places: Sequence[int], like: Any) -> None:
        self._weights = (c_void_p * len(values))(*(getattr(each, "handle", 0) for each in values))
        self._copy, self._places = type(self._weights).from_buffer_copy, places
        self._kind = mx.np.ndarray if isinstance(like, mx.sym.numpy._Symbol) else mx.nd.NDArray
        held = next((each for each in values if each is not None), None)
        self._device = None if held is None else runtime.device_of(held)

    def gather(self, inputs: Sequence[Any]) -> Any:
        handles = self._copy(self._weights)  # threads may call at once
        for at, array in zip(self._places, inputs):
            handles[at] = array.handle
        return handles

    def run_here(self, region: Lone, handles: Any, out: Sequence[Any]) -> list[Any] | None:
        """In this thread, and into `out` where that fits. None if the engine is to run it."""
        results = (c_void_p * len(region.ranks))()
        targets = {at: array for at, array in zip(region.outputs, out) if at >= 0}
        for at, array in targets.items():
            results[at] = array.handle
        read = handles
        if region.reads:
            read = (c_void_p * len(region.reads))(*map(handles[:].__getitem__, region.reads))
        outcome = bridge.run(region.binding, read, len(read), region.ranks, results)
        if outcome != bridge.DONE:
            return None if outcome == bridge.DECLINED else bridge.raise_for(outcome)
        outputs = []
        for at in region.outputs:
            if at < 0:  # it shares the variable's memory, as a CachedOp's output would
                check_call(_LIB.MXNDArrayDetach(c_void_p(handles[~at]), byref(alias := c_void_p())))
                outputs.append(self._kind(alias))
            elif at in targets and results[at] == targets[at].handle.value:
                outputs.append(targets[at])
            else:
                outputs.append(self._kind(c_void_p(results[at])))
        return outputs

    def invoke(self, op: Any, handles: Any, inputs: Sequence[Any]) -> list[Any]:
        """A CachedOp."""
        count, outputs, storage = c_int(), _Handles(), _Codes()
        results = byref(count), byref(outputs), byref(storage)
        if runtime.IS_V2:
            device = self._device or runtime.device_of(inputs[0])
            where = device.device_typeid, device.device_id
            check_call(_LIB.MXInvokeCachedOp(op.handle, len(handles), handles, *where, *results))
        else:
            check_call(_LIB.MXInvokeCachedOpEx(op.handle, len(handles), handles, *results))
        made = zip(map(c_void_p, outputs[: count.value]), storage[: count.value])
        return [_ndarray_cls(each, stype=code) if code else self._kind(each) for each, code in made]
