"""What a region is lowered to: steps that know no batch or image size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .kinds import Kind, Map, Result

MAX_FUSED_OPS = 12  # kernels::kMaxFusedOps
ALL_CHAINS = ("pre", "inner", "middle", "post", "folded")
INFINITY = float("inf")


class FusedOp(NamedTuple):
    """An element-wise function. A binary one takes `operand`, or else the number `a`.

    The operand's axes start at `axis`; without one they broadcast as in NumPy. A `strict`
    one refuses sizes that differ along its axes, as MXNet's `elemwise_add` and BatchNorm do.
    """

    fn: str
    a: float = 0.0
    b: float = 0.0
    operand: Step | None = None
    axis: int | None = None
    strict: bool = False

    def reading(self, operand: Step | None) -> FusedOp:
        """With another operand. `_replace` takes four times as long."""
        return tuple.__new__(FusedOp, (*self[:3], operand, *self[4:]))

    def by_channel(self) -> bool:
        """Whether its second value is a number, or a constant for each index of axis 1."""
        return self.operand is None or (self.axis == 1 and self.operand.constant)


RELU = FusedOp("clip", 0.0, INFINITY)


@dataclass(eq=False)
class Step:
    """A step, and so its result. One that has several is read through `results`."""

    attrs: Any  # a Kind
    inputs: list[Any] = field(default_factory=list)  # Steps, and None for an absent one
    nodes: tuple[str, ...] = ()  # the model's nodes that it stands for
    pre: tuple[FusedOp, ...] = ()
    inner: tuple[FusedOp, ...] = ()
    middle: tuple[FusedOp, ...] = ()
    post: tuple[FusedOp, ...] = ()
    folded: tuple[FusedOp, ...] = ()
    constant: bool = False
    shape: tuple[int, ...] | None = None  # known for constants only
    rank: int | None = None  # where it is the same for every input that the model accepts
    dtype: str | None = "float32"  # likewise
    data: np.ndarray | None = None

    def is_a(self, *kinds: type[Kind]) -> bool:
        return isinstance(self.attrs, kinds)

    def reads(self) -> list[Step]:
        found = [*filter(None, self.inputs)]
        for fused in self.pre + self.inner + self.middle + self.post + self.folded:
            if fused.operand:
                found.append(fused.operand)
        return found

    def become(self, other: Step, **changes: Any) -> None:
        """Takes another step's place in the eyes of all readers."""
        vars(self).update(vars(other), **changes)
        self.inputs = list(self.inputs)

    def infer(self) -> None:
        """Works out what follows from the steps that it reads."""
        kind, inputs = self.attrs, self.inputs
        self.constant = not kind.varies and all(each.constant for each in self.reads())
        self.dtype = kind.result_dtype([each and each.dtype for each in inputs], 0)
        rank = kind.result_rank([each and each.rank for each in inputs])
        for fused in self.post:
            if fused.operand and fused.axis is None and rank is not None:
                rank = None if fused.operand.rank is None else max(rank, fused.operand.rank)
        self.rank = rank

    def sole_op(self) -> FusedOp | None:
        """The function of a step that is one function and nothing else."""
        return self.post[0] if len(self.post) == 1 and isinstance(self.attrs, Map) else None


def make(
    kind: Kind, inputs: Sequence[Any], nodes: Iterable[str] = (), post: Iterable[FusedOp] = ()
) -> Step:
    step = Step(kind, list(inputs), tuple(nodes), post=tuple(post))
    step.infer()
    return step


class Shared:
    """Makes steps, each computation once."""

    def __init__(self) -> None:
        self.steps: dict[tuple[str, tuple[Any, ...], tuple[FusedOp, ...]], Step] = {}

    def make(self, kind: Kind, inputs: Sequence[Any], post: Sequence[FusedOp] = ()) -> Step:
        key = (kind.key, tuple(inputs), tuple(post))
        if key not in self.steps:
            self.steps[key] = make(kind, inputs, (), post)
        return self.steps[key]

    def results(self, step: Step) -> list[Step]:
        dtypes = [each and each.dtype for each in step.inputs]
        results = [self.make(Result(index), [step]) for index in range(step.attrs.results())]
        for index, result in enumerate(results):
            result.rank, result.dtype = step.rank, step.attrs.result_dtype(dtypes, index)
        return results


class Program:
    """The steps that some outputs need, in order, and how often each is read."""

    def __init__(self, outputs: list[Step]) -> None:
        self.outputs = outputs
        self.constants = Shared()  # for those that passes make
        self.refresh()

    def refresh(self) -> None:
        self.steps, reads = _depth_first(self.outputs)
        self.readers = Counter(reads)

    def only_read_once(self, step: Step) -> bool:
        return self.readers[step] == 1

    def rewrite(self, rule: Callable[[Program, Step], None], *kinds: type[Kind]) -> None:
        """Applies a rule to each step that runs on every call, and is of one of the `kinds`, if any.

        A rule may hand a step's reads over to another, but must not add a reader to a step. If it
        changes what any step reads, its own step must `become` another or get other inputs.
        """
        changed, wanted = False, kinds or Kind
        for step in self.steps:
            if isinstance(step.attrs, wanted) and not step.constant and (inputs := step.inputs):
                before = inputs[:]
                rule(self, step)
                if step.inputs is not inputs or inputs != before:
                    changed = True
        if changed:
            self.refresh()


def _depth_first(outputs: list[Step]) -> tuple[list[Step], list[Step]]:
    """Steps after those that they read, and each step once for every read of it."""
    order: list[Step] = []
    reads, seen = list(outputs), set()
    path: list[Step] = []
    waiting = [iter(outputs)]
    while waiting:
        for step in waiting[-1]:
            if step not in seen:
                seen.add(step)
                if step.inputs or step.post:
                    reads += (own := step.reads())
                    path.append(step)
                    waiting.append(iter(own))
                    break
                order.append(step)
        else:
            waiting.pop()
            if path:
                order.append(path.pop())
    return order, reads
