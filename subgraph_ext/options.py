"""Declaring and checking the options of `optimize_for`."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .graph import attributes

_ACCEPTED = {bool: bool, int: numbers.Integral, float: numbers.Real}
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


@dataclass(frozen=True)
class Option:
    """An option. Its type is that of its default."""

    default: Any
    choices: Sequence[Any] = ()

    def check(self, name: str, value: Any) -> Any:
        kind = type(self.default)
        # MXNet's own options, and those of a command line, are strings.
        parsed = attributes.parse(value) if isinstance(value, str) and kind in _ACCEPTED else value
        if kind is bool and isinstance(value, str):
            parsed = _BOOLEANS.get(value.strip().lower(), value)
        fits = isinstance(parsed, _ACCEPTED.get(kind, kind))
        if self.default is not None and (not fits or isinstance(parsed, bool) != (kind is bool)):
            raise TypeError(f"option '{name}' must be of type {kind.__name__}, not {value!r}")
        parsed = kind(parsed) if kind in _ACCEPTED else parsed
        if self.choices and parsed not in self.choices:
            allowed = self.choices
            shown = (
                f"{allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else list(allowed)
            )
            raise ValueError(f"option '{name}' must be one of {shown}, not {value!r}")
        return parsed


# `dedup_subgraph` is MXNet's; our regions never take an input twice, whatever it says.
_COMMON = {
    "freeze": Option(True),
    "inputs": Option(None),
    "calibration": Option(None),
    "dedup_subgraph": Option(False),
}


def resolve(
    backend: str, declared: Mapping[str, Option] | None, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Checks `given` and fills in defaults. A backend that declares no options takes any."""
    known = {**_COMMON, **(declared or {})}
    unknown = sorted(set(given) - set(known))
    if unknown and declared is not None:
        raise ValueError(
            f"backend '{backend}' has no option '{unknown[0]}'; it has: {', '.join(sorted(known))}"
        )
    options = {name: option.default for name, option in known.items()}
    for name, value in given.items():
        options[name] = known[name].check(name, value) if name in known else value
    inputs = options["inputs"]
    if isinstance(inputs, str):
        options["inputs"] = [inputs]
    elif inputs is not None and not (
        isinstance(inputs, (list, tuple, set)) and all(isinstance(name, str) for name in inputs)
    ):
        raise TypeError(f"option 'inputs' must be a list of names, not {inputs!r}")
    return options
