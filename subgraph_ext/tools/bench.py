"""Times one model in several runtimes, in turn.

Each runtime has a process of its own, which gives its peak memory and keeps its threads from the
others'. Short rounds alternate between them, so that all meet the same noise.
"""

from __future__ import annotations

import multiprocessing
import os
import re
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from .. import native
from ..accuracy import TOLERANCE, largest_error
from ..api.model import Model, as_model
from ..host.inference import last_line
from ..options import parse_pairs
from . import rivals
from .report import Report, table

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_ROW = "{ms:.2f} {least:.2f}-{most:.2f} {ratio:.2f} {compile_seconds:.2f} {peak_mb:.0f} {error:.0e}"
_ROUND_SECONDS = 0.25
_SETTLE_SECONDS = 0.1  # idle threads spin for a while before they sleep
_run: rivals.Run  # in a runner's own process


def _memory(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _start(
    runner: str, folder: Path, threads: int, backend: str, options: dict[str, Any]
) -> tuple[list[np.ndarray], float, float]:
    """The first outputs, the seconds until then, and the error that they may have."""
    global _run
    with np.load(folder / "samples.npz") as archive:
        samples = dict(archive)
    model = None if runner in rivals.THROUGH_ONNX else as_model(folder / "model", [samples])
    began = time.perf_counter()
    if model is None:
        _run = getattr(rivals, runner)(folder / "model.onnx", samples, threads)
    elif runner in rivals.IN_MXNET:
        _run = rivals.in_mxnet(model, runner)
    else:
        _run = rivals.ours(model, backend, {**options, **parse_pairs(runner.split(":")[1:])})
    return _run(), time.perf_counter() - began, getattr(_run, "tolerance", TOLERANCE)


def _round() -> float:
    """The median milliseconds."""
    time.sleep(_SETTLE_SECONDS)
    _run()
    ticks = [time.perf_counter()]
    while len(ticks) < 3 or ticks[-1] < ticks[0] + _ROUND_SECONDS:
        _run()
        ticks.append(time.perf_counter())
    return 1e3 * float(np.median(np.diff(ticks)))


def _run_plugins(plugins: Sequence[str]) -> None:
    for plugin in plugins:
        runpy.run_path(plugin)


def bench(
    model: Model,
    runners: Sequence[str],
    backend: str,
    options: Mapping[str, Any],
    threads: int | None = None,
    rounds: int = 7,
    plugins: Sequence[str] = (),
    export: Callable[[Model, Path], None] = rivals.export_onnx,
) -> Report:
    """A runner is a rival's name, "ours", or "ours:OPTION=VALUE". The first is the yardstick."""
    runners = runners or ["ours", *rivals.IN_MXNET, *rivals.installed()]
    known = (*rivals.IN_MXNET, *rivals.THROUGH_ONNX, "ours")
    if unknown := [runner for runner in runners if runner.split(":")[0] not in known]:
        raise ValueError(f"there is no runner '{unknown[0]}'; there are: {', '.join(known)}")
    if rounds < 1 or (threads is not None and threads < 1):
        raise ValueError("rounds and threads must be at least 1")
    threads = threads or native.describe()["threads"]
    expected = model.reference()
    results: dict[str, dict[str, Any]] = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model.save(folder / "model")
        samples: dict[str, Any] = {key: each.asnumpy() for key, each in model.samples.items()}
        np.savez(folder / "samples.npz", **samples)
        spawn = multiprocessing.get_context("spawn")
        workers = {each: stack.enter_context(ProcessPoolExecutor(1, spawn)) for each in runners}
        with mock.patch.dict(os.environ, dict.fromkeys(_THREAD_VARIABLES, str(threads))):
            os.environ.pop("MXNET_SUBGRAPH_BACKEND", None)
            # This starts the processes, which import side by side.
            idle = {runner: worker.submit(_memory, "VmRSS") for runner, worker in workers.items()}
        wait(idle.values())
        for runner, worker in list(workers.items()):
            try:
                if runner in rivals.THROUGH_ONNX and not (folder / "model.onnx").exists():
                    export(model, folder / "model.onnx")
                worker.submit(_run_plugins, plugins).result()
                started = worker.submit(_start, runner, folder, threads, backend, dict(options))
                outputs, seconds, tolerance = started.result()
            except Exception as error:
                if runner == runners[0]:
                    raise RuntimeError(last_line(error)) from None
                results[runner] = {"failed": last_line(error)[:200]}
                workers.pop(runner).shutdown()
                continue
            results[runner] = {"error": largest_error(outputs, expected), "tolerance": tolerance}
            results[runner].update(compile_seconds=seconds, rounds=[])
        for _ in range(rounds):
            for runner, worker in workers.items():
                results[runner]["rounds"].append(worker.submit(_round).result())
        for runner, worker in workers.items():
            results[runner]["peak_mb"] = (
                worker.submit(_memory, "VmHWM").result() - idle[runner].result()
            )
    return _summary(results, threads)


def _summary(results: dict[str, dict[str, Any]], threads: int) -> Report:
    yardstick = next(iter(results.values()))["rounds"]
    rows, notes = [], []
    for runner, result in results.items():
        if "failed" in result:
            notes.append(f"{runner} failed: {result['failed']}")
            continue
        times = result["rounds"]
        result["ms"] = statistics.median(times)
        result["ratio"] = statistics.median(own / other for own, other in zip(times, yardstick))
        result["agrees"] = result["error"] <= result["tolerance"]
        cells = _ROW.format(least=min(times), most=max(times), **result).split()
        rows.append([runner, *cells[:-1], cells[-1] + ("" if result["agrees"] else " DIFFERS")])
    if not all(result.get("agrees", True) for result in results.values()):
        notes.append("an error here makes no allowance for near-ties or samplers, as `check` does")
    header = (f"{threads} threads", "ms", "spread", "ratio", "compile s", "peak MB", "error")
    text = "\n".join([table(header, rows), *notes])
    return Report({"threads": threads, "runners": results}, text)
