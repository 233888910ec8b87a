"""Loops and branches. A body's steps stand in the plan itself, between a beginning and an end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .base import Kind


class _PassesOn(Kind, in_plans=False):
    """Has a result for each of its first inputs, of the same dtype."""

    chains = ()

    def result_dtype(self, dtypes: Sequence[str | None], result: int) -> str | None:
        return dtypes[result]


@dataclass(frozen=True)
class LoopBegin(_PassesOn):
    """Gives each sequence's item, the present states, and the other `values` as they are. A loop
    without sequences has `rounds`, and a `LoopTest`."""

    varies = True
    nesting = 1

    sequences: int
    states: int
    values: int
    label: str  # tells loops over the same values apart
    rounds: int | None = None

    def results(self) -> int:
        return self.sequences + self.states + self.values


@dataclass(frozen=True)
class LoopTest(_PassesOn):
    """Gives the present states as they are, or ends the loop if its last input is zero."""

    values: int

    def results(self) -> int:
        return self.values


@dataclass(frozen=True)
class LoopEnd(Kind):
    """Takes a sequence or a result of the test, the present states, a round's outputs and the next
    states. Gives all rounds' outputs, with zeros for rounds not run, and the last states."""

    chains = ()
    nesting = -1

    outputs: int
    states: int
    rounds: int | None = None

    def results(self) -> int:
        return self.outputs + self.states

    def result_dtype(self, dtypes: Sequence[str | None], result: int) -> str | None:
        return dtypes[1 + self.states + result]


@dataclass(frozen=True)
class BranchBegin(_PassesOn):
    """Gives a condition and the `values` as they are. The branch runs if the condition is not
    zero, or `otherwise` if it is."""

    varies = True
    nesting = 1

    values: int
    label: str  # tells branches on the same values apart
    otherwise: bool = False

    def results(self) -> int:
        return 1 + self.values


@dataclass(frozen=True)
class BranchEnd(Kind):
    """Takes its beginning's condition and the branch's outputs. One that `completes` a choice takes
    the other branch's results first, and gives those of whichever ran."""

    chains = ()
    nesting = -1

    outputs: int
    completes: bool = False

    def results(self) -> int:
        return self.outputs

    def result_dtype(self, dtypes: Sequence[str | None], result: int) -> str | None:
        own = dtypes[result - self.outputs]
        return None if self.completes and own != dtypes[result] else own
