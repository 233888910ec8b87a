"""What a backend's author implements, and the registry of backends."""

from __future__ import annotations

import functools
import importlib
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from .graph import Graph, Names, Node, Pattern, Ref
from .options import Option
from .settings import HOST_BACKENDS, OWN_BACKEND, autoload_enabled

UNSUPPORTED = -2
JOINS_NEIGHBOUR = -1
FROZEN = "__frozen__"  # marks the stand-in for a consumed parameter, and names it
PROPERTY_SUFFIX = "_property"

Options = Mapping[str, Any]


class Refusal(Exception):
    """Why a node or a region is left to MXNet. `review` and `compile` may also raise it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Unimportable(ImportError, ValueError):
    """A package publishes the backend, and something that it needs is not installed."""


class Calibration:
    """What a region meets on the batches of the option `calibration`, while it is compiled."""

    def __len__(self) -> int:
        """The number of batches."""
        raise NotImplementedError

    def values(self, refs: Iterable[Ref | Node]) -> Iterator[list[np.ndarray]]:
        """For each batch in order, the original model's value of each tensor: an input of the
        region, or any tensor inside it. A parameter's array is not a copy, and may be read-only."""
        raise NotImplementedError


@dataclass(eq=False)
class Region:
    """Connected nodes of one colour, in order, and the tensors that cross their boundary.

    `constants` holds the values of the parameters that `compile` may consume: those that nothing
    outside the region reads, and none under `freeze=False`. `calibration` is None without that
    option, and in the body of a loop. `samples` then takes its place, as one batch, if the model
    came with sample inputs.
    """

    nodes: list[Node]
    inputs: list[Ref]
    outputs: list[Ref]
    colour: int
    constants: Mapping[str, np.ndarray]
    attrs: dict[str, str] = field(default_factory=dict)
    calibration: Calibration | None = None
    samples: Calibration | None = None

    @functools.cached_property
    def names(self) -> Mapping[Ref, str]:
        """A name for each input and each result in use, that no other tensor of the region has."""
        names = Names(node.name for node in self.nodes)
        found = {ref: names.claim(ref.node.name) for ref in self.inputs}
        read = [ref for node in self.nodes for ref in node.inputs]
        for ref in [*map(Ref, self.nodes), *read, *self.outputs]:
            if ref not in found:
                found[ref] = names.claim(f"{ref.node.name}_output{ref.output}")
        return found

    def graph(self, consumed: Collection[str] = ()) -> Graph:
        """A copy with a variable for each input, and zeros in place of consumed parameters."""
        names = Names(node.name for node in self.nodes)
        stand_ins: dict[Ref, Ref] = {}
        for ref in self.inputs:
            source = ref.node
            if source.is_variable and source.name in consumed:
                value = self.constants[source.name]
                attrs = {"shape": value.shape, "dtype": value.dtype.name, FROZEN: source.name}
                stand_ins[ref] = Ref(Node("_zeros", names.claim(source.name), attrs=attrs))
            else:
                stand_ins[ref] = Ref(Node("null", names.claim(source.name)))
        copies: dict[Node, Node] = {}

        def inside(ref: Ref) -> Ref:
            return stand_ins.get(ref) or Ref(copies[ref.node], ref.output)

        for node in self.nodes:
            copy = copies[node] = Node(node.op, node.name)
            copy.inputs, copy.attrs = [*map(inside, node.inputs)], dict(node.attrs)
            copy.subgraphs = node.subgraphs
        return Graph(map(inside, self.outputs))


@dataclass
class Compiled:
    """The result of `compile`.

    `artifact` is bytes, or a list of buffers to be joined; it is saved with the model's params.
    The operator is given the region's inputs less the `consumed` ones. `operator` names a subgraph
    operator of a loaded library; without one, the function that `load` returns is the operator.
    The user is given each of the `warnings` once for the whole model.
    """

    artifact: Any = b""
    consumed: Collection[str] = ()
    operator: str | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()


class Selector:
    """Grows a region from a seed, node by node."""

    def select(self, node: Node) -> bool:
        """Whether a region may start at `node`."""
        raise NotImplementedError(f"{type(self).__name__} must define select")

    def select_input(self, node: Node, producer: Node) -> bool:
        return False

    def select_output(self, node: Node, reader: Node) -> bool:
        return False

    def filter(self, candidates: list[Node]) -> Sequence[Node]:
        """The nodes to keep of those that were selected."""
        return candidates

    def reset(self) -> None:
        """Called before each seed is tried."""


class Strategy:
    """One round of partitioning. It gives `supported_ops`, a `selector` or `patterns`."""

    patterns: Sequence[Pattern] = ()
    joins_whole_graph = False  # if every operator has one colour, they need not be connected
    thread_safe = False  # whether its operators may be in several calls at once

    def supported_ops(self, graph: Graph, options: Options) -> Sequence[int | Refusal] | None:
        """A colour for each of `graph.nodes`: -2 or a Refusal, -1 to join a neighbour, or more."""
        return None

    def selector(self, graph: Graph, options: Options) -> Selector | None:
        return None

    def review(self, region: Region, options: Options) -> bool | Refusal | Mapping[str, Any]:
        """True accepts, False or a Refusal rejects, and a dict accepts with those attributes."""
        return True

    def compile(self, region: Region, options: Options) -> Compiled | Refusal | None:
        """None runs the region through MXNet's own operators."""
        return None

    def load(self, artifact: bytes) -> Callable[..., Any]:
        """The operator for an artifact: NumPy arrays in, one array or several out.

        With a parameter named `options`, it is given those. With one named `weights`, it is given
        the live weights in the operator's place, and is called again whenever they change.
        """
        raise NotImplementedError(f"{type(self).__name__} must define load")


class Binding(Protocol):
    """What `Backend.bind` returns. It must live as long as the bound graph."""

    @property
    def names(self) -> Sequence[str]:
        """The variables whose arrays the region watches."""

    @property
    def operator(self) -> str | None:
        """One that runs the region from the node's attribute `binding` alone, with no subgraph."""

    def stay_cached(self) -> None:
        """What was made of the weights is to outlive the binding, as they will be bound again."""


class Executable(Protocol):
    """A region that runs on NumPy arrays, without MXNet and in any thread."""

    @property
    def inputs(self) -> Sequence[Ref]:
        """Those of the node's inputs that a call is given."""

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]: ...

    def profile(
        self, arrays: Sequence[np.ndarray], repeats: int
    ) -> tuple[list[Backend.Work], dict[str, int]]:
        """The work in order, and figures of the whole region. With no repeats, nothing runs."""


class Backend(Strategy):
    """A named way to optimize a model. It is its own strategy unless it lists others."""

    name = ""
    options: Mapping[str, Option] | None = None
    strategies: Sequence[Strategy] = ()

    def before(self, graph: Graph, options: Options) -> Graph | None:
        """A pass before partitioning. It edits `graph`, or returns another."""
        return None

    def after(self, graph: Graph, options: Options) -> Graph | None:
        """A pass after partitioning."""
        return None

    def tolerance(self, node: Node) -> float | None:
        """The error that one of its compiled regions may have, relative to the largest output.
        None allows only rounding."""
        return None

    # From here on, a `node` is one of this backend's regions, in a finished graph.

    class Work(NamedTuple):
        """What a region runs as one: a step, or a fused group of steps."""

        label: str  # such as "conv+add+relu"
        nodes: list[str]  # the model's nodes that it stands for
        group: str | None = None
        kernel: str = ""
        seconds: float = 0
        flops: float = 0
        conversions: int = 0  # between layouts
        parts: Sequence[tuple[str, float]] = ()  # kernels and their seconds

    class Layer(NamedTuple):
        """A layer with weights, in a region that was compiled for less than float32."""

        nodes: list[str]
        precision: str  # "int8", "int8 weights", "float16" or "float32"
        error: float | None = None  # its own, as a relative root mean square
        reason: str = ""  # why it is not int8

    exact_options: Options = {}  # those that trade speed for less rounding
    takes_loops = False  # a loop or a `_cond` is offered whole, and its bodies only if it is left
    takes_fused: Collection[str] = ()  # operators with a body that are offered like any other

    def validate(self, graph: Graph, options: Options) -> None:
        """Raises for options that contradict each other or the model, before any work is done."""

    def needs_frozen(self, options: Options) -> bool:
        """Whether these options rule out live weights."""
        return False

    def is_pure_speed_up(self, options: Options) -> bool:
        """True if only time tells its answers from MXNet's. MXNET_SUBGRAPH_BACKEND then uses it
        only where compiling will pay."""
        return False

    def prepare(self, graph: Graph, options: Options) -> None:
        """Respells nodes so that they can be taken. Unlike `before`, it is told no shapes."""

    def bind(self, node: Node, arrays: Mapping[str, Any]) -> Binding | None:
        """Told of the NDArrays that will stay alive, by variable. It may edit `node.attrs`."""
        return None

    def reconfigure_region(self, node: Node, options: Options) -> Collection[str]:
        """Applies options that were given after compiling to `node.attrs`, and names those that
        come too late."""
        return ()

    def region_steps(self, node: Node) -> list[Work]:
        """What runs on every call, as far as that is known without shapes."""
        return []

    def region_layers(self, node: Node) -> list[Layer]:
        """Empty for an ordinary float32 region. Where a partly compiled model magnifies their
        errors, `compile` is called again, with options["unrounded"] naming those to spare."""
        return []

    def open_region(self, node: Node, params: Mapping[str, np.ndarray]) -> Executable | None:
        """With None, a Python operator is called directly, and MXNet runs any other."""
        return None


_registered: dict[str, Backend] = {}


def strategies_of(backend: Backend) -> Sequence[Strategy]:
    return backend.strategies or [backend]


def load_parameters(strategy: Strategy) -> Collection[str]:
    """The names of those that follow the artifact."""
    return list(inspect.signature(strategy.load).parameters)[1:]


def register(backend: Backend) -> Backend:
    """Makes a backend available by its name. Registering a name again replaces its backend."""
    if not isinstance(backend, Backend):
        raise TypeError(f"register takes an instance of a Backend subclass, not {backend!r}")
    name = backend.name
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError(f"a backend needs a name of letters, digits and '_.-', not {name!r}")
    if name in HOST_BACKENDS or name.endswith(PROPERTY_SUFFIX):
        raise ValueError(f"the backend name '{name}' is reserved")
    _registered[name] = backend
    return backend


@functools.cache
def _published() -> dict[str, Any]:
    """Other packages' entry points by name. Finding them reads every package's metadata."""
    from importlib import metadata

    group = "subgraph_ext.backends"
    found: Any = metadata.entry_points() if autoload_enabled() else {}
    points = found.select(group=group) if hasattr(found, "select") else found.get(group, [])
    return {point.name: point for point in reversed(list(points))}


def find(name: str) -> Backend | None:
    """The backend of that name. One that a package publishes is imported now."""
    if name == OWN_BACKEND and name not in _registered:
        register(importlib.import_module("subgraph_ext.onednn").OneDnnBackend())
    if name not in _registered and name not in HOST_BACKENDS and name in _published():
        try:
            loaded = _published()[name].load()
        except ImportError as error:
            raise Unimportable(f"backend '{name}' cannot be imported: {error}") from error
        backend = register(loaded() if isinstance(loaded, type) else loaded)
        if backend.name != name:
            raise ValueError(f"the entry point '{name}' gives a backend named '{backend.name}'")
    return _registered.get(name)


def owner_name(node: Node) -> str | None:
    """The name of the backend that made a region; None for any other node."""
    owner = node.attrs.get("backend") or node.attrs.get("__backend__")
    return owner.partition("/")[0] if owner and node.subgraphs else None


def owner_of(node: Node) -> Backend | None:
    """The backend that made a region, if it is installed; None for any other node."""
    name = owner_name(node)
    return find(name) if name else None


def names() -> list[str]:
    return sorted({OWN_BACKEND, *_registered, *_published()})
