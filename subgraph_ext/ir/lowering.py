"""The table of operators, and what each one's function is given.

One function both decides support and lowers: it returns steps or raises a Refusal. Nodes that are
alike share its work (templates.py), so of an input it may look only at the `Ref`'s spec, and at the
step's rank, dtype and constancy, and whether that is a `Fill`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..backend import Refusal
from ..graph import Node, Spec
from .kinds import Arange, Cast, Fill, Kind, Map, Reshape, Transpose
from .left import why_left
from .quantized import is_quantized
from .steps import FusedOp, Shared, Step
from .terms import Term

# Attributes that change nothing at inference on a CPU.
_HARMLESS = {"cudnn_tune", "cudnn_off", "workspace", "num_args", "ctx", "momentum", "sparse_grad"}
_REQUIRED = object()
_LIMIT = 2**31 - 1

FLOAT32 = ("float32",)
FLOAT32_OR_INTEGER = (*FLOAT32, "int32", "int64", "int8", "uint8", "bool")
QUANTIZED = (*FLOAT32, "int8", "uint8", "int32")


class Lowering:
    """One node's inputs and attributes. An attribute that nothing reads refuses the node."""

    def __init__(self, node: Node, inputs: list[Step], known: Shared) -> None:
        self.node, self.inputs, self._known = node, inputs, known
        self.unread = {key for key in node.attrs if not key.startswith("__")} - _HARMLESS

    @property
    def x(self) -> Step:
        return self.inputs[0]

    @property
    def terms(self) -> list[Term]:
        """The inputs, for a formula."""
        return [Term(self, each) for each in self.inputs]

    def size_of(self, at: int, axis: int) -> int:
        """As the samples have it. Only for a size that a model fixes, and the steps must check it."""
        shape = self.node.inputs[at].shape
        if shape is None or not -len(shape) <= axis < len(shape):
            raise Refusal("the shape of an input is not known")
        return int(shape[axis])

    def made_dtype(self) -> str:
        """That of an array which the node makes, by its attribute or MXNet's default."""
        self.ignore("dtype")
        if self.node.dtype is None:
            raise Refusal("the dtype of its output is not known")
        return str(self.node.dtype)

    def rank_of(self, at: int) -> int:
        """That of an input, as the samples have it."""
        if (shape := self.node.inputs[at].shape) is None:
            raise Refusal("the rank of an input is not known")
        return len(shape)

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        self.unread.discard(key)
        value = self.node.attr(key)
        if value is None and default is _REQUIRED:
            raise Refusal(f"it lacks the attribute '{key}'")
        return default if value is None else value

    def ignore(self, *keys: str) -> None:
        self.unread.difference_update(keys)

    def _typed(self, key: str, default: Any, kinds: Any) -> Any:
        value = self.get(key, default)
        if value is not default and not isinstance(value, kinds):
            raise Refusal(f"its attribute {key}={self.node.attrs[key]} is not understood")
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._typed(key, default, int))

    def number(self, key: str, default: Any = _REQUIRED) -> Any:
        value = self._typed(key, default, (int, float))
        return None if value is None else float(value)

    def integer(self, key: str, default: Any = _REQUIRED) -> Any:
        value = self._typed(key, default, int)
        return None if value is None else max(-_LIMIT, min(_LIMIT, int(value)))

    def integers(self, key: str, default: Any = _REQUIRED, *, with_none: bool = False) -> Any:
        """A tuple. A bare number is a tuple of one, and () gives the default."""
        value = self._typed(key, default, (int, tuple))
        if value is default or (value == () and default is not _REQUIRED):
            return default
        items = value if isinstance(value, tuple) else (value,)
        if any(isinstance(item, float) or (item is None and not with_none) for item in items):
            raise Refusal(f"its attribute {key}={self.node.attrs[key]} is not understood")
        return tuple(
            None if item is None else max(-_LIMIT, min(_LIMIT, int(item))) for item in items
        )

    def choice(self, key: str, choices: Sequence[Any], default: Any = _REQUIRED) -> Any:
        value = self.get(key, default)
        if value not in choices:
            raise Refusal(f"{key}={value} is not supported")
        return value

    def step(self, kind: Kind, *inputs: Step | None, post: Sequence[FusedOp] = ()) -> Step:
        """A step, or the one that already computes the same."""
        step = self._known.make(kind, inputs, post)
        if step.nodes[-1:] != (self.node.name,):
            step.nodes += (self.node.name,)
        return step

    def term(self, kind: Kind, *inputs: Term) -> Term:
        return Term(self, self.step(kind, *(each.step for each in inputs)))

    def arange(self, count: int) -> Term:
        return self.term(Arange(0.0, 1.0, 1, shape=(count,)))

    def results(self, kind: Kind, *inputs: Step | None) -> list[Step]:
        """The results of a step that has several."""
        return self._known.results(self.step(kind, *inputs))

    def new_label(self) -> int:
        """A number that no earlier step has."""
        return len(self._known.steps)

    def lower_inner(self, node: Node, inputs: list[Step]) -> list[Step]:
        """The steps for a node of this one's body."""
        if is_quantized(node):
            raise Refusal(f"its body holds the quantized '{node.name}'")
        return lower_node(node, inputs, self._known)

    def apply(self, x: Step, *chain: FusedOp) -> Step:
        """A step for each function, so that patterns see them one by one; fusion joins them again."""
        for fused in chain:
            if x.is_a(Fill) and fused.fn == "mul" and fused.operand is None:
                x = self.step(replace(x.attrs, value=x.attrs.value * fused.a), *x.inputs)
            else:
                x = self.step(Map(), x, post=[fused])
        return x

    def cast(self, x: Step, dtype: Any = "float32") -> Step:
        return x if x.dtype == dtype else self.step(Cast(dtype), x)

    def reshape(self, x: Step, *codes: int, reverse: bool = False) -> Step:
        return self.step(Reshape(codes, reverse), x)

    def transpose(self, x: Step, *axes: int) -> Step:
        return self.step(Transpose(axes), x)


@dataclass(frozen=True)
class Operator:
    names: tuple[str, ...]
    lower: Callable[[Lowering], Any]
    heavy: bool  # worth a region of its own
    dtypes: tuple[str, ...]  # of its inputs and outputs
    integer_inputs: tuple[int, ...]  # positions that may hold indices or masks
    moves: bool  # it only rearranges elements


OPERATORS: dict[str, Operator] = {}


def operator(
    *names: str,
    heavy: bool = False,
    dtypes: tuple[str, ...] = FLOAT32,
    integer_inputs: tuple[int, ...] = (),
    moves: bool = False,
) -> Callable[[Any], Any]:
    """Registers a function. Its docstring is the entry under "Limits" in docs/operators.md."""

    def register(lower: Callable[[Lowering], Any]) -> Callable[[Lowering], Any]:
        entry = Operator(names, lower, heavy, dtypes, integer_inputs, moves)
        OPERATORS.update(dict.fromkeys(names, entry))
        return lower

    return register


def _check_tensors(node: Node, entry: Operator) -> None:
    def check(spec: Spec, allowed: tuple[str, ...], source: Node | None) -> None:
        if spec.dtype is not None and spec.dtype not in allowed:
            fault = f"is {spec.dtype}, not float32"
        elif spec.stype not in ("default", "csr"):  # sparse.py judges the second
            fault = f"is {spec.stype or 'possibly sparse'}, not dense"
        elif spec.shape is not None and len(spec.shape) > 8:
            fault = "has more than 8 dimensions"
        else:
            return
        raise Refusal(f"its input '{source.name}' {fault}" if source else f"its output {fault}")

    for at, ref in enumerate(node.inputs):
        check(
            ref.spec, FLOAT32_OR_INTEGER if at in entry.integer_inputs else entry.dtypes, ref.node
        )
    for spec in node.specs.values():
        check(spec, entry.dtypes, None)


def lower_node(node: Node, inputs: list[Step], known: Shared) -> list[Step]:
    """A step for each of the node's outputs."""
    if node.op not in OPERATORS:
        why = why_left(node.op)
        raise Refusal(f"the operator {node.op} is not supported" + (f": {why}" if why else ""))
    entry = OPERATORS[node.op]
    _check_tensors(node, entry)
    lowering = Lowering(node, inputs, known)
    result = entry.lower(lowering)
    if lowering.unread:
        raise Refusal(f"its attribute '{min(lowering.unread)}' is not supported")
    results = [result] if isinstance(result, (Step, Term)) else result
    outputs = [each.step if isinstance(each, Term) else each for each in results]
    if max(node.specs, default=0) >= len(outputs):
        raise Refusal("one of its extra outputs is used")
    return with_constant_shapes(node, outputs)


def with_constant_shapes(node: Node, outputs: list[Step]) -> list[Step]:
    for index, step in enumerate(outputs):
        if step.constant and step.shape is None and index in node.specs:
            step.shape = node.specs[index].shape
            step.rank = None if step.shape is None else len(step.shape)
    return outputs
