"""The values of a graph's tensors on the calibration data, as MXNet computes them.

The work moves through the graph with the regions. What lies before a region runs once, and the
tensors that later nodes still read wait in files; only the region's own nodes run on each request.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from ...backend import Calibration, Region
from ...graph import Graph, Node, Ref
from ...graph.graph import as_ref
from .. import eager, inference, runtime
from .batches import Batches
from .spool import Spool, SpoolFile

_FILE_BYTES = 64 << 20  # small spools share a file, or a long loop would use up the descriptors


def calibrate(
    batches: Batches, arrays: Mapping[str, Any], graph: Graph, regions: Sequence[Region]
) -> None:
    """Gives each region its `calibration`. `arrays` are the NDArrays that the model came with."""
    sweep = _Sweep(batches, arrays, graph, [region.inputs for region in regions])
    for number, region in enumerate(regions):
        region.calibration = _RegionCalibration(lambda: sweep, number, region.nodes)


def offer_samples(
    inputs: Sequence[str], arrays: Mapping[str, Any], graph: Graph, regions: Sequence[Region]
) -> None:
    """Gives each region its `samples`, which cost nothing until one is asked for."""
    names = [name for name in dict.fromkeys(inputs) if name in arrays]
    if not names:
        return
    boundaries = [region.inputs for region in regions]

    @functools.cache
    def sweep() -> _Sweep:
        spools = SpoolFile().write([[arrays[name].asnumpy() for name in names]])
        return _Sweep(Batches(dict(zip(names, spools))), arrays, graph, boundaries)

    for number, region in enumerate(regions):
        region.samples = _RegionCalibration(sweep, number, region.nodes)


class _RegionCalibration(Calibration):
    def __init__(self, sweep: Callable[[], _Sweep], number: int, nodes: Iterable[Node]) -> None:
        self._sweep, self._number, self._nodes = sweep, number, nodes

    def __len__(self) -> int:
        return len(self._sweep().batches)

    def values(self, refs: Iterable[Ref | Node]) -> Iterator[list[np.ndarray]]:
        wanted, sweep, nodes = [as_ref(ref) for ref in refs], self._sweep(), set(self._nodes)
        for ref in wanted:
            if ref.node not in nodes and ref not in sweep.inputs[self._number]:
                raise ValueError(f"'{ref.node.name}' is neither in the region nor an input of it")
        if not all(ref.node.is_variable for ref in wanted):
            sweep.move_to(self._number)
        return sweep.values(wanted)


class _Sweep:
    def __init__(
        self, batches: Batches, arrays: Mapping[str, Any], graph: Graph, inputs: list[list[Ref]]
    ) -> None:
        self.batches, self.inputs, self._arrays, self._graph = batches, inputs, arrays, graph
        self._rank = {node: index for index, node in enumerate(graph.nodes)}
        self._last_region = {ref: number for number, refs in enumerate(inputs) for ref in refs}
        self._file: SpoolFile | None = None
        self._number = len(inputs)  # of the region that was last asked about
        self._unread: Counter[Ref] = Counter()  # by how many inputs of nodes that have yet to run
        self._stored = self._data()

    def _data(self) -> dict[Ref, Spool]:
        spools = self.batches.spools
        return {
            Ref(each): spools[each.name] for each in self._graph.variables if each.name in spools
        }

    def move_to(self, number: int) -> None:
        """Stores the region's inputs, and drops what nothing from there on reads."""
        if number < self._number:
            self._start()
        self._number = number
        computed = [ref for ref in self.inputs[number] if not ref.node.is_variable]
        nodes = self._needed(computed)
        reads = Counter(ref for node in nodes for ref in node.inputs)
        self._unread.subtract(reads)
        made = (Ref(node, output) for node in nodes for output in node.specs)
        self._store(list(filter(self._is_live, made)))
        self._stored = {ref: spool for ref, spool in self._stored.items() if self._is_live(ref)}

    def _is_live(self, ref: Ref) -> bool:
        is_awaited = self._unread[ref] > 0 or self._last_region.get(ref, -1) >= self._number
        return is_awaited or ref.node.is_variable

    def _start(self) -> None:
        graph = self._graph
        self._unread = Counter(ref for node in graph.nodes for ref in node.inputs)
        self._stored = self._data()
        if open_zeros := [Ref(node) for node in graph.nodes if eager.has_open_size(node)]:
            self._store(open_zeros)

    def _store(self, refs: list[Ref]) -> None:
        if not refs:
            return
        if self._file is None or self._file.size > _FILE_BYTES:
            self._file = SpoolFile()
        self._stored.update(zip(refs, self._file.write(self.values(refs))))

    def _needed(self, refs: Iterable[Ref]) -> list[Node]:
        """In order, the operators that lead to these tensors from those that are at hand."""
        nodes: set[Node] = set()
        stack = list(refs)
        while stack:
            ref = stack.pop()
            if not (ref in self._stored or ref.node.is_variable or ref.node in nodes):
                nodes.add(ref.node)
                stack += ref.node.inputs
        return sorted(nodes, key=self._rank.__getitem__)

    def values(self, refs: Sequence[Ref]) -> Iterator[list[np.ndarray]]:
        computed = [r for r in dict.fromkeys(refs) if not (r in self._stored or r.node.is_variable)]
        sources, run = self._runner(computed)
        weights = {ref: self._weight(ref) for ref in sources if ref not in self._stored}
        fixed = {r: self._param(r) for r in refs if r.node.is_variable and r not in self._stored}
        stored = {ref: self._stored[ref] for ref in [*refs, *sources] if ref in self._stored}

        def batch(number: int) -> list[np.ndarray]:
            values = {**fixed, **{ref: spool[number] for ref, spool in stored.items()}}
            given = {**values, **weights}
            try:
                with mx.cpu():
                    results = run({ref: runtime.to_ndarray(given[ref]) for ref in sources})
            except mx.MXNetError as error:
                raise ValueError(
                    f"calibration batch {number}: MXNet fails on it: {inference.last_line(error)}"
                ) from None
            values.update(zip(computed, results))
            return [values[ref] for ref in refs]

        return map(batch, range(len(self.batches)))

    def _runner(self, refs: list[Ref]) -> tuple[set[Ref], Callable[..., list[np.ndarray]]]:
        """The tensors at hand that these need, and a function from the ones to the others."""
        graph = self._graph
        if any(eager.has_open_size(ref.node) for ref in refs):
            # Zeros of open size take it from their readers, which needs the whole graph.
            symbol = runtime.to_symbol(graph, [*refs, *graph.outputs])
            return set(map(Ref, graph.variables)), lambda given: runtime.evaluate(
                symbol, {ref.node.name: array for ref, array in given.items()}
            )
        nodes = dict.fromkeys(self._needed(refs))
        sources = {ref for node in nodes for ref in node.inputs if ref.node not in nodes}
        return sources, eager.steps(list(nodes), refs)

    def _param(self, ref: Ref) -> np.ndarray:
        name = ref.node.name
        if name in self._graph.params:
            return np.asarray(self._graph.params[name], order="C")
        if name not in self._arrays:
            raise ValueError(f"calibration needs the weight '{name}', which is missing")
        return runtime.view(self._arrays[name])

    def _weight(self, ref: Ref) -> Any:
        """A copy: MXNet lays a layer's weight out anew in place, under the views that we lend."""
        array = self._arrays.get(ref.node.name)
        if array is not None and array.stype != "default":
            return array
        value = self._param(ref)
        return mx.nd.array(value, mx.cpu(), dtype=value.dtype)
