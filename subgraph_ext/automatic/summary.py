"""The table of what became of each model, from the records of one process or several."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..tools.report import Report, some, table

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


def summary(processes: Sequence[Mapping[str, Any]], launch_seconds: float = 0) -> Report:
    every = _merged(processes)
    models = [each for each in every if each["optimized"] or each["fallbacks"]]
    cost = launch_seconds + sum(each["overhead_seconds"] for each in processes)
    cost += sum(each["compile_seconds"] for each in every)
    saved = sum(each["saved_seconds"] for each in models)
    least_gain = sum(each["surely_saved_seconds"] for each in models) - _DRIFT * cost
    least_gain -= sum(each["overlapped_seconds"] for each in processes)
    is_right = not any(each["is_wrong"] for each in models)
    data = {"models": models, "ok": is_right, "gained_seconds": saved - cost}
    if not models:
        return Report(data, "no block with weights and no executor was called")
    is_checked = any(each["error"] is not None for each in models)
    columns = len(_HEADER) if is_checked else -2
    parts = [table(_HEADER[:columns], [_row(each)[:columns] for each in _shown(models)])]
    alike: dict[tuple[str, ...], list[str]] = {}
    for model in models:
        alike.setdefault(tuple(_remarks(model)), []).append(model["model"])
    parts += ["\n  ".join([some(names), *remarks]) for remarks, names in alike.items() if remarks]
    spent_on = "Starting, compiling and checking" if is_checked else "Starting and compiling"
    parts.append(
        f"{spent_on} took {cost:.2f} s, and calls saved about {saved:.2f} s: "
        + _verdict(saved - cost, least_gain)
    )
    is_idle = is_right and not any(each["optimized"] for each in models)
    title = "no call was optimized, or checked:" if is_idle else "what became of each model:"
    return Report(data, "\n\n".join([title, *parts]))


def _verdict(gain: float, least_gain: float) -> str:
    if gain <= 0:
        return f"the script LOST about {-gain:.2f} s."
    if least_gain < 0.01:
        return "too little, or too unsure, to tell whether the script was faster."
    return f"the script gained at least {min(gain, least_gain):.2f} s."


def _savings(record: Mapping[str, Any]) -> dict[str, float]:
    """MXNet's time less ours: the likeliest, and the least that the timings allow."""
    work, timed_rate = record["work"], min(record["mxnet_rate"] or 0, SLOWEST_RATE)
    rate = timed_rate or min(_USUAL_RATE, _USUAL_SPEED_UP * record["own_rate"])
    calls = record["optimized"] + sum(record["fallbacks"].values())
    ours = record["call_seconds"] + calls * _CALL_SECONDS
    at_worst = ours + record["unfused_work"] * _USUAL_RATE
    return {
        "saved_seconds": work * rate - ours,
        "surely_saved_seconds": work * timed_rate / _DRIFT - at_worst,
    }


def _merged(processes: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    copies: dict[str, list[Mapping[str, Any]]] = {}
    for process in processes:
        for record in process["records"]:
            more = {"is_final": process["is_final"], **_savings(record)}
            copies.setdefault(record["key"], []).append({**record, **more})
    names: Counter[str] = Counter()
    models = []
    for records in copies.values():
        name = records[0]["model"]
        names[name] += 1
        models.append(_total(name if names[name] == 1 else f"{name} #{names[name]}", records))
    return models


def _total(name: str, records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    def every(key: str) -> list[Any]:
        return [each[key] for each in records if each[key] is not None]

    summed = ("optimized", "compile_seconds", "saved_seconds", "surely_saved_seconds")
    return {
        "model": name,
        **{key: sum(every(key)) for key in summed},
        "fallbacks": sum(map(Counter, every("fallbacks")), Counter()),
        "coverage": max(every("coverage"), key=lambda each: each[1]),
        "notes": list(dict.fromkeys(note for notes in every("notes") for note in notes)),
        "error": max(every("error"), default=None),
        "speed_up": next(filter(None, every("speed_up")), None),
        "is_wrong": any(every("is_wrong")),
        "is_final": all(every("is_final")),
    }


def _shown(models: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Of very many, those that matter most, and one row for the others."""
    if len(models) <= _MOST_ROWS:
        return models
    ranked = sorted(models, key=lambda each: (not each["is_wrong"], -each["optimized"]))
    rest = ranked[_MOST_ROWS - 1 :]
    others = {**_total(f"({len(rest)} more)", rest), "coverage": (0, 0, ()), "speed_up": None}
    return [*ranked[: _MOST_ROWS - 1], others]


def _row(model: Mapping[str, Any]) -> tuple[str, ...]:
    more = "" if model["is_final"] else "+"
    regions, taken, left = model["coverage"]
    error = "-" if model["error"] is None else f"{model['error']:.0e}".replace("0e+00", "0")
    return (
        model["model"],
        f"{model['optimized'] + sum(model['fallbacks'].values())}{more}",
        f"{model['optimized']}{more}",
        str(regions or "-"),
        f"{taken} of {taken + sum(count for *_, count in left)}" if regions else "-",
        f"{model['compile_seconds']:.2f} s",
        f"{round(model['saved_seconds'], 2) + 0:5.2f} s",
        error + (" MISMATCH" if model["is_wrong"] else ""),
        f"{model['speed_up']:.2f}x" if model["speed_up"] else "-",
    )


def _remarks(model: Mapping[str, Any]) -> Iterator[str]:
    yield from model["notes"]
    for why, calls in model["fallbacks"].items():
        yield f"{calls} call{'s' * (calls != 1)} ran in MXNet: {why}"
    *_, left = model["coverage"]
    for op, why, count in left[:_MOST_CAUSES]:
        yield f"left to MXNet: {count} {op}" + (f" ({why})" if why else "")
    if rest := left[_MOST_CAUSES:]:
        yield f"left to MXNet: {sum(count for *_, count in rest)} more nodes"
