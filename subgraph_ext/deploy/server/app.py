"""The server's routes, limits and metrics."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import gc
import logging
import os
import signal
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import prometheus_client as prometheus
import uvloop
from aiohttp import web

from ... import __version__
from . import protocol
from .batching import Batcher
from .invocations import Invocation
from .repository import Repository, Served, log

_SECONDS_BETWEEN_LOOKS, _SECONDS_FOR_A_BODY, _SECONDS_TO_FINISH = 0.5, 60, 60
_BODIES_IN_HAND = 8  # of the largest size; all requests together hold no more bytes than that
_BYTES_TO_PARSE_A_BYTE = 20  # of JSON or CSV
_SMALL = 16 << 10  # bytes that are quicker to convert here than in another thread
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_REQUESTS = (1, 2, 4, 8, 16, 32)
_READ_BYTES = 1 << 20  # so that a photograph's tensor comes without a pause
_TARGET_MODEL = "X-Amzn-SageMaker-Target-Model"
_BAD_REQUESTS = (
    *(ValueError, TypeError, RuntimeError),
    *(web.RequestPayloadError, ConnectionError, asyncio.TimeoutError),
)


class _Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


class _Metrics:
    """Each is a function from its labels, the model first, to the series that has them."""

    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)

        def metric(kind: Any, name: str, meaning: str, *labels: str, **more: Any) -> Any:
            name, labels = f"subgraph_ext_{name}", ("model", *labels)
            return functools.cache(
                kind(name, meaning, labels, registry=self.registry, **more).labels
            )

        counter, histogram = prometheus.Counter, prometheus.Histogram
        self.requests = metric(counter, "requests", "Inference requests", "status")
        self.seconds = metric(histogram, "request_seconds", "To the answer", buckets=_SECONDS)
        self.in_hand = metric(prometheus.Gauge, "requests_in_hand", "Waiting or running")
        self.joined = metric(histogram, "batch_requests", "In one call", buckets=_REQUESTS)
        self.loads = metric(counter, "loads", "Attempts to load the model's files", "outcome")


class Server:
    def __init__(self, flags: Namespace, load: Any) -> None:
        self._flags, self._max_body = flags, flags.max_body << 20
        self._metrics = metrics = _Metrics()
        self._repository = Repository(flags, load, lambda *labels: metrics.loads(*labels).inc())
        self._converters = ThreadPoolExecutor(flags.workers)
        self._requests = self._bytes = 0  # in hand
        self._is_stopping = False

    def _application(self) -> web.Application:
        def describing(about: Callable[[web.Request], Any]) -> Any:
            async def handler(request: web.Request) -> web.Response:
                try:
                    return web.json_response(about(request))
                except _Refusal as refusal:
                    return _error(refusal)

            return handler

        served, invoke = self._served, functools.partial(self._counted, Invocation)
        server = {"name": "subgraph_ext", "version": __version__}
        routes = [
            web.get("/v2", describing(lambda _: {**server, "extensions": ["binary_tensor_data"]})),
            web.get("/v2/health/live", describing(lambda _: {"live": True})),
            web.get("/v2/health/ready", self._ready),
            web.get("/ping", self._ready),
            web.post("/ping", self._ready),
            web.post("/invocations", invoke),
            web.post("/models/{name}/invoke", invoke),
            web.get("/metrics", self._report),
        ]
        metadata = describing(lambda request: protocol.metadata(*served(request)[:2]))
        ready = describing(lambda request: {"name": served(request).name, "ready": True})
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/1"):
            routes += [
                web.post(f"{model}/infer", functools.partial(self._counted, protocol.Request)),
                web.get(model, metadata),
                web.get(f"{model}/ready", ready),
            ]
        application = web.Application()
        application.add_routes([*routes, web.route("*", "/{path:.*}", _unknown)])
        return application

    async def run(self) -> None:
        self._loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, stop.set)
        runner = web.AppRunner(self._application(), access_log=None, read_bufsize=_READ_BYTES)
        await runner.setup()
        self._batcher = Batcher(
            self._flags.workers, lambda name, count: self._metrics.joined(name).observe(count)
        )
        # Where every core is busy, this thread then waits its turn and handles several events at
        # once. Interrupting a call for each would leave both with cold caches.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        try:
            site = web.TCPSite(runner, self._flags.host, self._flags.port)
            await site.start()
            print("serving on http://{}:{}".format(*runner.addresses[0]), flush=True)
            watcher = asyncio.create_task(self._watch())
            await stop.wait()
            self._is_stopping = True
            watcher.cancel()
            await site.stop()
            # aiohttp's own shutdown would drop a body that is still on its way.
            deadline = time.monotonic() + _SECONDS_TO_FINISH
            while self._requests and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
        finally:
            await runner.cleanup()
            self._batcher.close()

    async def _watch(self) -> None:
        with ThreadPoolExecutor(1) as loader:  # always the same thread, for MXNet's sake
            while True:
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
                with contextlib.suppress(OSError):  # the folder itself is being replaced
                    await self._loop.run_in_executor(loader, self._repository.refresh)

    def _served(self, request: web.Request) -> Served:
        models = self._repository.models
        name = request.match_info.get("name") or request.headers.get(_TARGET_MODEL)
        if name is None and len(models) > 1:
            raise _Refusal(400, f"name one of the models {list(models)}: /models/NAME/invoke")
        if name is not None and name not in models:
            raise _Refusal(404, f"there is no model '{name}'; there are {list(models)}")
        return next(iter(models.values())) if name is None else models[name]

    async def _ready(self, request: web.Request) -> web.Response:
        is_ready = not self._is_stopping
        return web.json_response({"live": True, "ready": is_ready}, status=200 if is_ready else 503)

    async def _report(self, request: web.Request) -> web.Response:
        text = prometheus.generate_latest(self._metrics.registry)
        return web.Response(body=text, headers={"Content-Type": prometheus.CONTENT_TYPE_LATEST})

    async def _counted(self, parse: Any, request: web.Request) -> web.Response:
        try:
            served, start, status = self._served(request), time.perf_counter(), 500
        except _Refusal as refusal:
            return _error(refusal)
        held: list[int] = []
        self._requests += 1
        self._metrics.in_hand(served.name).inc()
        try:
            status = (response := await self._answer(request, served, parse, held)).status
        except (_Refusal, MemoryError, *_BAD_REQUESTS) as error:
            status = (response := _error(error)).status
        finally:
            self._requests -= 1
            self._bytes -= sum(held)
            self._metrics.in_hand(served.name).dec()
            self._metrics.requests(served.name, status).inc()
            if status == 200:
                self._metrics.seconds(served.name).observe(time.perf_counter() - start)
        return response

    def _hold(self, size: int, held: list[int]) -> None:
        if self._requests > 1 and self._bytes + size > _BODIES_IN_HAND * self._max_body:
            raise _Refusal(503, "the queue is full: its requests hold too much memory")
        self._bytes += size
        held.append(size)

    async def _answer(
        self, request: web.Request, served: Served, parse: Any, held: list[int]
    ) -> web.Response:
        self._require_small(request.content_length or 0)
        if self._is_stopping:
            raise _Refusal(503, "the server is stopping")
        if self._requests > self._flags.max_queue:
            raise _Refusal(503, "the queue is full")
        body = await self._body(request, held)
        text = _text_bytes(request, len(body), is_protocol=parse is protocol.Request)
        if 4 * text > self._max_body:
            raise _Refusal(413, f"JSON or CSV is limited to {self._flags.max_body / 4:g} MiB")
        self._hold(_BYTES_TO_PARSE_A_BYTE * text, held)
        is_light = parse is protocol.Request and text < _SMALL
        parsed = await self._convert(is_light, parse, *served[:2], body, request.headers)
        self._hold(max(sum(each.nbytes for each in parsed.arrays.values()) - len(body), 0), held)
        del body
        outputs = await self._batcher.submit(served, parsed.arrays)
        if isinstance(outputs, Exception):  # raised, it would be in a cycle with this frame
            return _error(outputs)
        is_light = sum(each.nbytes for each in outputs) < _SMALL
        reply = await self._convert(is_light, parsed.reply, outputs)
        return web.Response(body=reply.body, content_type=reply.content_type, headers=reply.headers)

    def _require_small(self, size: int) -> None:
        if size > self._max_body:
            raise _Refusal(413, f"the body is over the limit of {self._flags.max_body} MiB")

    async def _body(self, request: web.Request, held: list[int]) -> memoryview:
        """Counted as it comes, since it may be chunked or compressed."""
        parts, size, stream = [], 0, request.content
        timer = self._loop.call_later(_SECONDS_FOR_A_BODY, _give_up_on, stream)
        try:
            while part := await stream.readany():
                self._require_small(size := size + len(part))
                self._hold(len(part), held)
                parts.append(part)
        finally:
            timer.cancel()
        # Padded, so that a tensor after a JSON header is aligned and needs no copy.
        padding = -_header_length(request, 0) % 16
        return memoryview(b"".join([bytes(padding), *parts]))[padding:]

    async def _convert(self, is_light: bool, function: Callable[..., Any], *arguments: Any) -> Any:
        if is_light:
            return function(*arguments)
        return await self._loop.run_in_executor(self._converters, function, *arguments)


def _give_up_on(body: Any) -> None:
    body.set_exception(asyncio.TimeoutError())


def _text_bytes(request: web.Request, size: int, is_protocol: bool) -> int:
    if not is_protocol:
        return size if request.content_type in ("application/json", "text/csv") else 0
    return min(_header_length(request, size), size)


def _header_length(request: web.Request, default: int) -> int:
    length = request.headers.get(protocol.HEADER_LENGTH, "")
    return int(length) if length.isdecimal() else default


def _error(error: Exception) -> web.Response:
    if isinstance(error, _Refusal):
        status, message = error.status, error.reason
    elif isinstance(error, asyncio.TimeoutError):
        status, message = 408, f"the body took over {_SECONDS_FOR_A_BODY} s to arrive"
    elif isinstance(error, MemoryError):
        status, message = 503, "the server is out of memory"
    else:
        status = 400 if isinstance(error, _BAD_REQUESTS) else 500
        message = (str(error).strip() or repr(error)).splitlines()[-1]
    headers = {"Retry-After": "1"} if status == 503 else {}
    return web.json_response({"error": message[:2000]}, status=status, headers=headers)


async def _unknown(request: web.Request) -> web.Response:
    return _error(_Refusal(404, f"nothing answers {request.method} {request.path}"))


def serve(flags: Namespace, load: Any) -> int:
    if not 0 <= flags.port <= 65535:
        raise ValueError(f"there is no port {flags.port}")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    gc.freeze()  # a collection would otherwise stall requests to go through every module
    uvloop.run(Server(flags, load).run())
    return 0
