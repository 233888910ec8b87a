"""A symbol's signature. It is an attribute of an input, so it goes wherever the symbol goes."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import mxnet as mx
from mxnet.base import _LIB, check_call

from .. import signature
from ..graph import Spec, attributes
from ..signature import ATTRIBUTE, Input, Signature, dtype_named, sizes
from . import inference, runtime


def _variables(symbol: Any) -> dict[str, Any]:
    """Symbols that share their nodes with this one, by name."""
    handles, count = ctypes.POINTER(ctypes.c_void_p)(), ctypes.c_int()
    check_call(
        _LIB.MXSymbolGetInputSymbols(symbol.handle, ctypes.byref(handles), ctypes.byref(count))
    )
    variables = [mx.sym.Symbol(ctypes.c_void_p(handle)) for handle in handles[: count.value]]
    found = {each.name: each for each in variables}
    if unread := set(symbol.list_inputs()).difference(found):  # they are only outputs
        outputs, names = symbol.as_nd_ndarray(), symbol.list_outputs()
        found.update({name: outputs[names.index(name)] for name in unread})
    return found


def read(symbol: Any) -> Signature | None:
    text = next(filter(None, (each.attr(ATTRIBUTE) for each in _variables(symbol).values())), None)
    return signature.loads(text) if text else None


def write(symbol: Any, new: Signature) -> None:
    variables = _variables(symbol)
    holders = [each for each in variables.values() if each.attr(ATTRIBUTE)]
    inputs = [variables[each.name] for each in new.inputs if each.name in variables]
    for holder in holders or inputs[:1]:
        holder._set_attr(**{ATTRIBUTE: new.dumps()})


def record(symbol: Any, names: Sequence[str], samples: Mapping[str, Spec]) -> None:
    """Notes the inputs, in the order of a call. What the samples do not say stays as it was."""
    variables = _variables(symbol)
    before = read(symbol) or Signature([])
    if list(names) == [each.name for each in before.used]:
        names = [each.name for each in before.inputs]
    known = {each.name: each for each in before.inputs}

    def entry(name: str) -> Input:
        old, sample = known.get(name, Input(name)), samples.get(name, Spec())
        attrs = variables[name].list_attr() if name in variables else {}
        dtypes = (dtype_named(sample.dtype), old.dtype, dtype_named(attrs.get("__dtype__")))
        is_whole = sample.shape is not None and min(sample.shape, default=0) >= 0
        return Input(
            name,
            dtype=next((each for each in dtypes if each is not None), None),
            sample=sample.shape if is_whole else old.sample,
            pinned=attributes.parse(attrs.get("__traced_shape__", "None")),
            unused=name not in variables,
        )

    inputs = list(map(entry, names))
    as_before = [each._replace(shape=None) for each in before.inputs]
    if Signature(inputs).dumps() != Signature(as_before).dumps():  # NumPy takes None for float64
        write(symbol, before._replace(inputs=inputs, outputs=None))


def complete(symbol: Any, weights: Mapping[str, Any]) -> None:
    """Works out the free sizes and the outputs, once. `weights` may lack those that the samples
    decide."""
    known, outputs = read(symbol), symbol.list_outputs()
    if known is None or [each.name for each in known.outputs or ()] == outputs:
        return
    variables = _variables(symbol)
    inputs = [each for each in known.inputs if each.unused or each.name in variables]
    known = known._replace(inputs=[each for each in inputs if each.name not in weights])
    fixed = {name: (array.shape, array.dtype) for name, array in weights.items()}
    names = [each.name for each in known.used]
    if len(fixed) + len(names) < len(variables):
        others = {name: each for name, each in variables.items() if name not in names}
        fixed = {**_inferred(symbol, others, known), **fixed}

    def infer(types: Sequence[tuple[Any, Any]]) -> Sequence[tuple[Any, Any]]:
        return output_types(symbol, {**fixed, **dict(zip(names, types))})

    write(symbol, sizes.completed(known, outputs, infer))


def _inferred(symbol: Any, weights: Mapping[str, Any], known: Signature) -> dict[str, Any]:
    """Else MXNet would fit the weights to whatever inputs it is asked about."""
    group = mx.sym.Group([*weights.values(), symbol.as_nd_ndarray()])
    try:
        types = output_types(group, {each.name: (each.sample, each.dtype) for each in known.used})
    except ValueError:
        return {}
    return dict(zip(weights, types))


def output_types(symbol: Any, known: Mapping[str, tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Each output's shape and dtype, from those of the variables. None is unknown."""
    symbol, arguments = symbol.as_nd_ndarray(), set(symbol.list_arguments())
    try:
        shapes = inference.infer_shapes(symbol, {name: known[name][0] for name in known})
    except mx.MXNetError as error:
        raise ValueError(inference.last_line(error)) from None
    dtypes = []
    with contextlib.suppress(mx.MXNetError):
        given = {name: known[name][1] for name in known if name in arguments}
        dtypes = inference.infer_dtypes(symbol, given)[1]
    named = (None if each is None else dtype_named(runtime.dtype_name(each)) for each in dtypes)
    return list(itertools.zip_longest(shapes, named))
