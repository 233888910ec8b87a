"""Spares a detector's head the work that nothing reads."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ...ir.kinds import INFER, KEEP, BoxNms, Concat, Reshape, Slice, Transpose
from ...ir.steps import Program, Step, make
from .patterns import ANY, Pattern, owned_input

_is_slice = Pattern(Slice, ranges=ANY, strict=ANY)
_is_concat = Pattern(Concat, axis=ANY)
_makes_rows = Pattern(
    Reshape, codes=lambda c: len(c) == 3 and c[:2] == (KEEP, INFER) and c[2] > 0, reverse=False
)
_keeps_rows = Pattern(Transpose, axes=lambda axes: axes[-1:] == (len(axes) - 1,))


def stop_suppressing_early(program: Program, step: Step) -> None:
    """Detectors keep only the first few survivors, so the rest need not be found."""
    nms = owned_input(program, step) if _is_slice(step) else None
    if nms is None or not nms.is_a(BoxNms) or nms.constant:
        return
    for part in step.attrs.ranges:
        if part.step > 0 and (part.begin or 0) >= 0 and (part.end or 0) > 0:
            nms.attrs = replace(nms.attrs, read_axis=part.axis, read_count=part.end)
            if part.axis in (1, -2):  # the boxes' axis in a batch; the runtime makes sure
                return


class _Part(NamedTuple):
    columns: list[Step]
    width: int | None
    dissolved: list[Step]


def _may_go(program: Program, step: Step) -> bool:
    return program.only_read_once(step) and not (step.constant or step.post)


def _part(program: Program, whole: Step) -> _Part | None:
    """As reshape(transpose(concat(columns))), or as concat(columns) of rank 3."""
    path, width, axes = [whole], None, ()
    if _makes_rows(whole):
        width = whole.attrs.codes[2]
        path.append(whole.inputs[0])
        if _keeps_rows(path[-1]):
            axes = path[-1].attrs.axes
            path.append(path[-1].inputs[0])
    joined = path[-1]
    rank = len(axes) or next((each.rank for each in joined.inputs if each and each.rank), 0)
    if not (_is_concat(joined) and all(_may_go(program, each) for each in path)):
        return None
    if joined.attrs.axis not in (-1, rank - 1) or rank < 3 or (rank > 3 and not width):
        return None
    columns = [make(Transpose(axes), [each]) if axes else each for each in joined.inputs]
    return _Part(columns, width, path)


def leave_table_in_parts(program: Program, step: Step) -> None:
    """A table has a row for each class of each anchor. Only its scores are all read."""
    if step.attrs.parts:
        return
    table = step.inputs[0]
    by_rows = _is_concat(table) and table.attrs.axis in (1, -2) and _may_go(program, table)
    found = [_part(program, each) for each in (table.inputs if by_rows else [table])]
    parts = [part for part in found if part]
    if len(parts) < len(found) or len({part.width for part in parts}) > 1:
        return
    dissolved = [*(each for part in parts for each in part.dissolved), table, step]
    step.nodes = tuple(dict.fromkeys(name for each in dissolved for name in each.nodes))
    step.inputs = [column for part in parts for column in part.columns]
    counts = tuple(len(part.columns) for part in parts)
    step.attrs = replace(step.attrs, parts=counts, width=parts[0].width)


def skip_values_of_like(program: Program, step: Step) -> None:
    """GluonCV gives `slice_like` its shape as `x * 0`."""
    like = step.inputs[1]
    fused = like.sole_op()
    if fused and not fused.operand and not like.constant and program.only_read_once(like):
        step.inputs[1], step.nodes = like.inputs[0], step.nodes + like.nodes
