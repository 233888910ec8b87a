"""A predictor that turns to MXNet for whatever the library cannot run alone."""

from __future__ import annotations

import importlib.util
from typing import Any

from ..serving import predictor
from ..serving.engine import Contents, Engine, NeedsMxnet
from ..serving.standalone import UnknownSymbol


class Predictor(predictor.Predictor):
    """Optimizes a model like `optimize`, into a function of NumPy arrays that is thread-safe.

    There is one copy of the weights. A saved model that is wholly compiled needs no samples and
    no MXNet. It runs in the calling threads, side by side, as does any model that is one frozen
    region; for the rest, calls take turns in MXNet.
    """

    def _open(self, *arguments: Any) -> Engine:
        try:
            return super()._open(*arguments)
        except (NeedsMxnet, UnknownSymbol):
            if not importlib.util.find_spec("mxnet"):
                raise
        from .hosted import Hosted

        return Hosted.optimizing(*arguments)

    def _restore(self, contents: Contents) -> Engine:
        try:
            return super()._restore(contents)
        except (NeedsMxnet, UnknownSymbol):
            if not importlib.util.find_spec("mxnet"):
                raise
        from .hosted import Hosted

        return Hosted.restored(contents)
