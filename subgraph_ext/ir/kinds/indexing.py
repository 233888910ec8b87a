"""Steps that make indices, or select by them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .base import Computes, Kind, Moves


@dataclass(frozen=True)
class Sort(Kind):
    """The first `count` values, or a mask of them, and their indices as int64."""

    chains = ()
    keeps_rank = True

    axis: int
    count: int | None = None
    descending: bool = False
    mask: bool = False

    def results(self) -> int:
        return 2

    def result_dtype(self, dtypes: Sequence[str | None], result: int) -> str | None:
        return "int64" if result else dtypes[0]


@dataclass(frozen=True)
class Search(Kind):
    """The index of the first extreme, in the input's dtype or as int64."""

    axis: int | None = None
    least: bool = False
    keepdims: bool = False
    scalar: bool = False  # a result without axes has the shape (), not (1,)
    as_int64: bool = False
    skips_nan: bool = False

    def result_dtype(self, dtypes: Sequence[str | None], result: int) -> str | None:
        return "int64" if self.as_int64 else dtypes[0]


class Gather(Computes):
    """Rows of the second input, by the indices in the first."""


@dataclass(frozen=True)
class Take(Moves):
    axis: int
    mode: Literal["clip", "wrap", "raise"]


class Pick(Take):
    """One element of each row along the axis, which stays with size 1."""


class GatherNd(Moves):
    pass


@dataclass(frozen=True)
class ScatterNd(Moves):
    """The first input, with the third at the places that the second gives, as for `GatherNd`."""

    keeps_rank = True

    adds: bool = False  # to what is there, in float32


@dataclass(frozen=True)
class OneHot(Kind):
    depth: int
    on: float
    off: float


@dataclass(frozen=True)
class LengthMask(Kind):
    """1 where a position along the second input's `axis` comes before its length, else 0."""

    keeps_rank = True

    axis: int


class SequenceLast(Moves):
    pass


class SequenceReverse(Moves):
    pass
