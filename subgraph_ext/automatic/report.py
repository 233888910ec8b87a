"""What became of each model's calls, and where SUBGRAPH_EXT_REPORT sends that."""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import json
import logging
import os
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import settings
from ..backend import owner_name
from ..graph import Graph
from ..host.gluon import internals
from ..partition.regions import left, members, walk
from .summary import SLOWEST_RATE, summary

TRAINING = "training"
_MOST_RECORDS, _SAVE_SECONDS = 1000, 0.25

log = logging.getLogger("subgraph_ext")


class Coverage(NamedTuple):
    regions: int
    taken: int  # nodes
    left: Sequence[tuple[str, str, int]]  # operator, reason, count

    @classmethod
    def of(cls, graph: Graph, reasons: Mapping[str, str]) -> Coverage:
        sizes = [len(members(node)) for node in walk(graph) if owner_name(node)]
        causes = Counter((node.op, reasons.get(node.name, "")) for node in left(graph))
        return cls(len(sizes), sum(sizes), [(*key, count) for key, count in causes.most_common()])

    @property
    def is_whole(self) -> bool:
        return self.regions == 1 and not self.left

    @property
    def share(self) -> float:
        return self.taken / (self.taken + sum(count for *_, count in self.left) or 1)


NO_COVERAGE = Coverage(0, 0, ())


@dataclass
class Record:
    """Models of one structure share one. JSON can hold its members."""

    model: str
    key: str
    optimized: int = 0  # calls
    fallbacks: dict[str, int] = field(default_factory=dict)  # MXNet's calls, by reason
    coverage: Coverage = NO_COVERAGE
    notes: list[str] = field(default_factory=list)
    compile_seconds: float = 0
    call_seconds: float = 0  # of the optimized calls
    work: float = 0  # of those, as costs.py counts it
    unfused_work: float = 0  # of the calls that MXNet ran without the fusion that it would use
    own_rate: float = 0  # the backend's seconds for a unit of work, when last waited for
    mxnet_rate: float | None = None  # and MXNet's, if it was timed
    error: float | None = None  # the largest that a check found
    is_wrong: bool = False
    speed_up: float | None = None

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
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
            counts = *coverage[:2], sum(count for *_, count in coverage.left)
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

    def contents(self, is_final: bool) -> dict[str, Any]:
        every = [{**vars(each), "fallbacks": dict(each.fallbacks)} for each in [*records.values()]]
        return {
            "is_final": is_final,
            "overhead_seconds": self.overhead_seconds,
            "overlapped_seconds": self.overlapped_seconds,
            "records": every,
        }

    def save(self, is_news: bool, is_final: bool = False) -> None:
        # With hundreds of models, each new one is no longer worth a file of all of them.
        if not self.folder or not (
            is_final or (is_news and len(records) < 20) or time.monotonic() > self._due
        ):
            return
        with self._lock:
            path = os.path.join(self.folder, self._name)
            try:
                with open(path + ".draft", "w") as file:
                    file.write(json.dumps(self.contents(is_final)))
                os.replace(path + ".draft", path + ".json")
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
        vars(record).update(vars(Record(record.model, record.key, coverage=record.coverage)))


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
    atexit.register(lambda: log.info("%s", summary([_process.contents(is_final=True)])))
