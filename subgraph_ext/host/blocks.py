"""What we keep on a Gluon block: its graph as it was and as it is now. Pickles name both classes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import mxnet as mx

from ..graph import Spec, attributes
from ..signature.arguments import leaves
from . import runtime, signatures, subgraphs
from .calling.caller import Caller
from .compiling import fidelity
from .compiling.recompiling import reconfigured
from .compiling.symbols import optimize_symbol
from .gluon import internals
from .weights import frozen

_STATE = "_subgraph_ext_state"


class Runnable:
    """A symbol over a block's inputs and Parameters. It makes its CachedOp when first called."""

    def __init__(self, inputs: Sequence[Any], symbol: Any, params: Mapping[str, Any]) -> None:
        self.inputs, self.symbol = list(inputs), symbol
        positions = {variable.name: index for index, variable in enumerate(inputs)}
        self.order = [(name, positions.get(name)) for name in symbol.list_inputs()]
        self.params = {name: params[name] for name, position in self.order if position is None}
        self.has_regions, self._has_wrappers = subgraphs.contents(symbol)
        self.reset()

    def reset(self) -> None:
        self._callers: dict[Any, Caller] = {}
        self._held = internals.HeldArrays(())
        self._positions = [at for _, at in self.order if at is not None]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "fingerprint": self.fingerprint, "_callers": {}, "_held": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.reset()

    def op(
        self, flags: Sequence[tuple[str, Any]], states: Iterable[str] = (), move: Any = None
    ) -> Caller:
        """For the current device, to which `move` may have to bring Parameters."""
        if not self._held.are_current():
            self.reset()
        device = runtime.current_device()
        key = device.device_typeid, device.device_id
        if key not in self._callers:
            if move:
                move(device)
            weights = {name: each.data() for name, each in self.params.items()}
            self._callers[key] = Caller(self.symbol, weights, dict(flags), set(states))
            self._held = internals.HeldArrays(self.params.values())
        return self._callers[key]

    @functools.cached_property
    def fingerprint(self) -> bytes:
        return fidelity.fingerprint(self.symbol)

    def arrays(self, inputs: Sequence[Any]) -> dict[str, Any]:
        return {
            name: self.params[name].data() if at is None else inputs[at] for name, at in self.order
        }

    def run(self, args: Sequence[Any]) -> list[Any]:
        """With nothing fused."""
        return runtime.run_unfused(self.symbol, self.arrays(leaves(args)))

    def call(self, block: Any, op: Caller, arrays: Sequence[Any]) -> Any:
        return internals.regroup(block, op.call([arrays[at] for at in self._positions]))

    @functools.cached_property
    def _unwrapped(self) -> Runnable | None:
        if not self._has_wrappers:
            return None
        graph, _ = subgraphs.inlined(runtime.to_graph(self.symbol), subgraphs.is_wrapper)
        return Runnable(self.inputs, runtime.to_symbol(graph, like=self.symbol), self.params)

    def for_training(self) -> Runnable:
        """On 1.9, backward through a _CachedOp inside a CachedOp fails with std::bad_alloc."""
        return self._unwrapped or self

    @functools.cached_property
    def fixed_in_inference(self) -> str | None:
        return subgraphs.fixed_in_inference(self.symbol)

    def optimized(
        self, backend: str, samples: Sequence[Any], options: Mapping[str, Any]
    ) -> tuple[Runnable, str | None]:
        """The new graph, and why the backend changed nothing, if so."""
        inputs = {name: samples[at] for name, at in self.order if at is not None}
        arrays = {name: each for name, each in inputs.items() if isinstance(each, mx.nd.NDArray)}
        specs = {
            name: runtime.spec_of(each)
            if name in arrays
            else Spec(attributes.parse(each.attr("__shape__") or "None"))
            for name, each in inputs.items()
        }
        arrays.update((name, param.data()) for name, param in self.params.items())
        reconfigured(self.symbol, backend, options)
        options, order = {**options, "inputs": list(inputs)}, [each.name for each in self.inputs]
        result = optimize_symbol(self.symbol, backend, arrays, options, None, specs, order)
        signatures.record(result.symbol, order, specs)
        devices = [runtime.device_of(each) for p in self.params.values() for each in p._data]
        added = {
            name: internals.new_param(name, array, devices)
            for name, array in result.changed.items()
        }
        return Runnable(self.inputs, result.symbol, {**self.params, **added}), result.refusal


class State:
    """A block's graph as it was and as it is now, and the Parameters that no longer reach it."""

    arguments: Any = None  # the shapes and dtypes with which it was traced
    may_be_stale = False  # hybridize() was called since

    def __init__(self, source: Runnable, current: Runnable, backend: str) -> None:
        self.source, self.current, self.backend = source, current, backend
        kept = set(map(id, current.params.values()))
        self.frozen = [param for param in source.params.values() if id(param) not in kept]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_seals"}

    @functools.cached_property
    def added(self) -> dict[str, Any]:
        """The Parameters that the backend made."""
        source = self.source.params
        return {name: each for name, each in self.current.params.items() if name not in source}

    @functools.cached_property
    def _aux_names(self) -> list[str]:
        return self.source.symbol.list_auxiliary_states()

    @property
    def frozen_states(self) -> list[str]:
        return [name for name in self._aux_names if name not in self.current.params]

    def op(self, block: Any) -> Caller:
        return self.current.op(block._flags, self._aux_names, self._move_added)

    def _move_added(self, device: Any) -> None:
        """Gluon moves a block's Parameters to other devices, and does not know of ours."""
        for param in self.added.values() if self.frozen else ():
            if device not in map(runtime.device_of, param._data):
                internals.adopt(param, param._data[0], map(runtime.device_of, self.frozen[0]._data))

    def run_in_training_mode(self, block: Any, inputs: Sequence[Any]) -> Any:
        """The original graph. It updates copies of the frozen statistics."""
        source, ops = self.source.for_training(), internals.attachments(block)
        arrays = source.arrays(inputs)
        arrays.update((name, arrays[name].copy()) for name in self.frozen_states)
        if State not in ops:
            ops[State] = runtime.cached_op(source.symbol)
        return internals.regroup(block, ops[State](*(arrays[name] for name, _ in source.order)))

    def freeze(self) -> None:
        self._seals = [frozen.seal(param, self.backend) for param in self.frozen]

    def thaw(self) -> None:
        self._seals = []


def state_of(block: Any) -> State | None:
    return vars(block).get(_STATE)


def as_built(block: Any) -> Runnable:
    """What Gluon's own _build_cache left on a block."""
    params = internals.graph_params(block)
    inputs, symbol = block._cached_graph
    if runtime.IS_V2:  # its pass for dynamic shapes changes their order
        names = [param.var().name for param in params]
    else:  # Block.load changes their names
        data = {variable.name for variable in inputs}
        names = [name for name in symbol.list_inputs() if name not in data]
    return Runnable(inputs, symbol, dict(zip(names, params)))


class Traced(NamedTuple):
    runnable: Runnable
    nesting: tuple[Any, Any]  # of the arguments, and of the results


def install(block: Any, state: State) -> None:
    """Makes `state.current` what the block runs and exports."""
    current = state.current
    current.reset()
    op = state.op(block)
    saved_as = {id(param): key for key, param in block.collect_params().items()}
    entries = []
    for name, position in current.order:
        value = current.params[name] if position is None else position
        label = (saved_as.get(id(value), name),) if runtime.IS_V2 else ()
        entries.append((position is not None, *label, value))
    vars(block).update({
        _STATE: state, "_cached_op": op, "_cached_op_args": entries,
        "_cached_graph": (current.inputs, current.symbol),
    })  # fmt: skip
    if isinstance(block, mx.gluon.SymbolBlock) and not runtime.IS_V2:
        # A parent composes this block's present graph, and looks for its Parameters here.
        block.params._params.update(state.added)
    state.freeze()


def uninstall(block: Any) -> State | None:
    """Gives the block its original graph back."""
    state = vars(block).pop(_STATE, None)
    if state is not None:
        vars(block).update(
            _cached_graph=(state.source.inputs, state.source.symbol),
            _cached_op=None,
            _cached_op_args=[],
        )
        if isinstance(block, mx.gluon.SymbolBlock) and not runtime.IS_V2:
            for name in state.added:
                block.params._params.pop(name, None)
        state.thaw()
    return state
