"""Runs requests on a few threads. One that is free joins those that wait and are alike."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .repository import Served


class _Job(NamedTuple):
    served: Served
    arrays: Mapping[str, np.ndarray]
    items: int
    kind: Any  # equal for jobs that can be joined; None for one that cannot
    future: asyncio.Future[list[np.ndarray]]


class Batcher:
    """No request is held back to wait for others. `note` is told each call's model and requests."""

    def __init__(self, workers: int, note: Callable[[str, int], None]) -> None:
        self._note, self._loop = note, asyncio.get_running_loop()
        self._arrived = threading.Condition(threading.Lock())
        self._waiting: deque[_Job] = deque()
        self._is_open = True
        self._threads = [threading.Thread(target=self._work) for _ in range(workers)]
        for thread in self._threads:
            thread.start()

    def submit(self, served: Served, arrays: Mapping[str, np.ndarray]) -> asyncio.Future[Any]:
        job = _Job(served, arrays, *_batch_of(served, arrays), self._loop.create_future())
        with self._arrived:
            self._waiting.append(job)
            self._arrived.notify()
        return job.future

    def close(self) -> None:
        with self._arrived:
            self._is_open = False
            self._arrived.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while jobs := self._next_jobs():
            self._loop.call_soon_threadsafe(self._deliver, jobs, _answers(jobs))
            del jobs  # or an idle thread would hold a replaced model

    def _next_jobs(self) -> list[_Job]:
        with self._arrived:
            self._arrived.wait_for(lambda: self._waiting or not self._is_open)
            if not self._is_open:
                return []
            jobs = [first := self._waiting.popleft()]
            room = first.served.max_batch - first.items
            for _ in range(len(self._waiting) if first.kind else 0):
                job = self._waiting.popleft()
                is_joined = job.kind == first.kind and job.items <= room
                (jobs if is_joined else self._waiting).append(job)
                room -= job.items * is_joined
        return jobs

    def _deliver(self, jobs: Sequence[_Job], answers: Sequence[Any]) -> None:
        self._note(jobs[0].served.name, len(jobs))
        for job, answer in zip(jobs, answers):
            if not job.future.cancelled():
                job.future.set_result(answer)


def _answers(jobs: Sequence[_Job]) -> list[Any]:
    """Each job's outputs, or its error."""
    model, first = jobs[0].served.model, jobs[0].arrays
    try:
        if len(jobs) == 1:
            return [model(first)]
        outputs = model({key: np.concatenate([job.arrays[key] for job in jobs]) for key in first})
        ends = np.cumsum([job.items for job in jobs])
        if any(each.shape[:1] != (ends[-1],) for each in outputs):
            raise ValueError("an output's first axis is not the batch")
        return list(zip(*(np.split(each, ends[:-1]) for each in outputs)))
    except Exception as error:
        if len(jobs) == 1:  # its traceback would hold the arrays until Python collects cycles
            return [error.with_traceback(None)]
        return [answer for job in jobs for answer in _answers([job])]  # only the bad one fails


def _batch_of(served: Served, arrays: Mapping[str, np.ndarray]) -> tuple[int, Any]:
    """Its items and its kind. The size of integers can decide a real input's dtype, so they go alone."""
    if served.max_batch == 1 or arrays.keys() != {each.name for each in served.model.inputs}:
        return 0, None
    firsts = {array.shape[:1] for array in arrays.values()}
    if len(firsts) != 1 or () in firsts:
        return 0, None
    for entry in served.model.inputs:
        dtype = arrays[entry.name].dtype
        if dtype.kind in "iu" and dtype.itemsize > 2 and entry.dtype == np.float32:
            return 0, None
    forms = sorted((name, array.shape[1:], array.dtype.str) for name, array in arrays.items())
    return firsts.pop()[0], (served.model, forms)
