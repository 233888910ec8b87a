"""Warnings that point at the user's own line."""

from __future__ import annotations

import os
import sys
import sysconfig
import warnings
from types import FrameType

import mxnet as mx

_OURS_AND_HOST = tuple(
    folder + os.sep
    for folder in (os.path.dirname(os.path.dirname(__file__)), os.path.dirname(mx.__file__))
)


def warn(message: str) -> None:
    """Skips our frames and MXNet's, and those of installed packages such as GluonCV."""
    files = []
    frame: FrameType | None = sys._getframe()
    while frame:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    standard = (sysconfig.get_path("stdlib") + os.sep, "<frozen")
    outside = [level for level, file in enumerate(files, 1) if not file.startswith(_OURS_AND_HOST)]
    users = (
        level
        for level in outside
        if not files[level - 1].startswith(standard) and "-packages/" not in files[level - 1]
    )
    warnings.warn(message, RuntimeWarning, stacklevel=next(users, min(outside, default=1)))
