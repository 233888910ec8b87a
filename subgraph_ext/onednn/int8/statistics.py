"""What the calibration data shows of a program's tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...ir.kinds import Map, Range, Reduce, Slice
from ...ir.steps import FusedOp, Step, make
from .probes import Prober, Shape

_REDUCTIONS: Any = ("min", "max", "mean", "mean")
_MOST_CHANNELS = 1024  # whose products with each other are kept
_ITEMS, _PIXELS, _FEWEST_ROWS = 16, 200, 4096  # that are looked at: of a batch, of an item, in all
_WIDENING = 4  # of a channel's range, that no-data values may cause


class Statistics(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    mean_size: np.ndarray


class Moments:
    """How an image's channels vary together, and how alike its neighbouring pixels are."""

    def __init__(self, channels: int) -> None:
        self.products, self.count = np.zeros((channels, channels)), 0
        self._neighbours, self._alone = np.zeros(channels), np.zeros(channels)

    def add(self, images: np.ndarray, most: int, random: np.random.Generator) -> None:
        pixels = np.moveaxis(images, 1, -1).astype(float)
        rows = pixels.reshape(-1, pixels.shape[-1])
        left, right = (
            x.reshape(-1, x.shape[-1]) for x in (pixels[..., :-1, :], pixels[..., 1:, :])
        )
        self._neighbours += np.einsum("pc,pc->c", left, right)
        self._alone += (np.einsum("pc,pc->c", left, left) + np.einsum("pc,pc->c", right, right)) / 2
        rows = rows[random.permutation(len(rows))[:most]]
        self.products += rows.T @ rows
        self.count += len(rows)

    @property
    def likeness(self) -> float:
        """The correlation of neighbours, in the mean channel."""
        live = self._alone > 0
        return float(np.mean(self._neighbours[live] / self._alone[live])) if live.any() else 0.0


class Calibrated(NamedTuple):
    statistics: dict[Step, Statistics]  # less those that are not always finite
    moments: dict[Step, Moments]
    no_data: dict[str, float]  # a value that was left out, by input


def calibrated(
    prober: Prober, axes: Mapping[Step, int], images: Mapping[Step, Shape]
) -> Calibrated:
    """Statistics along each step's given axis, and the moments of some `images` of known shape."""
    if not axes:
        return Calibrated({}, {}, {})
    assert prober.calibration is not None
    moments = {s: Moments(shape[1]) for s, shape in images.items() if shape[1] <= _MOST_CHANNELS}
    reductions = [
        make(Reduce(kind, (axis,), exclude=True), [source])
        for step, axis in axes.items()
        for kind, source in zip(
            _REDUCTIONS, [step] * 3 + [make(Map(), [step], post=[FusedOp("abs")])]
        )
    ]
    run = prober.runner([*reductions, *(_some_rows(step, images[step]) for step in moments)])

    def by_step(results: Any) -> dict[Step, Statistics]:
        values = (each.astype(float) for each in results)
        return dict(zip(axes, map(Statistics, *[values] * len(_REDUCTIONS))))

    clean: dict[Step, Statistics] = {}
    marked: dict[Step, Statistics] = {}
    no_data, total, random = {}, 0, np.random.default_rng(0)
    for given in prober.batches("calibrating"):
        batch, found = prober.without_no_data(given)
        total += (size := sum(each.size for each in batch))
        results = run(batch)
        with np.errstate(invalid="ignore", over="ignore"):
            _merge(clean, by_step(results), size / total)
            for own, rows in zip(moments.values(), results[len(reductions) :]):
                most = max(_FEWEST_ROWS, 8 * len(own.products)) / len(prober.calibration)
                own.add(rows, math.ceil(most), random)
            if found:
                no_data.update(found)
                _merge(marked, by_step(run(given)), 1)
    seen = {step: each for step, each in clean.items() if np.isfinite(each).all()}
    for step in seen.keys() & marked.keys():
        seen[step] = _widened(seen[step], marked[step])
    return Calibrated(seen, moments, no_data)


def _some_rows(image: Step, shape: Shape) -> Step:
    rows = [Range(2, math.ceil(math.prod(shape[2:]) / _PIXELS))] if len(shape) > 3 else []
    return make(Slice((Range(0, 1, 0, _ITEMS), *rows)), [image])


def _merge(seen: dict[Step, Statistics], batch: Mapping[Step, Statistics], share: float) -> None:
    for step, now in batch.items():
        low, high, *means = seen.get(step, now)
        if low.shape != now.low.shape:
            raise ValueError(f"the channels of '{step.nodes[0]}' differ between batches")
        means = [mean + (new - mean) * share for mean, new in zip(means, now[2:])]
        seen[step] = Statistics(np.minimum(low, now.low), np.maximum(high, now.high), *means)


def _widened(clean: Statistics, marked: Statistics) -> Statistics:
    """A model that masks its no-data values makes ordinary ones of them, which do count."""
    sizes = np.maximum(np.abs(clean.low), np.abs(clean.high))
    limit = _WIDENING * np.where(sizes > 0, sizes, sizes.max() or 1)
    counts = np.maximum(np.abs(marked.low), np.abs(marked.high)) <= limit
    return clean._replace(
        low=np.where(counts, np.minimum(clean.low, marked.low), clean.low),
        high=np.where(counts, np.maximum(clean.high, marked.high), clean.high),
    )
