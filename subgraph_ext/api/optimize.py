"""A model as a new block: optimized, or as it was saved."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..host import notices
from .model import as_model
from .outputs import Choice

DEFAULT_BACKEND = "onednn_ext"


def optimize(
    model: Any,
    *samples: Any,
    params: Any = None,
    inputs: Sequence[str] | None = None,
    outputs: Choice | None = None,
    backend: str = DEFAULT_BACKEND,
    **options: Any,
) -> Any:
    """Returns an optimized block, and leaves `model` alone.

    `model` is a HybridBlock, a Symbol with its `params`, or the path of a saved model. The result
    shares no memory with it, so either may change or go. `outputs` ends the model at other
    nodes, by name, or keeps some of its outputs, by name or position.
    """
    source = as_model(model, samples, params, inputs, outputs)
    result, _ = source.optimized(backend, options)
    if result.refusal:
        notices.warn(result.refusal)
    originals = set(map(id, source.params.values()))
    own = {
        name: array.copy() if id(array) in originals else array
        for name, array in result.params.items()
    }
    return replace(result, params=own).block()


def load(
    path: str | os.PathLike[str],
    params: Any = None,
    inputs: Sequence[str] | None = None,
    outputs: Choice | None = None,
) -> Any:
    """A saved model, compiled or not, as a block. `path` is its prefix or its symbol file."""
    return as_model(path, (), params, inputs, outputs).block()
