"""SUBGRAPH_EXT_OPTIONS. The launcher checks them too, so MXNet is imported only at need."""

from __future__ import annotations

import functools
import os
import re
import runpy
from typing import Any

from ..backend import Backend, find
from ..options import parse_pairs, resolve

_BETWEEN_OPTIONS = re.compile(r"[\s,;]+(?=\w+\s*=)")  # a value may hold commas itself


@functools.cache
def run_plugins(paths: str) -> None:
    for path in filter(None, paths.split(os.pathsep)):
        runpy.run_path(path)


def parse(name: str, text: str) -> tuple[dict[str, Any], bool]:
    """The options, and whether every backend is a pure speed-up under them. Weights stay live
    unless some option rules that out."""
    pairs = parse_pairs(list(filter(None, _BETWEEN_OPTIONS.split(text.strip(" \t\r\n,;")))))
    given: dict[str, Any] = {key: value.strip() for key, value in pairs.items()}
    if "inputs" in given:
        raise ValueError("option 'inputs' is one model's, and cannot be given to a whole script")
    if "calibration" in given:
        given["calibration"] = _calibration(given)
    freezes, is_pure = False, True
    for backend, own in _stages(name, {"freeze": False, **given}):
        if backend:
            own = resolve(backend.name, backend.options, own)
            if backend.needs_frozen(own) and "freeze" in given and not own["freeze"]:
                raise ValueError(
                    f"with these options, backend '{backend.name}' cannot have freeze=False"
                )
            freezes = freezes or own["freeze"] or backend.needs_frozen(own)
        is_pure = is_pure and backend is not None and backend.is_pure_speed_up(own)
    return {**given, "freeze": freezes}, is_pure


def _calibration(given: dict[str, Any]) -> Any:
    """Takes the options that prepare a photograph out of `given`."""
    from ..deploy.flags import take_photograph_options
    from ..deploy.photographs import Preparation
    from ..host.calibration.array_files import CalibrationFiles, read_batch

    settings = take_photograph_options(given)

    def preparation() -> Preparation:
        if not settings:
            raise ValueError(
                "to calibrate on photographs, add the options resize, crop, mean or std"
            )
        return Preparation(settings, None)

    read = functools.partial(read_batch, preparation=preparation)
    files = CalibrationFiles(given["calibration"].split(os.pathsep), read)
    next(iter(files))  # a fault is reported before the script starts
    return files


def _stages(name: str, given: dict[str, Any]) -> list[tuple[Backend | None, dict[str, Any]]]:
    if backend := find(name):
        return [(backend, given)]
    from ..host.libraries import names

    return [(names.python_backend(each), own) for each, own in names.options_of_each(name, given)]
