"""The tests that every backend should pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import SkipTest

import numpy as np

from ..api import regions
from ..api.model import Model, as_model
from ..backend import PROPERTY_SUFFIX, Backend, register
from ..host import runtime
from ..tools.check import TOLERANCE, allowed_error, compare, error_of, largest_error
from .hard_graphs import HARD_GRAPHS, hard_graph
from .random_graphs import assert_right, random_model


def _operators_taken(model: Model) -> set[str]:
    nodes = regions.walk(runtime.to_graph(model.symbol))
    return {
        member.op for node in nodes if regions.backend_of(node) for member in regions.members(node)
    }


def assert_matches(
    model: Any,
    *samples: Any,
    backend: str = "onednn_ext",
    takes: Sequence[str] = (),
    params: Any = None,
    **options: Any,
) -> None:
    """Asserts that the backend makes a region, gives MXNet's answers, and takes every node whose
    operator is in `takes`."""
    source = as_model(model, samples, params)
    options = source.with_data_read(options)
    optimized, reasons = source.optimized(backend, options)
    taken = _operators_taken(optimized)
    assert taken, f"'{backend}' took no node: {reasons}"
    for node in regions.left(runtime.to_graph(optimized.symbol)):
        assert node.op not in takes, f"'{node.name}' was left to MXNet: {reasons.get(node.name)}"
    assert taken >= set(takes), f"no region holds {sorted(set(takes) - taken)}"
    verdict = compare(source, optimized, backend, options)
    assert verdict["ok"], str(verdict)


class Conformance:
    """Subclass it under a name that starts with Test, and set `backend`."""

    backend: Backend | str
    options: Mapping[str, Any] = {}
    graphs = 60  # random ones

    def pytest_generate_tests(self, metafunc: Any) -> None:
        if "hard" in metafunc.fixturenames:
            metafunc.parametrize("hard", HARD_GRAPHS)

    def _name(self) -> str:
        return self.backend if isinstance(self.backend, str) else register(self.backend).name

    def _optimized(self, model: Model, **options: Any) -> Model:
        return model.optimized(self._name(), {**self.options, **options})[0]

    def _subject(self) -> tuple[Model, Model]:
        """A model of which the backend takes something, before and after."""
        for seed in range(10 * self.graphs):
            model = random_model(seed)
            optimized = self._optimized(model)
            if (
                _operators_taken(optimized)
                and assert_right(model, self._name(), self.options, seed) == "right"
            ):
                return model, optimized
        raise AssertionError(
            "NOTHING TAKEN: the backend took no node of any random graph; test it with "
            "assert_matches"
        )

    def test_the_backend_takes_something(self) -> None:
        self._subject()

    def test_hard_graph(self, hard: str) -> None:
        model = hard_graph(hard)
        assert assert_right(model, self._name(), self.options) == "right"
        optimized = self._optimized(model)
        if optimized.refusal:
            raise SkipTest(f"nothing to test: {optimized.refusal}")
        after = optimized.symbol.list_inputs()
        before = model.symbol.list_inputs()
        assert [name for name in after if name in before] == [
            name for name in before if name in after
        ]
        assert set(model.inputs) <= set(after), "an input was frozen"

    def test_random_graphs(self) -> None:
        self._subject()
        verdicts = [
            assert_right(random_model(seed), self._name(), self.options, seed)
            for seed in range(self.graphs)
        ]
        assert verdicts.count("right") > self.graphs * 0.8

    def test_as_the_hosts_property(self) -> None:
        model, _ = self._subject()
        assert assert_right(model, self._name() + PROPERTY_SUFFIX, self.options) == "right"

    def test_optimizing_twice(self) -> None:
        model, optimized = self._subject()
        twice = self._optimized(optimized)
        names = [node.name for node in runtime.to_graph(twice.symbol).nodes]
        assert len(names) == len(set(names))
        assert error_of(model, twice) <= allowed_error(twice)

    def test_saved_and_loaded(self, tmp_path: Path) -> None:
        model, optimized = self._subject()
        optimized.save(tmp_path / "model")
        assert error_of(model, as_model(tmp_path / "model", [model.samples])) <= allowed_error(
            optimized
        )

    def test_the_original_is_left_alone(self) -> None:
        model, _ = self._subject()
        text, outputs = model.symbol.tojson(), model.run()
        self._optimized(model).run()
        assert model.symbol.tojson() == text
        assert largest_error(model.run(), outputs) <= TOLERANCE

    def test_live_weights_take_effect(self) -> None:
        model = hard_graph("activation_beside_its_source")
        try:
            live = self._optimized(model, freeze=False)
        except ValueError as error:  # its options may rule live weights out, if it says so
            assert "freeze" in str(error)
            return
        if live.refusal:
            raise SkipTest(f"nothing to test: {live.refusal}")
        before = live.run()
        for name, array in model.params.items():
            if live.params.get(name) is array:
                model.params[name] *= 1.5
        assert not np.allclose(live.run()[0], before[0])
        assert error_of(model, live) <= allowed_error(live)
