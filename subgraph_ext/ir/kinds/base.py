"""What every kind declares, and the values that are no step of a plan."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Optional

# In the order of MXNet's codes.
DTYPES = ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")

Integers = tuple[int, ...]
Rank = Optional[int]
KINDS: dict[str, type[Kind]] = {}


@dataclass(frozen=True)
class Kind:
    name: ClassVar[str]
    chains: ClassVar[tuple[str, ...]] = ("post",)
    computes: ClassVar[bool] = False  # so functions can work on its result while it is in cache
    varies: ClassVar[bool] = False  # its result is no constant, even if its inputs are
    nesting: ClassVar[int] = 0  # 1 if it begins a loop or a branch, and -1 if it ends one
    keeps_rank: ClassVar[bool] = False  # of its first input
    keeps_dtype: ClassVar[bool] = False  # else it gives float32

    def __init_subclass__(cls, *, in_plans: bool = True) -> None:
        cls.name = re.sub(r"(?<=.)([A-Z])", r"_\1", cls.__name__).lower()
        if in_plans:
            KINDS[cls.name] = cls

    @functools.cached_property
    def key(self) -> str:
        """Equal for equal kinds. Unlike ==, it tells -0.0 from 0.0."""
        return repr(self)

    def results(self) -> int:
        return 1

    def result_rank(self, ranks: Sequence[Rank]) -> Rank:
        """The result's rank before any chain, where it is the same for every call."""
        return ranks[0] if self.keeps_rank and ranks else None

    def result_dtype(self, dtypes: Sequence[str | None], result: int) -> str | None:
        """None where it is that of the region's input, which may differ from call to call."""
        return dtypes[0] if self.keeps_dtype else "float32"


class Moves(Kind, in_plans=False):
    """Selects or rearranges elements of any dtype."""

    keeps_dtype = True


class Computes(Kind, in_plans=False):
    computes = True


class Unfused(Kind, in_plans=False):
    """Has no chains, and results of a fixed rank if it names one."""

    chains = ()
    rank: ClassVar[Rank] = None

    def result_rank(self, ranks: Sequence[Rank]) -> Rank:
        return self.rank or super().result_rank(ranks)


class Input(Kind, in_plans=False):
    """An input of the region."""


class Frozen(Kind, in_plans=False):
    """A weight that the region holds."""


@dataclass(frozen=True)
class Result(Kind, in_plans=False):
    """One result of a step that has several."""

    index: int
