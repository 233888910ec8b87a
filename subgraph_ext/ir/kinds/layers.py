"""Layers and products. A layer's inputs are data, weight, bias and scale, and `folded` is what the
last two stand for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from .base import Computes, Integers, Kind, Rank


class Layer(Computes, in_plans=False):
    chains: ClassVar[tuple[str, ...]] = ("folded", "post")


@dataclass(frozen=True)
class Windowed(Layer, in_plans=False):
    channels: int
    groups: int
    kernel: Integers = ()
    stride: Integers = ()
    dilation: Integers = ()
    pad_begin: Integers = ()
    pad_end: Integers = ()

    def result_rank(self, ranks: Sequence[Rank]) -> Rank:
        return len(self.stride) + 2


class Conv(Windowed):
    chains = ("pre", "folded", "post")


@dataclass(frozen=True)
class Deconv(Windowed):
    target: Integers = ()


@dataclass(frozen=True)
class Dense(Layer):
    keeps_rank = True

    channels: int


@dataclass(frozen=True)
class Excite(Computes):
    """Each channel's mean through two small layers, the first of which `inner` follows."""

    chains = ("inner", "post")

    rank: int
    channels: int


@dataclass(frozen=True)
class Recurrent(Kind):
    """Takes data, MXNet's parameter vector and the first states; gives outputs and the last."""

    chains = ()

    cell: Literal["rnn_relu", "rnn_tanh", "lstm", "gru"]
    units: int
    layers: int
    bidirectional: bool = False
    projection: int | None = None

    def results(self) -> int:
        return 3 if self.cell == "lstm" else 2

    def result_rank(self, ranks: Sequence[Rank]) -> Rank:
        return 3


@dataclass(frozen=True)
class Matmul(Computes):
    strict: bool = False  # the stacks of matrices do not broadcast

    def result_rank(self, ranks: Sequence[Rank]) -> Rank:
        return None if None in ranks else max(rank or 0 for rank in ranks)


class LikeProduct(Matmul):
    """Zeros in the shape of the product, which cost nothing."""

    computes = False


@dataclass(frozen=True)
class Dot(Computes):
    transpose_a: bool = False
    transpose_b: bool = False


class SparseDot(Computes):
    """A matrix that is mostly zeros times a matrix or a vector. `pre` leaves a zero as it is."""

    chains = ("pre", "post")


@dataclass(frozen=True)
class Attention(Kind):
    """middle(softmax(inner(queries @ keys))) @ values"""

    chains = ("inner", "middle", "post")

    temperature: float | None = None
    strict: bool = False  # the stacks of matrices do not broadcast
