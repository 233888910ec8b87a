"""Other shapes, parts and repetitions of the same elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .base import Integers, Moves, Rank

# The codes of a reshape; the first five are MXNet's.
KEEP, INFER, REST, MERGE, SPLIT, DROP, ZERO = 0, -1, -2, -3, -4, -5, -6


@dataclass(frozen=True)
class Reshape(Moves):
    codes: Integers = ()
    reverse: bool = False

    def result_rank(self, ranks: Sequence[Rank]) -> Rank:
        codes = self.codes
        return None if REST in codes else len(codes) - codes.count(SPLIT) - codes.count(DROP)


@dataclass(frozen=True)
class ReshapeLike(Moves):
    """A range of the input's axes takes the sizes of a range of the second input's."""

    begin: int | None = None
    end: int | None = None
    like_begin: int | None = None
    like_end: int | None = None


@dataclass(frozen=True)
class ExpandDims(Moves):
    axis: int


@dataclass(frozen=True)
class Squeeze(Moves):
    """Without `axes`, every axis of size 1."""

    axes: Integers = ()
    scalar: bool = False


@dataclass(frozen=True)
class Transpose(Moves):
    axes: Integers = ()

    def result_rank(self, ranks: Sequence[Rank]) -> Rank:
        return len(self.axes) or ranks[0]


@dataclass(frozen=True)
class SwapAxes(Moves):
    keeps_rank = True

    first: int
    second: int


@dataclass(frozen=True)
class Shuffle(Moves):
    """A reshape to `rank` axes, a swap of axes 1 and 2, and another reshape."""

    split: Reshape
    merge: Reshape
    rank: int | None = None


@dataclass(frozen=True)
class Range:
    axis: int
    step: int
    begin: int | None = None
    end: int | None = None


@dataclass(frozen=True)
class Slice(Moves):
    keeps_rank = True

    ranges: tuple[Range, ...] = ()
    strict: bool = False  # a bound beyond its axis is an error, and is not clipped


@dataclass(frozen=True)
class Split(Moves):
    """Every part, or the one at `index`. Where they may be `uneven`, the first are longer."""

    chains = ()
    keeps_rank = True

    axis: int
    parts: int
    index: int | None = None
    uneven: bool = False

    def results(self) -> int:
        return self.parts if self.index is None else 1


class Diagonal(Moves):
    """Of the last two axes."""


@dataclass(frozen=True)
class SliceLike(Moves):
    axes: Integers = ()


@dataclass(frozen=True)
class Crop(Moves):
    size: Integers = ()
    offset: Integers = ()
    centre: bool = False


@dataclass(frozen=True)
class Subsample(Moves):
    stride: Integers = ()


@dataclass(frozen=True)
class Broadcast(Moves):
    axes: Integers = ()
    sizes: Integers = ()
    like: bool = False
    like_axes: Integers = ()  # of the second input, whose sizes stand for `sizes`


@dataclass(frozen=True)
class Repeat(Moves):
    """Without a `count`, to the size of the second input."""

    axes: Integers = ()
    count: int | None = None


@dataclass(frozen=True)
class Tile(Moves):
    counts: Integers = ()


@dataclass(frozen=True)
class Concat(Moves):
    axis: int
