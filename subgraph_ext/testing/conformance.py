"""The tests that every backend should pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import SkipTest

import numpy as np

from ..accuracy import TOLERANCE, largest_error
from ..api.model import Model, as_model
from ..backend import PROPERTY_SUFFIX, Backend, owner_name, register
from ..checking.verdict import allowed_error, answer, plain_answer
from ..host import runtime
from ..partition import regions
from ..tools.check import compare
from .hard_graphs import HARD_GRAPHS, hard_graph
from .random_graphs import assert_right, random_model


def _operators_taken(model: Model) -> set[str]:
    compiled = filter(owner_name, regions.walk(runtime.to_graph(model.symbol)))
    return {member.op for node in compiled for member in regions.members(node)}


def _assert_close(model: Model, optimized: Model) -> None:
    assert largest_error(answer(optimized), plain_answer(model)) <= allowed_error(optimized)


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
    _likely_seed = 0  # of the last subject, which spares later tests the search

    def pytest_generate_tests(self, metafunc: Any) -> None:
        if "hard" in metafunc.fixturenames:
            metafunc.parametrize("hard", HARD_GRAPHS)

    def _name(self) -> str:
        return self.backend if isinstance(self.backend, str) else register(self.backend).name

    def _optimized(self, model: Model, **options: Any) -> Model:
        return model.optimized(self._name(), {**self.options, **options})[0]

    def _verdict(self, model: Model, seed: int = 0, suffix: str = "") -> str:
        return assert_right(model, self._name() + suffix, self.options, seed)

    def _subject(self) -> tuple[Model, Model]:
        """A model of which the backend takes something, before and after."""
        for seed in (self._likely_seed, *range(10 * self.graphs)):
            model = random_model(seed)
            optimized = self._optimized(model)
            if _operators_taken(optimized) and self._verdict(model, seed) == "right":
                type(self)._likely_seed = seed
                return model, optimized
        raise AssertionError(
            "NOTHING TAKEN: the backend took no node of any random graph; test it with "
            "assert_matches"
        )

    def test_the_backend_takes_something(self) -> None:
        self._subject()

    def test_hard_graph(self, hard: str) -> None:
        model = hard_graph(hard)
        assert self._verdict(model) == "right"
        optimized = self._optimized(model)
        if optimized.refusal:
            raise SkipTest(f"nothing to test: {optimized.refusal}")
        before, after = model.symbol.list_inputs(), optimized.symbol.list_inputs()
        assert [x for x in after if x in before] == [x for x in before if x in after]
        assert set(model.inputs) <= set(after), "an input was frozen"

    def test_random_graphs(self) -> None:
        self._subject()
        verdicts = [self._verdict(random_model(seed), seed) for seed in range(self.graphs)]
        assert verdicts.count("right") > self.graphs * 0.8

    def test_as_the_hosts_property(self) -> None:
        model, _ = self._subject()
        assert self._verdict(model, suffix=PROPERTY_SUFFIX) == "right"

    def test_optimizing_twice(self) -> None:
        model, optimized = self._subject()
        twice = self._optimized(optimized)
        names = [node.name for node in runtime.to_graph(twice.symbol).nodes]
        assert len(names) == len(set(names))
        _assert_close(model, twice)

    def test_saved_and_loaded(self, tmp_path: Path) -> None:
        model, optimized = self._subject()
        optimized.save(tmp_path / "model")
        _assert_close(model, as_model(tmp_path / "model", [model.samples]))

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
        _assert_close(model, live)
