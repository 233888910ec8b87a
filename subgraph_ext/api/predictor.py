"""A predictor that turns to MXNet for whatever the library cannot run alone."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import Any

from ..serving import predictor
from ..serving.executor import Executor, NeedsMxnet
from ..serving.native_executor import UnknownSymbol


class Predictor(predictor.Predictor):
    """Optimizes a model like `optimize`, into a function of NumPy arrays that is thread-safe.

    There is one copy of the weights. A saved model that is wholly compiled needs no samples and
    no MXNet. It runs in the calling threads, side by side, as does any model that is wholly
    frozen; for the rest, calls take turns in MXNet.
    """

    def _open(self, *arguments: Any) -> None:
        try:
            return super()._open(*arguments)
        except (NeedsMxnet, UnknownSymbol) as error:
            mxnet_executor = _with_mxnet(error)
        executor = mxnet_executor.optimized(*arguments)
        self._start(executor, executor.signature)

    def _restore(self, state: Mapping[str, Any]) -> Executor:
        try:
            return super()._restore(state)
        except (NeedsMxnet, UnknownSymbol) as error:
            return _with_mxnet(error).restored(state)


def _with_mxnet(error: Exception) -> Any:
    if not importlib.util.find_spec("mxnet"):
        raise error
    from . import mxnet_executor

    return mxnet_executor
