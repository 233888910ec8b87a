"""Scoring a few records, in a thread here or on a worker of a cluster."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..models import Model
from .sources import Record


class Scored(NamedTuple):
    ids: np.ndarray  # empty if the records have none
    ok: np.ndarray  # by record
    errors: np.ndarray  # a message for each record that is not
    outputs: Sequence[np.ndarray]  # of the records that are; empty if none is


class Scorer:
    def __init__(self, model: Model, has_photographs: bool) -> None:
        self.model, self.batch = model, 1
        self._prepare = model.preparation if has_photographs else None
        first = model.inputs[0].shape
        self.fixed_batch = first[0] if first else None  # of a model that takes no other

    def items_of(self, record: Record) -> dict[str, np.ndarray]:
        if isinstance(record.content, ValueError):
            raise record.content
        if self._prepare is None:
            return record.content
        return {self.model.inputs[0].name: self._prepare(record.content)}

    def __call__(self, records: Sequence[Record]) -> Scored:
        results: dict[int, Any] = {}  # each record's outputs, or its error
        alike = defaultdict(list)
        for at, record in enumerate(records):
            try:
                items = self.items_of(record)
                alike[tuple((e.shape, e.dtype) for e in items.values())].append((at, items))
            except ValueError as error:
                results[at] = error
        for group in alike.values():
            for start in range(0, len(group), self.batch):
                self._score(group[start : start + self.batch], results)
        return _gathered(records, [results[at] for at in range(len(records))])

    def _score(self, group: Sequence[tuple[int, Any]], results: dict[int, Any]) -> None:
        rows = [items for _, items in group]
        rows += rows[-1:] * ((self.fixed_batch or 0) - len(rows))
        try:
            outputs = self.model(stacked(rows))
        except (ValueError, TypeError, RuntimeError) as error:
            results[group[0][0]] = ValueError(str(error).strip().splitlines()[-1])
            for each in group if len(group) > 1 else ():  # to find which of them is bad
                self._score([each], results)
            return
        for row, (at, _) in enumerate(group):
            results[at] = [_row(each, row, len(rows)) for each in outputs]


def stacked(rows: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.stack([each[name] for each in rows]) for name in rows[0]}


def _row(output: np.ndarray, row: int, rows: int) -> np.ndarray:
    if output.shape[:1] == (rows,):
        return output[row]
    if rows > 1:
        raise ValueError(f"an output has the shape {output.shape} for a batch of {rows} records")
    return output


def _gathered(records: Sequence[Record], results: Sequence[Any]) -> Scored:
    ok = [not isinstance(each, ValueError) for each in results]
    errors = [
        ": ".join(filter(None, [record.place, str(result)]))
        for record, result, is_ok in zip(records, results, ok)
        if not is_ok
    ]
    good = [result for result, is_ok in zip(results, ok) if is_ok]
    for outputs in zip(*good):
        require_one_shape([each.shape for each in outputs])
    ids = [record.id for record in records if record.id is not None]
    return Scored(
        np.array(ids, np.int64 if all(isinstance(each, int) for each in ids) else str),
        np.array(ok),
        np.array(errors, str),
        list(map(np.stack, zip(*good))),
    )


def require_one_shape(shapes: Sequence[tuple[int, ...]]) -> None:
    if len(found := sorted(set(shapes))) > 1:
        raise ValueError(
            f"records give outputs of the shapes {found[0]} and {found[1]}, and a file holds one; "
            "for photographs, see --crop and --resize H,W"
        )
