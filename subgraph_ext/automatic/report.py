"""What became of each model's calls, and where SUBGRAPH_EXT_REPORT sends that."""

from __future__ import annotations

import atexit
import hashlib
import json
import logging
import os
import threading
import time
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import settings
from ..backend import owner_name
from ..graph import Graph
from ..host.gluon import internals
from ..partition.regions import left, members, walk
from .summary import summary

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
    check_seconds: float = 0
    work: float = 0  # of the optimized calls, as costs.py counts it
    # The work and the seconds of those that were timed: all, and those at shapes seen before.
    timed_work: float = 0
    timed_seconds: float = 0
    warm_work: float = 0
    warm_seconds: float = 0
    mxnet_rate: float | None = None  # its seconds for a unit of work, if it was timed
    error: float | None = None  # the largest that a check found
    is_wrong: bool = False
    speed_up: float | None = None
    seconds_as_written: float | None = None  # of the present call, had we not hybridized

    @property
    def wants_timing(self) -> bool:
        """Whether to wait for this call, which is otherwise asynchronous."""
        calls = self.optimized
        is_due = calls < 4 or calls % (17 if calls < 200 else 101) == 0  # primes meet any cycle
        return is_due and (_output.is_wanted or log.isEnabledFor(logging.INFO))

    def timed(self, work: float, seconds: float, is_warm: bool, is_counted: bool = True) -> None:
        if is_warm and self.optimized > 100 and self.warm_work:  # one stall stands for many calls
            seconds = min(seconds, 5 * work * self.warm_seconds / self.warm_work)
        self.timed_work += work * is_counted
        self.timed_seconds += seconds * is_counted
        self.warm_work += work * is_warm
        self.warm_seconds += seconds * is_warm

    def ran_compiled(self, work: float) -> None:
        self.optimized += 1
        self.work += work
        _output.save(self.optimized == 1)

    def ran_in_mxnet(self, why: str) -> None:
        count = self.fallbacks[why] = self.fallbacks.get(why, 0) + 1
        if count == 1:
            log.info("%s: a call ran in MXNet: %s", self.model, why)
        _output.save(is_news=count == 1)

    def describe(self, coverage: Coverage) -> None:
        if coverage != self.coverage:
            self.coverage = coverage
            counts = *coverage[:2], sum(count for *_, count in coverage.left)
            log.info("%s: regions: %d, holding %d nodes; left to MXNet: %d", self.model, *counts)

    def note(self, text: str, level: int = logging.INFO) -> None:
        if text not in self.notes:
            self.notes.append(text)
            log.log(level, "%s: %s", self.model, text)
            _output.save(is_news=True)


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


class _Output:
    """Under `subgraph-ext run`, a file for each process. That may be killed, or leave without
    Python's clean-up, so it saves as it goes."""

    is_wanted = False
    folder = ""
    start_seconds = 0.0

    def reset(self) -> None:
        self._name, self._lock = f"{time.time_ns()}-{os.getpid()}", threading.Lock()
        self._due = 0.0

    def contents(self, is_final: bool) -> dict[str, Any]:
        every = [{**vars(each), "fallbacks": dict(each.fallbacks)} for each in [*records.values()]]
        called = [each for each in every if each["optimized"] or each["fallbacks"]]
        return {"is_final": is_final, "start_seconds": self.start_seconds, "records": called}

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
    _output.reset()
    _output.start_seconds = 0
    for record in records.values():  # dispatchers hold them
        vars(record).update(vars(Record(record.model, record.key, coverage=record.coverage)))


_output = _Output()
_output.reset()
os.register_at_fork(after_in_child=_count_afresh)


def is_wanted() -> bool:
    return _output.is_wanted


def start(start_seconds: float) -> None:
    """`start_seconds` is what this package added to `import mxnet`."""
    _output.is_wanted, _output.start_seconds = True, start_seconds
    _output.folder = os.environ.get(settings.RUN_FOLDER, "")
    if _output.folder:
        _output.save(is_news=True)
        atexit.register(_output.save, True, True)
        return
    handler = _Stderr()
    handler.setFormatter(logging.Formatter("subgraph_ext: %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    atexit.register(lambda: log.info("%s", summary([_output.contents(is_final=True)])))
