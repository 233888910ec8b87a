"""A model's graph as SVG, coloured by region. Long graphs are folded into columns."""

from __future__ import annotations

import colorsys
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.sax import saxutils

import networkx as nx

from ..api import regions
from ..api.model import Model, as_model
from ..api.optimize import DEFAULT_BACKEND
from ..api.outputs import Choice
from ..backend import FROZEN
from ..files import replace_files, require_writable, text_writer
from ..graph import Graph, Node, Ref
from ..host import runtime

_HEIGHT, _ROW, _GAP, _MARGIN, _LETTER = 30, 44, 16, 24, 6.1
_LEFT, _INPUT = "#e4e4e4", "#ffffff"


@dataclass(eq=False)
class _Box:
    op: str
    name: str
    fill: str
    note: str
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
    optimized, reasons = as_model(model, samples, params, inputs, outputs).optimized(
        backend, options
    )
    picture, legend = _boxes(optimized, runtime.to_graph(optimized.symbol), reasons)
    replace_files({Path(path): text_writer(_render(picture, legend))})


def _boxes(model: Model, graph: Graph, reasons: dict[str, str]) -> tuple[Any, dict[str, str]]:
    picture = nx.DiGraph()
    legend: dict[str, str] = {}
    sources: dict[Ref, _Box | None] = {}

    def add(node: Node, fill: str, note: str) -> _Box:
        box = _Box("input" if node.is_variable else node.op, node.name, fill, note)
        picture.add_node(box)
        for ref in node.inputs:
            if source := sources.get(ref, sources.get(Ref(ref.node))):
                picture.add_edge(source, box)
        sources[Ref(node)] = box
        return box

    for node in graph.nodes:
        if regions.backend_of(node):
            red, green, blue = colorsys.hls_to_rgb((0.57 + 0.382 * len(legend)) % 1, 0.83, 0.75)
            fill = f"rgb({red * 255:.0f},{green * 255:.0f},{blue * 255:.0f})"
            legend[fill] = f"region {len(legend) + 1} ({regions.backend_of(node)})"
            inner = node.subgraphs[0]
            for variable, ref in zip(inner.variables, node.inputs):
                sources[Ref(variable)] = sources.get(ref, sources.get(Ref(ref.node)))
            for member in inner.nodes:
                if not member.is_variable and FROZEN not in member.attrs:
                    add(member, fill, legend[fill])
            for index, ref in enumerate(inner.outputs):
                sources[Ref(node, index)] = sources[Ref(ref.node)]
        elif not node.is_variable:
            add(node, _LEFT, reasons.get(node.name, "left to MXNet"))
        elif node.name not in model.params:
            add(node, _INPUT, "an input")
    return picture, {**legend, _LEFT: "left to MXNet"}


def _place(picture: Any, width: float, top: float) -> tuple[float, float]:
    """Sets each box's position, and returns the picture's size."""
    levels = [list(level) for level in nx.topological_generations(picture)]
    level_of = {box: index for index, level in enumerate(levels) for box in level}
    # Each chain keeps to one lane, and an edge that skips levels keeps its lane free of boxes.
    busy_until: dict[int, int] = defaultdict(lambda: -1)
    lanes: dict[_Box, int] = {}
    for index, level in enumerate(levels):
        for box in level:
            inherited = sorted(lanes[each] for each in picture.predecessors(box))
            lane = next(
                each for each in [*inherited, *range(len(picture))] if busy_until[each] < index
            )
            lanes[box] = lane
            readers = [level_of[each] for each in picture.successors(box)]
            busy_until[lane] = max(index, min(readers, default=0) - 1)
    per_column = max(16, math.ceil(math.sqrt(len(levels) * (width + 3 * _GAP) * 1.2 / _ROW)))
    left = float(_MARGIN)
    for column, first in enumerate(range(0, len(levels), per_column)):
        boxes = [box for level in levels[first : first + per_column] for box in level]
        used = sorted({lanes[box] for box in boxes})
        for box in boxes:
            box.column, box.y = column, top + (level_of[box] - first) * _ROW
            box.x = left + used.index(lanes[box]) * (width + _GAP)
        left += len(used) * (width + _GAP) + 4 * _GAP
    return left, top + min(per_column, len(levels)) * _ROW + _MARGIN


def _edge(source: _Box, target: _Box, width: float, bottom: float) -> str:
    x1, y1, x2, y2 = source.x + width / 2, source.y + _HEIGHT, target.x + width / 2, target.y
    if source.column != target.column:
        gutter = target.x - _GAP / 2
        start = (
            f"M{x1},{y1} V{y1 + 7}"
            if source.y + _ROW >= bottom
            else f"M{source.x + width},{y1 - _HEIGHT / 2}"
        )
        return f'<path d="{start} H{gutter} V{y2 - 10} H{x2} V{y2}" stroke-dasharray="3 3"/>'
    if y2 - y1 < _ROW:
        return f'<path d="M{x1},{y1} C{x1},{y1 + 8} {x2},{y2 - 10} {x2},{y2}"/>'
    x1, y1, x2, y2 = source.x + width, y1 - _HEIGHT / 2, target.x + width, y2 + _HEIGHT / 2
    bulge = max(x1, x2) + 1.2 * _GAP
    return f'<path d="M{x1},{y1} C{bulge},{y1} {bulge},{y2} {x2},{y2}"/>'


def _escape(text: str) -> str:
    """XML has no way to hold control characters, so they are spelt out."""
    return saxutils.escape("".join(c if c.isprintable() else repr(c)[1:-1] for c in text))


def _render(picture: Any, legend: dict[str, str]) -> str:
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
    parts += [_edge(source, target, width, bottom - _MARGIN) for source, target in picture.edges]
    parts.append("</g>")
    for box in picture:
        parts.append(
            f'<g transform="translate({box.x:.1f},{box.y})" text-anchor="middle"><title>{_escape(box.note)}</title>'
            f'<rect width="{width:.1f}" height="{_HEIGHT}" rx="4" fill="{box.fill}" stroke="#555"/>'
            f'<text x="{width / 2:.1f}" y="12" font-weight="bold">{_escape(box.op)}</text>'
            f'<text x="{width / 2:.1f}" y="24">{_escape(box.name)}</text></g>'
        )
    return "\n".join([*parts, "</svg>\n"])
