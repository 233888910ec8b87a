"""How a pass recognises a step that it will dissolve, move or reason about."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from ...ir.kinds import Conv, Deconv, Dense, Kind, Reduce
from ...ir.steps import Program, Step

ANY: Any = object()


class Pattern:
    """A condition on each attribute of a kind: a value, a predicate, or ANY.

    Every attribute must be named. A new one therefore stops the import at each pattern that has
    yet to consider it, where it would otherwise be dropped by a fusion or turn one off.
    """

    def __init__(self, kind: type[Kind], /, **conditions: Any) -> None:
        if differing := {each.name for each in fields(kind)} ^ set(conditions):
            raise TypeError(
                f"a pattern must name exactly the attributes of {kind.name}; "
                f"this one differs in {', '.join(sorted(differing))}"
            )
        self._kind = kind
        self._conditions = {key: each for key, each in conditions.items() if each is not ANY}

    def __call__(self, step: Step) -> bool:
        return type(step.attrs) is self._kind and all(
            each(getattr(step.attrs, key)) if callable(each) else getattr(step.attrs, key) == each
            for key, each in self._conditions.items()
        )


def owned_input(program: Program, step: Step, matches: Callable[[Step], Any] = bool) -> Step | None:
    """A step's first input, if that matches and has no other reader."""
    source = step.inputs[0] if step.inputs else None
    return source if source and program.only_read_once(source) and matches(source) else None


def ones(values: tuple[int, ...]) -> bool:
    return set(values) == {1}


def zeros(values: tuple[int, ...]) -> bool:
    return not any(values)


_WINDOW = dict.fromkeys(
    ("channels", "groups", "kernel", "stride", "dilation", "pad_begin", "pad_end"), ANY
)
# These layers are linear in their input and in their weight, and pad with zeros.
is_conv = Pattern(Conv, **_WINDOW)
is_deconv = Pattern(Deconv, **_WINDOW, target=ANY)
is_dense = Pattern(Dense, channels=ANY)
is_one_by_one = Pattern(Conv, **{**_WINDOW, "kernel": ones, "pad_begin": zeros, "pad_end": zeros})
is_global_mean = Pattern(Reduce, kind="mean", axes=(0, 1), exclude=True, keepdims=True, scalar=ANY)


def is_layer(step: Step) -> bool:
    return is_conv(step) or is_deconv(step) or is_dense(step)
