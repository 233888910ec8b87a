"""A block's own __call__, and on 1.9 its own forward, which Gluon leaves out of its graph."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from mxnet.gluon import HybridBlock, SymbolBlock

from ...signature.arguments import mapped
from .. import runtime
from . import internals
from .building import NestedSymbolBlock

_ENTRIES = ("__call__",) if runtime.IS_V2 else ("__call__", "forward")


def only_enters_by(block: Any, kind: type) -> bool:
    return (
        isinstance(block, kind)
        and "forward" not in vars(block).keys() & _ENTRIES
        and not any(_overrides(block, kind, name) for name in _ENTRIES)
    )


def _overrides(block: Any, kind: type, name: str) -> bool:
    return inspect.unwrap(getattr(type(block), name)) is not inspect.unwrap(getattr(kind, name))


def own_entry(block: Any) -> str | None:
    kind = next(
        each for each in (NestedSymbolBlock, SymbolBlock, HybridBlock) if isinstance(block, each)
    )
    if only_enters_by(block, kind):
        return None
    return "__call__" if _overrides(block, kind, "__call__") else "forward"


class _Reached(BaseException):
    """Carries the arguments with which a block came to call its graph."""


def graph_arguments(block: Any, samples: Sequence[Any]) -> Sequence[Any]:
    """Recurrent layers, for one, add their initial states on the way."""
    if not (entry := own_entry(block)) or not internals.are_arrays(samples):
        return samples

    def stop(*reached: Any) -> None:
        raise _Reached(*reached)

    try:
        with internals.as_hybridized(block, _call_cached_op=stop):
            block(*mapped(lambda each: each.copy(), samples))
    except _Reached as reached:
        return reached.args
    except Exception:  # they may be the graph's own arguments already
        return samples
    raise ValueError(
        f"{type(block).__name__} has a {entry} of its own, which never runs the block's graph. "
        "Use subgraph_ext.optimize, which traces it too, or optimize its children"
    )
