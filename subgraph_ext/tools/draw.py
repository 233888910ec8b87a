"""A model's graph as SVG, coloured by region. Long graphs are folded into columns."""

from __future__ import annotations

import colorsys
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.sax import saxutils

from ..api.model import Model, as_model
from ..api.optimize import DEFAULT_BACKEND
from ..api.outputs import Choice
from ..backend import FROZEN, owner_name
from ..files import replace_files, require_writable, text_writer
from ..graph import Node, Ref
from ..host import runtime

_HEIGHT, _ROW, _GAP, _MARGIN, _LETTER = 30, 44, 16, 24, 6.1
_LEFT, _INPUT = "#e4e4e4", "#ffffff"


@dataclass(eq=False)
class _Box:
    op: str
    name: str
    fill: str
    note: str
    sources: list[_Box]
    level: int
    x: float = 0
    y: float = 0
    column: int = 0


def draw(
    model: Any,
    *samples: Any,
    path: str | os.PathLike[str],
    params: Any = None,
    inputs: Sequence[str] | None = None,
    outputs: Choice | None = None,
    backend: str = DEFAULT_BACKEND,
    **options: Any,
) -> None:
    """Writes the picture to `path`. Weights are left out; hovering shows a node's region or reason."""
    if Path(path).suffix.lower() != ".svg":
        raise ValueError(f"draw writes SVG, so the path must end in .svg: {path}")
    require_writable(Path(path))
    source = as_model(model, samples, params, inputs, outputs)
    replace_files({Path(path): text_writer(_render(*_boxes(*source.optimized(backend, options))))})


def _boxes(model: Model, reasons: dict[str, str]) -> tuple[list[_Box], dict[str, str]]:
    """Each after its sources, and the legend."""
    boxes: list[_Box] = []
    legend: dict[str, str] = {}
    made: dict[Ref, _Box | None] = {}

    def box_of(ref: Ref) -> _Box | None:
        return made.get(ref, made.get(Ref(ref.node)))

    def add(node: Node, fill: str, note: str) -> None:
        sources = list(dict.fromkeys(filter(None, map(box_of, node.inputs))))
        level = max((each.level + 1 for each in sources), default=0)
        boxes.append(
            _Box("input" if node.is_variable else node.op, node.name, fill, note, sources, level)
        )
        made[Ref(node)] = boxes[-1]

    for node in runtime.to_graph(model.symbol).nodes:
        if owner_name(node):
            red, green, blue = colorsys.hls_to_rgb((0.57 + 0.382 * len(legend)) % 1, 0.83, 0.75)
            fill = f"rgb({red * 255:.0f},{green * 255:.0f},{blue * 255:.0f})"
            legend[fill] = f"region {len(legend) + 1} ({owner_name(node)})"
            inner = node.subgraphs[0]
            made.update(zip(map(Ref, inner.variables), map(box_of, node.inputs)))
            for member in inner.nodes:
                if not member.is_variable and FROZEN not in member.attrs:
                    add(member, fill, legend[fill])
            made.update({Ref(node, at): box_of(ref) for at, ref in enumerate(inner.outputs)})
        elif not node.is_variable:
            add(node, _LEFT, reasons.get(node.name, "left to MXNet"))
        elif node.name not in model.params:
            add(node, _INPUT, "an input")
    return boxes, {**legend, _LEFT: "left to MXNet"}


def _place(picture: list[_Box], width: float, top: float) -> tuple[float, float]:
    """Sets each box's position, and returns the picture's size."""
    ordered = sorted(picture, key=lambda box: box.level)
    levels = ordered[-1].level + 1
    first_read = {source: box.level for box in reversed(ordered) for source in box.sources}
    # Each chain keeps to one lane, and an edge that skips levels keeps its lane free of boxes.
    free_from: dict[int, int] = defaultdict(int)
    lanes: dict[_Box, int] = {}
    for box in ordered:
        wanted = itertools.chain(sorted(lanes[each] for each in box.sources), itertools.count())
        lanes[box] = next(lane for lane in wanted if free_from[lane] <= box.level)
        free_from[lanes[box]] = first_read.get(box, box.level + 1)
    per_column = max(16, math.ceil(math.sqrt(levels * (width + 3 * _GAP) * 1.2 / _ROW)))
    left = float(_MARGIN)
    for column, group in itertools.groupby(ordered, lambda box: box.level // per_column):
        boxes = list(group)
        used = sorted({lanes[box] for box in boxes})
        for box in boxes:
            box.column, box.y = column, top + box.level % per_column * _ROW
            box.x = left + used.index(lanes[box]) * (width + _GAP)
        left += len(used) * (width + _GAP) + 4 * _GAP
    return left, top + min(per_column, levels) * _ROW + _MARGIN


def _edge(source: _Box, target: _Box, width: float, bottom: float) -> str:
    x1, y1, x2, y2 = source.x + width / 2, source.y + _HEIGHT, target.x + width / 2, target.y
    if source.column != target.column:
        gutter = target.x - _GAP / 2
        is_last = source.y + _ROW >= bottom
        start = f"M{x1},{y1} V{y1 + 7}" if is_last else f"M{source.x + width},{y1 - _HEIGHT / 2}"
        return f'<path d="{start} H{gutter} V{y2 - 10} H{x2} V{y2}" stroke-dasharray="3 3"/>'
    if y2 - y1 < _ROW:
        return f'<path d="M{x1},{y1} C{x1},{y1 + 8} {x2},{y2 - 10} {x2},{y2}"/>'
    x1, y1, x2, y2 = source.x + width, y1 - _HEIGHT / 2, target.x + width, y2 + _HEIGHT / 2
    bulge = max(x1, x2) + 1.2 * _GAP
    return f'<path d="M{x1},{y1} C{bulge},{y1} {bulge},{y2} {x2},{y2}"/>'


def _escape(text: str) -> str:
    """XML has no way to hold control characters, so they are spelt out."""
    return saxutils.escape("".join(c if c.isprintable() else repr(c)[1:-1] for c in text))


def _render(picture: list[_Box], legend: dict[str, str]) -> str:
    width = max(110, 12 + _LETTER * max(max(len(box.name), len(box.op)) for box in picture))
    top = _MARGIN + 26 * (1 + (len(legend) - 1) // 4) + 14
    right, bottom = _place(picture, width, top)
    right = max(right, _MARGIN + 220 * min(4, len(legend)))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {right:.0f} {bottom:.0f}" width="{right:.0f}" '
        f'height="{bottom:.0f}" font-family="monospace" font-size="10">',
        '<marker id="tip" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="6" markerHeight="6" '
        'orient="auto"><path d="M0,0 L6,3 L0,6z" fill="#555"/></marker>',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for index, (fill, label) in enumerate(legend.items()):
        x, y = _MARGIN + 220 * (index % 4), _MARGIN + 26 * (index // 4)
        parts.append(f'<rect x="{x}" y="{y}" width="16" height="16" fill="{fill}" stroke="#555"/>')
        parts.append(f'<text x="{x + 22}" y="{y + 12}" font-size="12">{_escape(label)}</text>')
    parts.append('<g fill="none" stroke="#555" marker-end="url(#tip)">')
    parts += [
        _edge(source, target, width, bottom - _MARGIN)
        for target in picture
        for source in target.sources
    ]
    parts.append("</g>")
    for box in picture:
        parts.append(
            f'<g transform="translate({box.x:.1f},{box.y})" text-anchor="middle"><title>{_escape(box.note)}</title>'
            f'<rect width="{width:.1f}" height="{_HEIGHT}" rx="4" fill="{box.fill}" stroke="#555"/>'
            f'<text x="{width / 2:.1f}" y="12" font-weight="bold">{_escape(box.op)}</text>'
            f'<text x="{width / 2:.1f}" y="24">{_escape(box.name)}</text></g>'
        )
    return "\n".join([*parts, "</svg>\n"])
