"""One run of `score`: reads, scores several chunks at once, and writes them in order."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ...files import require_writable
from ...serving.native_executor import NativeExecutor
from ..models import Model, version_of_model
from .chunks import Scored, Scorer, stacked
from .journal import Journal
from .sources import Record, open_source
from .writers import Results, writer_for

_BATCH_BYTES, _MOST_IN_BATCH = 1 << 20, 1024
_LEAST_IN_CHUNK, _RECORDS_TO_PROBE, _MOST_BAD_AT_FIRST = 8, 3, 1000


def score(flags: Namespace, load: Any) -> int:
    source_path, output = (Path(os.path.expanduser(each)) for each in (flags.input, flags.output))
    require_writable(output)
    if output.exists() and source_path.exists() and output.samefile(source_path):
        raise ValueError(f"{output} is the input")
    if output.exists() and not flags.force:
        raise FileExistsError(f"{output} exists; replace it with --force")
    model_version = version_of_model(Path(flags.model))
    # A thread for each chunk is the quickest, and gives the same bits wherever it runs.
    predictor = load(flags.model, threads=1)
    if not isinstance(predictor._executor, NativeExecutor) and not flags.scheduler:
        predictor = load(flags.model)
    model = Model(predictor, flags.photographs)
    names = [port.name for port in model.outputs]
    write = writer_for(output, names)
    source = open_source(source_path, model, flags)
    scorer = Scorer(model, source.has_photographs)
    records = _settle_batch(scorer, source.records, flags.batch)

    settings = [flags.id, flags.columns, flags.header, flags.decimal, flags.photographs]
    journal = Journal(output, [model_version, source.version, scorer.batch, settings])
    is_written = False
    try:
        _score_the_rest(scorer, records, source.total, journal, output, flags)
        results = Results(journal, names)
        if not results.types:
            raise ValueError(f"{source_path} has no record that could be scored")
        write(whole := journal.folder / ".output.tmp", results)
        with whole.open("rb") as file:
            os.fsync(file.fileno())
        os.replace(whole, output)
        is_written = True
    finally:
        journal.close(is_needed=not is_written)
    bad = f"; {results.bad} were bad, and their rows are blank" if results.bad else ""
    print(f"wrote {results.count} rows to {output}{bad}")
    return 1 if results.bad else 0


def _settle_batch(scorer: Scorer, records: Iterator[Record], asked: int | None) -> Iterator[Record]:
    """By the first good records. Returns all the records again."""
    first, rows = [], []
    for record in records:
        first.append(record)
        try:
            rows.append(scorer.items_of(record))
        except ValueError as error:
            if len(first) == _MOST_BAD_AT_FIRST and not rows:
                raise ValueError(
                    f"the first {len(first)} records are all bad; the last: {error}"
                ) from None
        if len(rows) == _RECORDS_TO_PROBE or len(first) == _MOST_BAD_AT_FIRST:
            break
    shapes = [[each.shape for each in row.values()] for row in rows]
    alike = [row for row, shape in zip(rows, shapes) if shape == shapes[0]]
    size = 4 * sum(map(math.prod, shapes[0])) if shapes else 0
    wanted = asked or min(_BATCH_BYTES // max(size, 1), _MOST_IN_BATCH)
    if scorer.fixed_batch:
        scorer.batch = scorer.fixed_batch
    elif len(alike) > 1 and wanted > 1:
        # Real records may happen to be equal, so made-up ones are asked too.
        batches = filter(None, [stacked(alike), scorer.model.made_up_batch(2)])
        if why := next(filter(None, map(scorer.model.why_items_interact, batches)), None):
            print(f"scoring one record at a time, since {why}", file=sys.stderr)
        else:
            scorer.batch = wanted
    return itertools.chain(first, records)


@contextlib.contextmanager
def _threads(count: int, scorer: Scorer) -> Iterator[tuple[Callable[..., Any], int]]:
    pool = ThreadPoolExecutor(count)
    try:
        yield lambda records: pool.submit(scorer, records), count
    finally:
        pool.shutdown(cancel_futures=True)


def _score_the_rest(
    scorer: Scorer,
    records: Iterator[Record],
    count: int | None,
    journal: Journal,
    output: Path,
    flags: Namespace,
) -> None:
    if flags.scheduler:
        from .cluster import connected
    size = scorer.batch * math.ceil(_LEAST_IN_CHUNK / scorer.batch)
    rest = itertools.islice(records, journal.records, None)
    chunks = iter(lambda: list(itertools.islice(rest, size)), [])
    with (
        connected(flags.scheduler, scorer) if flags.scheduler else _threads(flags.workers, scorer)
    ) as (submit, width), tqdm(
        total=count, initial=journal.records, unit=" records", disable=None
    ) as progress:  # fmt: skip

        def report(errors: Sequence[str]) -> None:
            for message in errors:
                progress.write(f"bad record: {message}", file=sys.stderr)

        if journal.records:
            progress.write(f"going on after record {journal.records}", file=sys.stderr)
        for scored in journal:
            report(scored.errors.tolist())
        for scored in _in_order(map(submit, chunks), 2 * width + 1):
            journal.add(scored)
            if scored.outputs:  # from now on, an older run's output would pass for this one's
                output.unlink(missing_ok=True)
            report(scored.errors.tolist())
            progress.update(len(scored.ok))


def _in_order(futures: Iterator[Any], most: int) -> Iterator[Scored]:
    """No more than `most` are under way, so memory does not grow with the input."""
    waiting = deque(itertools.islice(futures, most))
    while waiting:
        yield waiting.popleft().result()
        waiting.extend(itertools.islice(futures, 1))
