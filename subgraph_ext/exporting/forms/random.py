"""Random numbers, all from uniform ones. Gamma's and Poisson's come by rejection, with so many
candidates at once that all fail less than once in 10**7 draws."""

from __future__ import annotations

import math
import zlib

import numpy as np

from ...ir import kinds
from ..tensors import Tensor
from ..writer import Writer, form
from .special import log_gamma

_GAMMA_TRIES, _POISSON_TRIES = 6, 14
_SMALL_RATE, _MOST_AT_A_SMALL_RATE = 10, 40


def _uniform(g: Writer, like: Tensor, *more: int) -> Tensor:
    """ONNX Runtime seeds a node by the time and by its index in its own subgraph, so two loops would
    draw alike. A stream with a seed of its own shifts each, modulo 1."""
    like = like.unsqueeze(-1).expand(*more) if more else like
    # A copy, so that the nodes are no others' equals and belong to the present subgraph.
    like = g.copy(like.cast("float32"), *g.open_bodies)
    seed = float(zlib.crc32(like.name.encode()) >> 8)
    total = g.RandomUniformLike(like) + g.RandomUniformLike(like, seed=seed)
    return total - g.Floor(total)


def _normal(g: Writer, like: Tensor, *more: int) -> Tensor:
    """By Box and Muller's method."""
    radius, turn = (_uniform(g, like, *more) for _ in range(2))
    return g.Sqrt(g.Log(1 - radius) * -2) * g.Cos(turn * math.tau)


def _first(g: Writer, accepted: Tensor, candidates: Tensor) -> Tensor:
    places = g.ArgMax(accepted.cast("float32"), axis=-1)
    return g.Squeeze(g.GatherElements(candidates, places, axis=-1), [-1])


def _gamma(g: Writer, shape: Tensor) -> Tensor:
    """By Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the draw then shrunk."""
    is_small = shape < 1
    d = (g.Where(is_small, shape + 1, shape) - 1 / 3).unsqueeze(-1).cast("float64")
    x, u = (draw(g, shape, _GAMMA_TRIES).cast("float64") for draw in (_normal, _uniform))
    v = g.Pow(x / g.Sqrt(d * 9) + 1, 3)
    accepted = (v > 0) & (g.Log(u) < x * x / 2 + d * (1 - v + g.Log(v)))
    y = _first(g, accepted, (d * g.Abs(v)).cast("float32"))
    y = g.Where(is_small, y * g.Pow(_uniform(g, shape), 1 / shape), y)
    return g.Where(shape < 0, math.nan, y)


def _poisson(g: Writer, rate: Tensor) -> Tensor:
    """Small rates by inversion, and the others by Hörmann's transformed rejection."""
    counts = np.arange(_MOST_AT_A_SMALL_RATE)
    small = g.Clip(rate, 1e-30, _SMALL_RATE).unsqueeze(-1)
    chances = g.Exp(g.Log(small) * counts - small - np.cumsum(np.log(np.maximum(counts, 1))))
    passed = g.CumSum(chances, g.constant(-1, "int64")) <= _uniform(g, rate, 1)
    few = g.ReduceSum(passed.cast("float32"), [-1], keepdims=0)

    large = g.Max(rate, _SMALL_RATE).unsqueeze(-1).cast("float64")
    u, v = (_uniform(g, rate, _POISSON_TRIES).cast("float64") for _ in range(2))
    b = g.Sqrt(large) * 2.53 + 0.931
    a, room = b * 0.02483 - 0.059, 0.5 - g.Abs(u - 0.5)
    k = g.Floor((a * 2 / room + b) * (u - 0.5) + large + 0.43)
    height = g.Log(v * (1.1328 / (b - 3.4) + 1.1239) / (a / (room * room) + b))
    accepted = (k >= 0) & (height <= k * g.Log(large) - large - log_gamma(g, g.Max(k, 0) + 1))
    many = _first(g, accepted, g.Max(k, 0).cast("float32"))
    return g.Where(rate >= 0, g.Where(rate < _SMALL_RATE, few, many), math.nan)


@form(kinds.Sample)
def sample(g: Writer, kind: kinds.Sample, x: Tensor) -> Tensor:
    if kind.distribution in ("uniform", "normal"):
        return (_uniform if kind.distribution == "uniform" else _normal)(g, x)
    return (_gamma if kind.distribution == "gamma" else _poisson)(g, x)
