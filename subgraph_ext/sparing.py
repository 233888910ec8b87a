"""Finds the layers that must stay float32 for a model's answers to hold (docs/int8.md).

A backend searches within a region, and the host over a model that is only partly compiled.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from tqdm import tqdm

Arrays = Sequence[np.ndarray]
Run = Callable[[Any], Arrays]  # on a batch

# Root mean squares, as shares of the tolerance, above which a layer and a model are ruined.
RUINED_LAYER, _RUINED_OUTPUTS = 0.4, 0.8
_TRIAL_BATCHES, _RANKING_BATCHES = 8, 2
_MOST_TRIALS = 64  # more layers are tried in runs of neighbours
SILENT_SECONDS = 1  # a quick job leaves no progress bar in a log


def trial_batches(batches: Iterable[Any], count: int) -> Iterator[Any]:
    """A few from all over the data."""
    return islice(batches, 0, None, math.ceil(count / _TRIAL_BATCHES))


def progress(items: Iterable[Any], purpose: str, unit: str, total: int | None = None) -> Any:
    return tqdm(items, purpose, total, leave=False, unit=unit, delay=SILENT_SECONDS)


def first_true(holds: Callable[[int], bool], low: int, high: int) -> int:
    """Bisects. It ends on a number that was seen to hold, or on `high`."""
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return high


def last_continuous(
    tensors: Iterable[Any],
    outputs: Iterable[Any],
    rounded: Collection[Any],
    reads: Callable[[Any], list[Any]],
    jumps: Callable[[Any], bool],
) -> list[Any]:
    """The outputs that rounding reaches. Where one could jump, as sorted boxes do, the tensors
    before the jump stand for it. `tensors` are in order."""
    reached, jumped, found = set(rounded), set(), []
    for tensor in tensors:
        if tensor in reached or not reached.isdisjoint(reads(tensor)):
            reached.add(tensor)
            if jumps(tensor) or any(each in jumped for each in reads(tensor)):
                jumped.add(tensor)
                found += reads(tensor)
    return list(filter((reached - jumped).__contains__, dict.fromkeys([*found, *outputs])))


def _differences(ours: Arrays, exact: Arrays) -> np.ndarray:
    """A row for each tensor, where the exact one is finite: the largest difference over the
    largest value, and the same of their root mean squares."""
    found: list[Any] = [(0.0, 0.0)]
    for value, wanted in zip(ours, exact):
        finite = np.isfinite(wanted)
        if finite.any() and value.shape == wanted.shape:
            value, wanted = value[finite].astype(float), wanted[finite].astype(float)
            difference = np.where(np.isnan(value), math.inf, np.abs(value - wanted))
            largest = difference.max() / (np.abs(wanted).max() or 1)
            found.append((largest, np.linalg.norm(difference) / (np.linalg.norm(wanted) or 1)))
    return np.array(found)


@dataclass
class Search:
    """Both searches give the reason for each layer that they spare."""

    layers: Sequence[Any]  # that are rounded
    runner: Callable[[Sequence[Any]], Run]  # for the model with these layers spared
    trials: Sequence[tuple[Any, Arrays]]  # some batches, each with its exact answer

    def without_ruin(self, tolerance: float) -> dict[Any, str]:
        """Spares those whose small errors the model magnifies, in the median batch."""

        def errors(spared: Sequence[Any]) -> np.ndarray:
            worst = [each.max(0) for each in self._compared(spared, self.trials)]
            return np.sort(worst, 0)[len(worst) // 2]

        def is_met(spared: Sequence[Any]) -> bool:
            return all(errors(spared) <= (tolerance, RUINED_LAYER * tolerance))

        largest, overall = errors(()) if self.trials else (0, 0)
        if largest <= tolerance and overall <= _RUINED_OUTPUTS * tolerance:
            return {}
        why = f"the model's outputs would err by {max(largest, overall):.1%}"
        return dict.fromkeys(self._fewest(is_met), why)

    def within(
        self, limit: float, batches: Callable[[], Iterable[Any]], exact: Run
    ) -> dict[Any, str]:
        """Spares the most sensitive, until no batch errs by more than `limit`."""

        def is_met(spared: Sequence[Any]) -> bool:
            pairs = ((batch, exact(batch)) for batch in batches())
            return all(each[:, 0].max() <= limit for each in self._compared(spared, pairs))

        spared = () if is_met(()) else self._fewest(is_met)
        return dict.fromkeys(spared, "it is too sensitive for max_error")

    def _compared(self, spared: Sequence[Any], pairs: Iterable[Any]) -> Iterator[np.ndarray]:
        run = self.runner(spared)
        return (_differences(run(batch), exact) for batch, exact in pairs)

    def _fewest(self, is_met: Callable[[Sequence[Any]], bool]) -> Sequence[Any]:
        """Ranks the layers by the harm that each does alone, and spares the worst."""

        def harm(group: Sequence[Any]) -> float:
            others = [each for each in self.layers if each not in group]
            found = self._compared(others, self.trials[:_RANKING_BATCHES])
            return math.hypot(*(overall for each in found for _, overall in each))

        size = math.ceil(len(self.layers) / _MOST_TRIALS)
        groups = [tuple(self.layers[at : at + size]) for at in range(0, len(self.layers), size)]
        harms = {group: harm(group) for group in progress(groups, "ranking", "layer")}
        ranked = [each for group in sorted(groups, key=lambda g: -harms[g]) for each in group]
        return ranked[: first_true(lambda count: is_met(ranked[:count]), 1, len(ranked))]
