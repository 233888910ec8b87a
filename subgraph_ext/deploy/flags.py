"""The flags that say how a photograph becomes an input, on a command line or as options."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import Any


def _numbers(kind: Callable[[str], Any], *lengths: int) -> Callable[[str], list[Any]]:
    def numbers(text: str) -> list[Any]:
        values = [kind(each) for each in re.split(r"[\s,]+", text.strip("()[] ,"))]
        if len(values) not in lengths or not all(abs(each) < 1e9 for each in values):
            raise argparse.ArgumentTypeError(
                f"give {lengths[0]} number or {lengths[1]}, not {text}"
            )
        return values

    return numbers


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


_SIZES, _LEVELS = _numbers(count, 1, 2), _numbers(float, 1, 3)
_PHOTOGRAPH_FLAGS = {  # and --bgr
    "resize": (_SIZES, "N|H,W", "scale the shorter side to N, or both sides"),
    "crop": (_SIZES, "N|H,W", "then keep this much of the centre"),
    "mean": (_LEVELS, "R,G,B", "subtract: 123.68,... or 0.485,..."),
    "std": (_LEVELS, "R,G,B", "then divide: 58.4,... or 0.229,..."),
}


def add_photograph_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("how a photograph becomes an input").add_argument
    for name, (kind, form, meaning) in _PHOTOGRAPH_FLAGS.items():
        add(f"--{name}", type=kind, metavar=form, help=meaning)
    add("--bgr", action="store_true", default=None, help="the channels are blue, green, red")


def photograph_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those that were given."""
    flags = {name: getattr(arguments, name, None) for name in (*_PHOTOGRAPH_FLAGS, "bgr")}
    return {name: value for name, value in flags.items() if value is not None}


def take_photograph_options(options: dict[str, Any]) -> dict[str, Any]:
    """The flags, where they are options such as crop=224 and bgr=true."""
    kinds: dict[str, Any] = {name: kind for name, (kind, _, _) in _PHOTOGRAPH_FLAGS.items()}
    kinds["bgr"] = lambda text: bool(["false", "true", "0", "1"].index(text.lower()) % 2)
    flags = {}
    for name in kinds.keys() & options.keys():
        text = options.pop(name)
        try:
            flags[name] = kinds[name](text)
        except (ValueError, argparse.ArgumentTypeError):
            raise ValueError(f"option '{name}' cannot be '{text}'") from None
    return flags
