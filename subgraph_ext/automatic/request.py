"""What the environment asks for at this moment."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .. import settings
from ..host.libraries import names
from . import options, report


@dataclass(frozen=True, eq=False)
class Request:
    """Equal settings give the same object."""

    backend: str
    options: Mapping[str, Any]
    is_forced: bool  # every call that the backend can take goes to it
    is_optional: bool  # it is used only where it will pay
    is_checked: bool


class _Thread(threading.local):
    is_suspended = False


_thread = _Thread()


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """For a while, MXNet runs this thread's models."""
    before, _thread.is_suspended = _thread.is_suspended, True
    try:
        yield
    finally:
        _thread.is_suspended = before


def current(draws: bool = False) -> Request | None:
    """None if no backend is named, or one of MXNet's own. A mistake raises. With `draws`, the
    backend may take samplers, and so give other random numbers than MXNet would."""
    name = names.value_of_variable()
    if not name or name in settings.HOST_BACKENDS or _thread.is_suspended:
        return None
    variables = settings.OPTIONS, settings.COMPILE, settings.CHECK
    return _request(name, draws, *(os.environ.get(each, "") for each in variables))


def still_holds(request: Request) -> bool:
    """For a model that runs under it already, only the backend's name is looked at again."""
    return names.value_of_variable() == request.backend and not _thread.is_suspended


@functools.cache
@report.overhead()
def _request(name: str, draws: bool, text: str, *flags: str) -> Request:
    options.run_plugins(os.environ.get(settings.RUN_PLUGINS, ""))
    is_forced, is_checked = settings.compiles_always(), settings.is_on(settings.CHECK)
    variable = settings.BACKEND
    try:
        names.python_backends(name)
        variable = settings.OPTIONS
        given, is_pure = options.parse(name, text)
    except (ValueError, TypeError, OSError) as error:
        raise ValueError(f"{variable}: {error}") from None
    given = {"samplers": "backend" if draws and not is_checked else "mxnet", **given}
    return Request(name, given, is_forced, is_pure and not (is_forced or is_checked), is_checked)
