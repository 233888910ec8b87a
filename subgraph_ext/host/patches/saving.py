"""MXNet's ways of taking a block's graph elsewhere: pickles, Block.save and quantization."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import mxnet as mx

from ...partition.rewrite import names_artifact
from .. import blocks, notices, runtime, subgraphs
from ..gluon import internals, tracing


def get_state(_: Any, block: Any) -> dict[str, Any]:
    """A CachedOp cannot be pickled, and neither can 2.0's weak references to children."""
    state = {**vars(block), "_cached_op": None}
    state.pop(internals.ATTACHMENTS, None)
    if runtime.IS_V2:
        state["_children"] = {name: child() for name, child in block._children.items()}
    return state


def set_state(_: Any, block: Any, state: dict[str, Any]) -> None:
    vars(block).update(state)
    vars(block).pop("_subgraph_ext_shadows", None)  # format 1 may hold this
    if runtime.IS_V2:
        block._children = {name: weakref.ref(child) for name, child in state["_children"].items()}
    if compiled := blocks.state_of(block):
        compiled.freeze()


def export(original: Any, block: Any, *args: Any, **kwargs: Any) -> Any:
    """After hybridize(), the block may no longer be the one that was optimized."""
    tracing.present_state(block)
    return original(block, *args, **kwargs)


def reduce(original: Any, param: Any) -> Any:
    """Saving averages the copies on several devices, which would change an artifact's bits."""
    return param.list_data()[0].copyto(mx.cpu()) if names_artifact(param.name) else original(param)


@contextmanager
def _as_before(block: Any, applies: Callable[[blocks.State], Any], warning: str) -> Iterator[None]:
    """For a while, the optimized blocks in a family have their original graphs."""
    states = {each: blocks.state_of(each) for each in internals.family(block)}
    undone = {each: state for each, state in states.items() if state and applies(state)}
    for backend in {state.backend for state in undone.values()}:
        notices.warn(warning.format(backend))
    for each in undone:
        blocks.uninstall(each)
    try:
        yield
    finally:
        for each, state in undone.items():
            blocks.install(each, state)


def save(original: Any, block: Any, *args: Any, **kwargs: Any) -> Any:
    """It would write the optimized graph without the parameters that the backend made."""
    warning = (
        "Block.save writes the model as it was before backend '{}' froze it; export keeps that"
    )
    with _as_before(block, lambda state: state.added, warning):
        return original(block, *args, **kwargs)


def quantize_net(original: Any, network: Any, *args: Any, **kwargs: Any) -> Any:
    """It would find no layer to quantize."""
    warning = "quantize_net starts from the original model, without its optimization for '{}'"
    with _as_before(network, lambda state: state.backend, warning):
        return original(network, *args, **kwargs)


def quantize_symbol(original: Any, sym: Any, *args: Any, **kwargs: Any) -> Any:
    """It would skip our regions in silence."""
    if any(subgraphs.contents(sym)):
        notices.warn(
            "MXNet cannot quantize the regions that a backend of subgraph_ext has taken, and "
            "they stay float32; quantize the original model"
        )
    return original(sym, *args, **kwargs)
