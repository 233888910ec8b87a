"""Choices made by timing: which algorithm suits each layer."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from .. import Compiled, Region, artifact, native, sparing, tuning_file

_APART = "apart"  # the other choice for a fused group
_REPEATS = 9
_MARGIN = 0.97  # a rival must win by more than noise


class Trial:
    """A compiled region, and made-up inputs of the sample's shapes."""

    def __init__(self, region: Region, compiled: Compiled) -> None:
        random = np.random.default_rng(0)
        self.inputs = []
        for ref in region.inputs:
            if ref.shape is None:
                raise ValueError(
                    f"tune needs sample inputs, and the shape of '{ref.node.name}' is unknown"
                )
            if not (ref.node.is_variable and ref.node.name in compiled.consumed):
                self.inputs.append((random.random(ref.shape) / 8).astype(ref.dtype or "float32"))
        frozen, digest = artifact.pack(compiled.artifact)
        self.runner = native.Runner({**compiled.attrs, "artifact": digest}, frozen)


def _seconds(trial: Trial, repeats: int) -> float:
    return sum(row["seconds"] for row in trial.runner.profile(trial.inputs, repeats)["rows"])


def _decisions(trial: Trial) -> dict[str, str]:
    """The algorithm of each layer and of each group, by its key."""
    decisions = trial.runner.profile(trial.inputs, 0)["decisions"]
    return {each["key"]: each["algorithm"] for each in decisions}


def _obey(decisions: dict[str, str]) -> None:
    for key, algorithm in decisions.items():
        native.set_tuned(key, algorithm)


def _measure(trial: Trial, algorithms: Iterable[str]) -> dict[tuple[str, str], float]:
    """Seconds for each pair of key and algorithm, with each algorithm used wherever it can be."""
    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    for algorithm in algorithms:
        profile = trial.runner.profile(trial.inputs, _REPEATS, algorithm)
        by_step = {row["steps"][-1]: row["seconds"] for row in profile["rows"] if row["steps"]}
        for each in profile["decisions"]:
            seconds = sum(by_step.get(step, 0) for step in each["steps"])
            samples[each["key"], each["algorithm"]].append(seconds)
    return {pair: statistics.median(each) for pair, each in samples.items()}


def _improved(decisions: dict[str, str], seconds: dict[tuple[str, str], float]) -> dict[str, str]:
    best = dict(decisions)
    for (key, algorithm), time_taken in seconds.items():
        # The blocked layout pays only where neighbours share it, so it competes as a whole.
        if key not in best or algorithm == "blocked":
            continue
        if time_taken < _MARGIN * seconds.get((key, best[key]), np.inf):
            best[key] = algorithm
    return best


def tune(trial: Trial) -> None:
    """Layers are timed within the whole region, so that caches are as cold as they will be."""
    known = tuning_file.load()
    untuned = _decisions(trial)
    if untuned.keys() <= known.keys():
        return
    described = native.describe()

    # Groups come first: the layers of one that is taken apart are then tuned like any other.
    groups = {key: name for key, name in untuned.items() if name in described["groups"]}
    if groups:
        _obey({**_improved(groups, _measure(trial, ("", _APART))), **known})
    chosen = _decisions(trial)
    seconds = _measure(trial, sparing.progress(described["algorithms"], "tuning", "algorithm"))
    blocked = {key: name for key, name in seconds if name == "blocked"}

    def total(decisions: dict[str, str]) -> float:
        _obey(decisions)
        return _seconds(trial, 2 * _REPEATS)

    rivals = ({**chosen, **untuned}, _improved(chosen, seconds), {**chosen, **blocked})
    winner = min(rivals, key=total)
    tuning_file.store({**winner, **{key: known[key] for key in winner if key in known}})
