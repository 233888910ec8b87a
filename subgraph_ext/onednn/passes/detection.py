"""Spares a detector's head the work that nothing reads."""

from __future__ import annotations

from dataclasses import replace

from ..kinds import Slice
from ..ops.boxes import BoxNms
from ..steps import Program, Step


def stop_suppressing_early(program: Program, step: Step) -> None:
    """Detectors keep only the first few survivors, so the rest need not be found."""
    nms = step.inputs[0] if step.is_a(Slice) else None
    if nms is None or not nms.is_a(BoxNms) or nms.constant or not program.only_read_once(nms):
        return
    for part in step.attrs.ranges:
        if part.step > 0 and (part.begin or 0) >= 0 and (part.end or 0) > 0:
            nms.attrs = replace(nms.attrs, read_axis=part.axis, read_count=part.end)
            if part.axis in (1, -2):  # the boxes' axis in a batch; the runtime makes sure
                return
