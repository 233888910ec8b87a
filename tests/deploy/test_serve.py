"""`subgraph-ext serve`, on the loopback address."""

import asyncio
import contextlib
import http.client
import io
import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from deploy.conftest import table_model
from helpers import assert_close

from subgraph_ext import Predictor
from subgraph_ext.deploy.models import Model
from subgraph_ext.deploy.server.batching import Batcher
from subgraph_ext.deploy.server.repository import Served

pytestmark = pytest.mark.one_host
pytest.importorskip("aiohttp", reason="needs the 'serve' extra")
X = np.array([[1, 2, 3], [0.5, 0, -1]], np.float32)
JSON = {"Content-Type": "application/json"}


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log
        self.address = process.stdout.readline().strip().removeprefix("serving on http://")
        assert self.address.startswith("127.0.0.1:"), log.read_text()

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection(self.address, timeout=60))

    def __call__(self, path, body=None, headers=JSON):
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def begin(self, connection, path, body):
        """Sends all but the last byte."""
        connection.putrequest("POST", path)
        for header in {**JSON, "Content-Length": len(body)}.items():
            connection.putheader(*header)
        connection.endheaders(body[:-1])


@contextlib.contextmanager
def serving(path, log, *flags):
    command = [sys.executable, "-m", "subgraph_ext.tools.cli", "serve", path, "--port", "0", *flags]
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, text=True) as process,
    ):
        try:
            yield Server(process, log)
        finally:
            process.kill()


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "log"
    with serving(models, log, "--max-batch", "8", "--max-body", "1") as running:
        yield running


def test_tritons_client_works_unchanged(server, models):
    triton = pytest.importorskip("tritonclient.http", reason="needs tritonclient")
    client = triton.InferenceServerClient(server.address)
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("table")
    assert not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("table", "1")["inputs"] == [
        {"name": "x0", "datatype": "FP32", "shape": [-1, 3]}
    ]
    expected = Predictor(models / "pair")(X, [3, 4])
    for binary, compressed in (
        (True, {}),
        (False, {}),
        (True, {"request_compression_algorithm": "gzip"}),
    ):
        inputs = [triton.InferInput("x1", [2], "INT64"), triton.InferInput("x0", [2, 3], "FP32")]
        inputs[0].set_data_from_numpy(np.array([3, 4]), not binary)
        inputs[1].set_data_from_numpy(X, binary)
        for outputs in (None, [triton.InferRequestedOutput("twice_output", binary)]):
            result = client.infer(
                "pair",
                inputs,
                outputs=outputs,
                request_id="7",
                **compressed,
            )
            assert result.get_response()["id"] == "7" and result.as_numpy(
                "twice_output"
            ).tolist() == [6, 8]
            assert outputs or np.allclose(result.as_numpy("share_output"), expected[0])
    with pytest.raises(triton.InferenceServerException, match="'x0' is missing"):
        client.infer("pair", inputs[:1])
    client.close()
    assert "'pair' are not joined, since an item's 'share_output' depends" in server.log.read_text()
    assert "'table' are not joined" not in server.log.read_text()


def test_sagemakers_bodies(server, models, photos):
    def invoke(name, kind, body, accept="*/*"):
        status, answer = server(
            f"/models/{name}/invoke", body, {"Content-Type": kind, "Accept": accept}
        )
        assert status == 200, answer
        return answer

    expected = Predictor(models / "table")(X)
    np.save(file := io.BytesIO(), np.asfortranarray(X, np.float64))
    for body in (X.tolist(), {"x0": X.tolist()}, {"instances": X.tolist()}):
        assert_close(
            np.float32(json.loads(invoke("table", "application/json", json.dumps(body)))), expected
        )
    text = invoke("table", "text/csv; charset=utf-8", "1,2,3\n0.5,0,-1\n", "text/csv")
    assert_close(np.loadtxt(io.BytesIO(text), np.float32, delimiter=","), expected)
    answer = invoke("table", "application/x-npy", file.getvalue(), "application/x-npy")
    assert_close(np.load(io.BytesIO(answer)), expected)
    model = Model(Predictor(models / "photo"), {})
    for name, kind in (("grey.Jpg", "image/jpeg"), ("clear.PNG", "image/png")):
        content = (photos / name).read_bytes()
        scores = model.predictor(model.preparation(content)[None])
        assert_close(np.float32(json.loads(invoke("photo", kind, content))), scores)
    assert server("/ping")[0] == 200
    assert b'subgraph_ext_requests_total{model="photo",status="200"} 2.0' in server("/metrics")[1]


def test_a_bad_request_gets_its_cause(server):
    def tensor(**changes):
        entry = {"name": "x0", "shape": [1, 3], "datatype": "FP32", "data": [1, 2, 3], **changes}
        return json.dumps({"inputs": [entry]})

    np.save(file := io.BytesIO(), np.array([{}]))
    infer, invoke = "/v2/models/table/infer", "/models/table/invoke"
    for path, body, headers, status, cause in [
        (infer, "[" * 100_000, JSON, 400, "not JSON"),
        (infer, "[]", JSON, 400, "'inputs'"),
        (infer, tensor(name="y"), JSON, 400, "'y' is not one of them"),
        (infer, tensor(shape=[3, 1]), JSON, 400, "does not fit"),
        (infer, tensor(shape=[2**30, 3]), JSON, 400, "has 3 numbers"),
        (infer, tensor(data=[1, "2", None]), JSON, 400, "must be numbers"),
        (infer, tensor(datatype="UINT8", data=[1, 2, 300]), JSON, 400, "cannot hold"),
        (infer, tensor(parameters={"binary_data_size": 12}), JSON, 400, "has 0 left"),
        (infer, tensor(), {"Inference-Header-Content-Length": "-1"}, 400, "not a size"),
        (invoke, "1,2,3\n1,x,3", {"Content-Type": "text/csv"}, 400, "line 2, column 2"),
        (invoke, file.getvalue(), {"Content-Type": "application/x-npy"}, 400, "holds object"),
        (invoke, b"\xff\xd8", {"Content-Type": "image/jpeg"}, 400, "--resize"),
        (invoke, "", {}, 400, "Content-Type must be"),
        ("/invocations", "[]", JSON, 400, "name one of the models"),
        ("/v2/models/other/infer", "{}", JSON, 404, "no model 'other'"),
        ("/v2/models/other", None, JSON, 404, "no model 'other'"),
        (infer, None, JSON, 404, "nothing answers GET"),
        (infer, b"", {"Content-Length": str(2**30)}, 413, "1 MiB"),
        (infer, iter([bytes(1 << 19)] * 3), JSON, 413, "1 MiB"),
    ]:
        found, answer = server(path, body, headers)
        assert found == status and cause in json.loads(answer)["error"], (cause, answer)
    assert "Traceback" not in server.log.read_text()


def test_waiting_requests_are_joined_and_each_gets_its_own_answer(models, monkeypatch):
    model, sizes = Model(Predictor(models / "table"), {}), []
    random, gate = np.random.default_rng(0), threading.Event()
    inputs = [random.random(shape) for shape in [(9, 3), (1, 3), (1, 2), (2, 3), (2, 3), (1, 3)]]
    monkeypatch.setattr(Model, "__call__", lambda self, x: gate.wait() and [self.predictor(x)])

    async def ask():
        with contextlib.closing(Batcher(1, lambda name, size: sizes.append(size))) as batcher:
            futures = [batcher.submit(Served("table", model, 4), {"x0": each}) for each in inputs]
            gate.set()
            return await asyncio.gather(*futures)

    answers = asyncio.run(ask())
    assert "does not fit" in str(answers.pop(2)) and inputs.pop(2).size
    assert_close([each[0] for each in answers], list(map(model.predictor, inputs)))
    assert sizes == [1, 3, 1, 1]


def test_json_has_null_for_nan(server):
    def strictly(answer):
        return json.loads(answer[1], parse_constant=lambda name: pytest.fail(name))

    assert strictly(server("/models/table/invoke", "[[NaN, 1, 2]]")) == [[None, None]]
    tensor = {"name": "x0", "shape": [1, 3], "datatype": "FP32", "data": [np.nan, 1, 2]}
    answer = strictly(server("/v2/models/table/infer", json.dumps({"inputs": [tensor]})))
    assert answer["outputs"][0]["data"] == [None, None]


def test_reloading_a_full_queue_and_stopping(models, tmp_path):
    for path in models.glob("table-*"):
        shutil.copy(path, tmp_path)
    old, body, done = (
        Predictor(tmp_path / "table")(X),
        json.dumps(X.tolist()).encode(),
        threading.Event(),
    )
    retrained = table_model(seed=1).optimized("onednn_ext", {})[0]
    new = Predictor(retrained)(X)

    def answer():
        status, text = server("/invocations", body)
        assert status == 200 and any(np.allclose(json.loads(text), each) for each in (old, new))
        return json.loads(text)

    def keep_asking():
        while not done.wait(0.005):
            answer()

    with serving(tmp_path / "table", tmp_path / "log", "--max-queue", "2") as server:
        with ThreadPoolExecutor(1) as pool:
            client = pool.submit(keep_asking)
            try:
                params = tmp_path / "table-0000.params"
                params.write_bytes(params.read_bytes()[:-20])
                wait_until(lambda: "the one before goes on serving" in server.log.read_text())
                assert np.allclose(answer(), old)
                retrained.save(tmp_path / "table")
                wait_until(lambda: np.allclose(answer(), new))
            finally:
                done.set()
            client.result()
        with server.connect() as first, server.connect() as second:
            for connection in (first, second):
                server.begin(connection, "/invocations", body)
            wait_until(lambda: b'in_hand{model="table"} 2.0' in server("/metrics")[1])
            assert server("/invocations", body)[0] == 503
            server.process.send_signal(signal.SIGTERM)
            time.sleep(0.2)
            for connection in (first, second):
                connection.send(body[-1:])
                assert np.allclose(json.load(connection.getresponse()), new)
        assert server.process.wait(60) == 0
