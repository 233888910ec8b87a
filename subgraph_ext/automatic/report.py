"""What became of each model's calls, and where SUBGRAPH_EXT_REPORT sends that."""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import logging
import os
import pickle
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from .. import settings
from ..backend import owner_name
from ..graph import Graph
from ..host.gluon import internals
from ..partition.regions import left, members, walk
from .summary import SLOWEST_RATE, Coverage, Figures, summary

TRAINING = "training"
_MOST_RECORDS, _SAVE_SECONDS = 1000, 0.25

log = logging.getLogger("subgraph_ext")


def coverage_of(graph: Graph, reasons: Mapping[str, str]) -> Coverage:
    sizes = [len(members(node)) for node in walk(graph) if owner_name(node)]
    causes = Counter((node.op, reasons.get(node.name, "")) for node in left(graph))
    return Coverage(len(sizes), sum(sizes), [(*key, count) for key, count in causes.most_common()])


class Record(Figures):
    """Keeps the figures, and logs what is news."""

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.compile_seconds += time.perf_counter() - start

    @property
    def wants_timing(self) -> bool:
        """Whether to wait for this call, which is otherwise asynchronous."""
        calls = self.optimized
        is_due = calls < 4 or calls % (17 if calls < 200 else 101) == 0  # primes meet any cycle
        return is_due and is_wanted()

    def ran_compiled(
        self, work: float = 0, start: float = 0, end: float = 0, has_finished: bool = False
    ) -> None:
        seconds = end - start
        if has_finished and work:  # one stall must not stand for many calls
            self.own_rate = min(seconds / work, 1.5 * self.own_rate or seconds / work)
        self.optimized += 1
        self.work += work
        self.call_seconds += max(seconds, work * self.own_rate)
        _process.overlap(start)
        _process.queued += work * (self.mxnet_rate or SLOWEST_RATE)
        _process.since = time.perf_counter()
        _process.save(self.optimized == 1)

    def ran_in_mxnet(self, why: str) -> None:
        count = self.fallbacks[why] = self.fallbacks.get(why, 0) + 1
        if count == 1:
            log.info("%s: a call ran in MXNet: %s", self.model, why)
        _process.save(is_news=count == 1)

    def describe(self, coverage: Coverage) -> None:
        if coverage != self.coverage:
            self.coverage = coverage
            counts = coverage.regions, coverage.taken, coverage.nodes - coverage.taken
            log.info("%s: regions: %d, holding %d nodes; left to MXNet: %d", self.model, *counts)

    def note(self, text: str, level: int = logging.INFO) -> None:
        if text not in self.notes:
            self.notes.append(text)
            log.log(level, "%s: %s", self.model, text)
            _process.save(is_news=True)


records: dict[str, Record] = {}
_of_blocks: weakref.WeakKeyDictionary[Any, Record] = weakref.WeakKeyDictionary()


def record_of(model: str, key: str) -> Record:
    if key not in records and len(records) >= _MOST_RECORDS:
        model, key = "(further models)", ""
    return records.get(key) or records.setdefault(key, Record(model, key))


def record_of_block(block: Any) -> Record:
    """Its Parameters must know their shapes by now."""
    if (record := _of_blocks.get(block)) is None:
        kinds = [type(each).__name__ for each in internals.family(block)]
        shapes = [param.shape for param in block.collect_params().values()]
        key = hashlib.sha256(repr((kinds, shapes)).encode()).hexdigest()
        record = _of_blocks[block] = record_of(type(block).__name__, key)
    return record


class _Process:
    """Its seconds that belong to no model. Under `subgraph-ext run` it has a file, and since it may
    be killed, or leave without Python's clean-up, it saves as it goes."""

    is_wanted = False
    folder = ""

    def __init__(self) -> None:
        self._name, self._lock = f"{time.time_ns()}-{os.getpid()}", threading.Lock()
        self._due = self.overhead_seconds = 0.0
        # MXNet would have computed while the script went on, and that time is not ours to save.
        self.overlapped_seconds = self.queued = self.since = 0.0

    def overlap(self, until: float) -> None:
        """The script has run by itself since the last call."""
        seconds = max(0, min(until - self.since, self.queued))
        self.overlapped_seconds += seconds
        self.queued -= seconds

    def contents(self, is_final: bool) -> tuple[list[Figures], float, float]:
        """What `summary` takes."""
        every = [Figures(**{**vars(each), "is_final": is_final}) for each in [*records.values()]]
        return every, self.overhead_seconds, self.overlapped_seconds

    def save(self, is_news: bool, is_final: bool = False) -> None:
        # With hundreds of models, each new one is no longer worth a file of all of them.
        if not self.folder or not (
            is_final or (is_news and len(records) < 20) or time.monotonic() > self._due
        ):
            return
        with self._lock:
            path = os.path.join(self.folder, self._name)
            try:
                with open(path + ".draft", "wb") as file:
                    pickle.dump(self.contents(is_final), file)
                os.replace(path + ".draft", path + ".pickle")
            except OSError as error:  # it may outlive the command, whose folder is then gone
                log.debug("cannot save the report: %s", error)
            self._due = time.monotonic() + _SAVE_SECONDS


class _Stderr(logging.StreamHandler):
    """Writes until the program sets logging up in its own way."""

    def filter(self, record: logging.LogRecord) -> bool:
        return not logging.getLogger().handlers and log.handlers == [self]


def _count_afresh() -> None:
    _Process.__init__(_process)
    for record in records.values():  # dispatchers hold them
        vars(record).update(vars(Record(record.model, record.key, record.coverage)))


_process = _Process()
os.register_at_fork(after_in_child=_count_afresh)


def is_wanted() -> bool:
    return _process.is_wanted or log.isEnabledFor(logging.INFO)


@contextlib.contextmanager
def overhead() -> Iterator[None]:
    """Time that stock MXNet would not have spent."""
    start = time.perf_counter()
    yield
    _process.overhead_seconds += time.perf_counter() - start


def note_wait() -> None:
    """The script now waits for its results."""
    _process.overlap(time.perf_counter())
    _process.queued = 0


def start(start_seconds: float) -> None:
    """`start_seconds` is what this package added to `import mxnet`."""
    _process.is_wanted, _process.overhead_seconds = True, start_seconds
    _process.folder = os.environ.get(settings.RUN_FOLDER, "")
    if _process.folder:
        _process.save(is_news=True)
        atexit.register(_process.save, True, True)
        return
    handler = _Stderr()
    handler.setFormatter(logging.Formatter("subgraph_ext: %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    atexit.register(lambda: log.info("%s", summary(*_process.contents(is_final=True))))
