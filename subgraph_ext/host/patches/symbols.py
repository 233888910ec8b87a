"""Optimizing a Symbol, which also brings the caller's two dicts of arrays up to date."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import mxnet as mx
from mxnet.executor import Executor

from ...backend import HOST_BACKENDS, PROPERTY_SUFFIX
from ...graph import Spec
from ...options import resolve
from ...partition.rewrite import names_artifact
from .. import notices, runtime, signatures
from ..compiling import variables
from ..compiling.recompiling import reconfigured
from ..compiling.storage import with_dense_tables
from ..compiling.symbols import optimize_symbol
from ..libraries import names
from ..patching import arguments
from ..runtime import unprefixed

# MXNet's objects that hand out their own dicts of weights, and where they keep them.
_OWNERS = (Executor,) if runtime.IS_V2 else (Executor, mx.mod.BaseModule, mx.model.FeedForward)
_OWNED = ("_arg_params", "_aux_params", "arg_params", "aux_params", "_arg_dict", "_aux_dict")
# By owner: each dict that it gave away, with the copy that it kept.
_given_away: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def optimize_for(original: Any, symbol: Any, *args: Any, **kwargs: Any) -> Any:
    """The host only logs an unknown name, turns options into strings, loses exceptions, and does
    not wait for pending writes to the weights."""
    call = arguments(original, symbol, *args, **kwargs)
    if not names.is_ours(call["backend"]):
        mx.nd.waitall()
        return original(symbol, *args, **kwargs)
    shapes, dtypes, stypes = (call[f"{kind}_dict"] or {} for kind in ("shape", "type", "stype"))
    hints = {
        name: Spec(
            tuple(shapes[name]) if name in shapes else None,
            runtime.dtype_name(dtypes[name]) if name in dtypes else None,
            stypes.get(name),
        )
        for name in {*shapes, *dtypes, *stypes}
    }
    reconfigured(symbol, call["backend"], call["kwargs"])
    dicts = {kind: call[kind] for kind in ("args", "aux") if call[kind] is not None}
    for kind, given in dicts.items():
        if not isinstance(given, dict):
            raise TypeError(f"'{kind}' must be a dict of NDArrays, not {type(given).__name__}")
    arrays = {unprefixed(key): array for given in dicts.values() for key, array in given.items()}
    backend, options = call["backend"], call["kwargs"]
    common = resolve(backend, {}, {k: v for k, v in options.items() if k in ("freeze", "inputs")})
    freezes = common["freeze"] and not backend.endswith(PROPERTY_SUFFIX)
    source, tables = with_dense_tables(symbol, arrays if freezes else {}, common["inputs"])
    result = optimize_symbol(source, backend, {**arrays, **tables}, options, call["ctx"], hints)
    unfrozen = {name: tables[name] for name in tables if name in result.symbol.list_inputs()}
    inputs = variables.inputs_of(symbol, result.params, options.get("inputs"))
    samples = {name: runtime.spec_of(arrays[name]) for name in inputs if name in arrays}
    signatures.record(result.symbol, inputs, {**hints, **samples})
    _update_dicts(dicts, symbol, result.symbol, {**unfrozen, **result.changed})
    if result.refusal:
        notices.warn(result.refusal)
    return result.symbol


def _update_dicts(dicts: Mapping[str, Any], old: Any, new: Any, changed: Mapping[str, Any]) -> None:
    """Drops what `new` no longer reads, and enters `changed` in the dicts' own spelling."""
    states = set(new.list_auxiliary_states())
    added = {name: "aux" if name in states else "args" for name in changed}
    for name, kind in added.items():
        if kind not in dicts:
            raise ValueError(f"the backend adds '{name}', so '{kind}' must be a dict")
    stale = {*changed, *set(old.list_inputs()).difference(new.list_inputs())}
    if stale:
        _spare_owners(dicts.values())
    keys = [(given, key) for given in dicts.values() for key in given]
    prefixed = any(key != unprefixed(key) for _, key in keys)
    for given, key in keys:
        if unprefixed(key) in stale:
            given.pop(key, None)  # the two may be one dict
    for name, kind in added.items():
        dicts[kind][f"{kind[:3]}:{name}" if prefixed else name] = changed[name]


def _spare_owners(dicts: Iterable[Any]) -> None:
    """They go on with copies, and those that shared a dict, as buckets do, share its copy."""
    copies = {id(given): given.copy() for given in dicts}
    for owner in [each for each in gc.get_objects() if issubclass(type(each), _OWNERS)]:
        for name in _OWNED:
            if id(given := vars(owner).get(name)) in copies:
                setattr(owner, name, copies[id(given)])
                _given_away.setdefault(owner, {})[name] = given, copies[id(given)]


def _as_owned(given: Any) -> Any:
    """The copy that the owner of an edited dict has kept, or else the dict."""
    pairs = (pair for each in _given_away.values() for pair in each.values())
    return next((copy for edited, copy in pairs if edited is given), given)


def save(original: Any, symbol: Any, *args: Any, **kwargs: Any) -> Any:
    """The file of an optimized symbol, as `export` writes it too, says which sizes are free."""
    signatures.complete(symbol, {})
    return original(symbol, *args, **kwargs)


def get_backend_symbol(original: Any, symbol: Any, backend: str) -> Any:
    """The host would partition a library's property by the node names of an earlier model."""
    if backend in HOST_BACKENDS:
        return original(symbol, backend)
    return symbol.optimize_for(backend)


def save_checkpoint(original: Any, *args: Any, **kwargs: Any) -> None:
    """With the dicts that optimize_for has edited, the original symbol would lose its weights."""
    call = arguments(original, *args, **kwargs)
    symbol = call["symbol"]

    def has_lost_weights() -> bool:
        frozen = set(filter(names_artifact, call["arg_params"]))
        return bool(frozen) and symbol is not None and frozen.isdisjoint(symbol.list_inputs())

    if has_lost_weights():  # as when `fit` gives its dicts to one callback after another
        call.update({key: _as_owned(call[key]) for key in ("arg_params", "aux_params")})
    if has_lost_weights():
        raise ValueError(
            "optimize_for has replaced this symbol's weights in these dicts. Save the symbol that "
            "it returned, or give it copies of the dicts"
        )
    original(**call)
