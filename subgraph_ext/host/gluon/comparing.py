"""Holds a block's graph against calling the block."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from ...accuracy import TOLERANCE, largest_error
from ...signature.arguments import leaves, mapped
from .. import blocks, runtime, samplers
from ..blocks import Runnable
from . import entries, internals

_OTHER_RESULTS = "other results"


def _is_stock(block: Any) -> bool:
    """MXNet's own layers compute alike, whether or not they are traced."""
    kind = type(block)
    return (
        kind.__module__.startswith("mxnet.")
        and "Lambda" not in kind.__name__
        and not internals.has_hooks(block)
        and not vars(block).keys() & {"forward", "hybrid_forward"}
        and not (block._active and block._cached_graph)  # which may be stale
    )


def _telling(sample: Any, is_wide: bool) -> Any:
    """A copy. Zeros or ones would hide most differences, and small numbers some."""
    if not _is_float(sample) or not sample.size or not sample.ndim:
        return sample.copy()
    values, result, random = sample.asnumpy(), sample.copy(), np.random.default_rng(0)
    is_constant = values.min() == values.max()
    if is_wide and values.ndim > 1 and (is_constant or np.any(values % 1)):  # not lengths or ids
        result[:] = random.normal(size=values.shape) * 10 ** random.uniform(-1, 2.5, values.shape)
    elif is_constant:  # an index stays what it is
        result[:] = values + random.uniform(0, 0.49, values.shape)
    return result


def _is_float(array: Any) -> bool:
    return array.stype == "default" and np.dtype(array.dtype).kind == "f"


def _difference(block: Any, *calls: tuple[Callable[[Any], Any], Any]) -> str | None:
    """Between the results of two functions, each with its arguments."""
    try:
        with internals.left_alone(block), mx.autograd.pause():
            results = [call(mapped(lambda each: each.copy(), args)) for call, args in calls]
            first, second = (
                [each.asnumpy() for each in leaves(some) if isinstance(each, mx.nd.NDArray)]
                for some in results
            )
    except Exception:  # some blocks run only when hybridized, and bad samples are reported later
        return None
    return first_difference(second, first)


def _is_comparable(family: Sequence[Any]) -> bool:
    """An optimized member may round, as int8 does."""
    return not (all(map(_is_stock, family)) or any(map(blocks.state_of, family)))


def require_same(
    block: Any, samples: Sequence[Any], runnable: Runnable, traced: Callable[[Any], Any]
) -> None:
    family = internals.family(block)
    if not _is_comparable(family) or samplers.may_vary(runtime.to_graph(runnable.symbol)):
        return
    culprits = [f"{type(each).__name__} {why}" for each in family if (why := _suspect(each))]
    for is_wide in (False, True) if culprits else (False,):
        args = mapped(functools.partial(_telling, is_wide=is_wide), samples)
        if difference := _difference(block, (lambda given: block(*given), args), (traced, args)):
            cause = next(iter(culprits), "its Python does something else when it is traced")
            raise ValueError(
                f"the block cannot be optimized, because its graph gives {difference} than calling "
                f"it does. Most likely, {cause}"
            )


def require_convertible(block: Any, samples: Sequence[Any]) -> None:
    """For whoever turns bytes into the samples' floats. A block may scale them instead."""
    if not (
        entries.own_entry(block) or (runtime.IS_V2 and _is_comparable(internals.family(block)))
    ):
        return
    for target in filter(_is_float, internals.flatten(samples)):
        as_bytes = (target * 0 + 100).astype("uint8")

        def call(array: Any, target: Any = target) -> Any:
            return block(*mapped(lambda each: array if each is target else each.copy(), samples))

        floats = as_bytes.astype(target.dtype)
        # The second pair rules out a block that draws random numbers.
        if _difference(block, (call, as_bytes), (call, floats)) == _OTHER_RESULTS and (
            not _difference(block, (call, floats), (call, floats))
        ):
            raise ValueError(
                f"{type(block).__name__} treats uint8 and {np.dtype(target.dtype)} inputs "
                "differently, and a Predictor would convert the one to the other. Give a uint8 "
                "sample, or use subgraph_ext.optimize, which converts nothing"
            )


def _suspect(block: Any) -> str | None:
    if internals.has_hooks(block):
        return "has a forward hook that tracing misses"
    if (entry := entries.own_entry(block)) and not type(block).__module__.startswith("mxnet."):
        return f"has a {entry} of its own that tracing misses"
    if block._active and block._cached_graph:
        return "has changed since it was hybridized; call hybridize() again"
    return None


def first_difference(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> str | None:
    if [(each.shape, each.dtype) for each in actual] != [(e.shape, e.dtype) for e in expected]:
        return "other shapes or dtypes"
    return _OTHER_RESULTS if actual and largest_error(actual, expected) > TOLERANCE else None
