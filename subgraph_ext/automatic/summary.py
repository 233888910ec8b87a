"""The table of what became of each model, from the records of one process or several.

The launcher reads them too, so this imports nothing of MXNet's.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..tools.report import some, table

NOT_HYBRIDIZED = "it is not hybridized"
_HEADER = (
    "model", "calls", "optimized", "regions", "nodes taken", "compiling", "saved", "error", "speed-up"
)  # fmt: skip
_MOST_ROWS, _MOST_CAUSES = 20, 6
_CALL_SECONDS = 5e-5  # what deciding and counting add to any call
# MXNet's seconds for a unit of work. A timing beyond the slowest met a stall.
_USUAL_RATE, SLOWEST_RATE = 1e-6, 4e-6
_USUAL_SPEED_UP = 3
_DRIFT = 1.5  # how much a machine's speed changes between a timing and the calls that it stands for


class Coverage(NamedTuple):
    regions: int = 0
    taken: int = 0  # nodes
    left: Sequence[tuple[str, str, int]] = ()  # operator, reason, count

    @property
    def nodes(self) -> int:
        return self.taken + sum(count for *_, count in self.left)

    @property
    def is_whole(self) -> bool:
        return self.regions == 1 and not self.left


@dataclass
class Figures:
    """Of the models of one structure, in one process."""

    model: str
    key: str
    coverage: Coverage = field(default_factory=Coverage)
    optimized: int = 0  # calls
    fallbacks: dict[str, int] = field(default_factory=dict)  # MXNet's calls, by reason
    notes: list[str] = field(default_factory=list)
    compile_seconds: float = 0
    call_seconds: float = 0  # of the optimized calls
    work: float = 0  # of those, as costs.py counts it
    unfused_work: float = 0  # of the calls that MXNet ran without the fusion that it would use
    own_rate: float = 0  # the backend's seconds for a unit of work, when last waited for
    mxnet_rate: float | None = None  # and MXNet's, if it was timed
    error: float | None = None  # the largest that a check found
    is_wrong: bool = False
    speed_up: float | None = None
    is_final: bool = True  # False while its process may go on

    @property
    def calls(self) -> int:
        return self.optimized + sum(self.fallbacks.values())

    def saved_seconds(self, at_least: bool = False) -> float:
        """MXNet's time less ours: the likeliest, or the least that the timings allow."""
        ours = self.call_seconds + self.calls * _CALL_SECONDS
        rate = min(self.mxnet_rate or 0, SLOWEST_RATE)
        if at_least:
            return self.work * rate / _DRIFT - self.unfused_work * _USUAL_RATE - ours
        return self.work * (rate or min(_USUAL_RATE, _USUAL_SPEED_UP * self.own_rate)) - ours


def summary(records: Sequence[Figures], overhead_seconds: float, overlapped_seconds: float) -> str:
    """MXNet would have computed for `overlapped_seconds` while the script went on."""
    models = _by_name([each for each in records if each.calls])
    if not models:
        return "no block with weights and no executor was called"
    is_checked = any(each.error is not None for each in records)
    is_idle = not any(each.optimized or each.is_wrong for each in records)
    columns = len(_HEADER) if is_checked else -2
    rows = [_row(*each)[:columns] for each in _shown(models)]
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, copies in models.items():
        alike.setdefault(tuple(_remarks(copies)), []).append(name)

    cost = overhead_seconds + sum(each.compile_seconds for each in records)
    saved = sum(each.saved_seconds() for each in records)
    least_saved = sum(each.saved_seconds(at_least=True) for each in records) - overlapped_seconds
    if saved <= cost:
        verdict = f"the script LOST about {cost - saved:.2f} s"
    elif (least_gain := least_saved - _DRIFT * cost) >= 0.01:
        verdict = f"the script gained at least {least_gain:.2f} s"
    else:
        verdict = "too little, or too unsure, to tell whether the script was faster"
    spent_on = "Starting, compiling and checking" if is_checked else "Starting and compiling"
    parts = [
        "no call was optimized, or checked:" if is_idle else "what became of each model:",
        table(_HEADER[:columns], rows),
        *("\n  ".join([some(names), *remarks]) for remarks, names in alike.items() if remarks),
        f"{spent_on} took {cost:.2f} s, and calls saved about {saved:.2f} s: {verdict}.",
    ]
    return "\n\n".join(parts)


def _by_name(records: Sequence[Figures]) -> dict[str, list[Figures]]:
    """Each model's copies. Models of one name and different structures get numbers."""
    by_key: dict[str, list[Figures]] = {}
    for each in records:
        by_key.setdefault(each.key, []).append(each)
    counts: Counter[str] = Counter()
    models = {}
    for copies in by_key.values():
        name = copies[0].model
        counts[name] += 1
        models[name if counts[name] == 1 else f"{name} #{counts[name]}"] = copies
    return models


def _shown(models: dict[str, list[Figures]]) -> list[tuple[str, list[Figures]]]:
    """Of very many, those that matter most, and one row for the others."""
    rows = list(models.items())
    if len(rows) <= _MOST_ROWS:
        return rows
    rows.sort(key=lambda row: max((each.is_wrong, each.optimized) for each in row[1]), reverse=True)
    rest = rows[_MOST_ROWS - 1 :]
    others = [each for _, copies in rest for each in copies]
    return [*rows[: _MOST_ROWS - 1], (f"({len(rest)} more)", others)]


def _coverage(copies: Sequence[Figures]) -> Coverage:
    is_one_model = len({each.key for each in copies}) == 1
    return max(each.coverage for each in copies) if is_one_model else Coverage()


def _row(name: str, copies: Sequence[Figures]) -> tuple[str, ...]:
    more = "" if all(each.is_final for each in copies) else "+"
    coverage = _coverage(copies)
    errors = [each.error for each in copies if each.error is not None]
    error = f"{max(errors):.0e}".replace("0e+00", "0") if errors else "-"
    speed_up = next((each.speed_up for each in copies if each.speed_up), None)
    return (
        name,
        f"{sum(each.calls for each in copies)}{more}",
        f"{sum(each.optimized for each in copies)}{more}",
        str(coverage.regions or "-"),
        f"{coverage.taken} of {coverage.nodes}" if coverage.regions else "-",
        f"{sum(each.compile_seconds for each in copies):.2f} s",
        f"{round(sum(each.saved_seconds() for each in copies), 2) + 0:5.2f} s",
        error + (" MISMATCH" if any(each.is_wrong for each in copies) else ""),
        f"{speed_up:.2f}x" if speed_up and coverage.regions else "-",
    )


def _remarks(copies: Sequence[Figures]) -> Iterator[str]:
    yield from dict.fromkeys(note for each in copies for note in each.notes)
    fallbacks: Counter[str] = sum((Counter(each.fallbacks) for each in copies), Counter())
    for why, calls in fallbacks.items():
        yield f"{calls} call{'s' * (calls != 1)} ran in MXNet: {why}"
    left = _coverage(copies).left
    for op, why, count in left[:_MOST_CAUSES]:
        yield f"left to MXNet: {count} {op}" + (f" ({why})" if why else "")
    if rest := left[_MOST_CAUSES:]:
        yield f"left to MXNet: {sum(count for *_, count in rest)} more nodes"
