"""Prints the figures of docs/production.md: `score` and `serve` beside a bare Predictor.

python -m tests.benchmarks.production [score] [serve] [soak] [--keep FOLDER] [--tiny]

Rates are by CPU time, of the command's process and of a Predictor with one thread to a call, so clients and
other programs on the same cores do not count.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from subgraph_ext import Predictor, native

COMMAND = [sys.executable, "-m", "subgraph_ext.tools.cli"]
FLAGS = ["--resize", "256", "--crop", "224", "--mean", "0.45", "--std", "0.225"]
X = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)


def compiled(name, folder):
    if not (folder / f"{name}-symbol.json").exists():
        subprocess.run([*COMMAND, "optimize", f"zoo:{name}", folder, *FLAGS], check=True)
    return folder / name


def bare_seconds(predictor, calls):
    """With a caller on each core, as the commands have."""
    with ThreadPoolExecutor(native.describe()["threads"]) as pool:
        list(pool.map(predictor, [X] * 4))
        start = time.process_time()
        list(pool.map(predictor, [X] * calls))
    return (time.process_time() - start) / calls


def score_once(*words):
    """Its CPU time, and its peak megabytes."""
    report = (
        "print(time.process_time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    code = f"import sys, time; from subgraph_ext.tools.cli import main; assert not main(sys.argv[1:]); {report}"
    said = subprocess.check_output([sys.executable, "-c", code, "score", *words, *FLAGS, "--force"])
    seconds, peak = said.split()[-2:]
    return float(seconds), int(peak) / 1024


def score(folder, scratch, tiny):
    import cv2

    prefix = compiled("squeezenet1.1" if tiny else "resnet50_v1", folder)
    predictor, random, figures = Predictor(prefix, threads=1), np.random.default_rng(0), []
    smooth = cv2.resize(random.uniform(20, 235, (24, 32, 3)), (500, 375))
    content = cv2.imencode(".jpg", np.uint8(smooth + random.uniform(-20, 20, smooth.shape)))[1]
    few, bare = 2 if tiny else 40, []
    for count in (few, 10 * few):
        (photos := scratch / f"photos{count}").mkdir()
        for index in range(count):
            (photos / f"{index}.jpg").write_bytes(content)
        bare.append(bare_seconds(predictor, few))
        figures.append(score_once(prefix, photos, scratch / "out.npy"))
    (short, small), (long, large) = figures
    each = (long - short) / (9 * few)
    bare = np.mean([*bare, bare_seconds(predictor, few)])
    print(
        f"score, {prefix.name}: {1e3 * each:.1f} ms for each further photograph, {bare / each:.0%} of "
        f"the bare rate, and {10 * few * bare / long:.0%} from start to exit; peak {small:.0f} MB "
        f"for {few}, {large:.0f} MB for {10 * few}"
    )


@contextlib.contextmanager
def serving(prefix, *flags):
    command = [*COMMAND, "serve", prefix, "--port", "0", *flags]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            yield server.stdout.readline().strip().rpartition("/")[2], server.pid
        finally:
            server.terminate()


def usage(pid):
    """CPU seconds, and resident megabytes."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    ticks = int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK"), int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def infer(connection, model, name, x):
    """The status and the output's numbers."""
    tensor = {"name": name, "shape": x.shape, "datatype": "FP32"}
    tensor["parameters"] = {"binary_data_size": x.nbytes}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    length = "Inference-Header-Content-Length"
    connection.request("POST", f"/v2/models/{model}/infer", head + x.tobytes(), {length: len(head)})
    response = connection.getresponse()
    body = response.read()
    return response.status, np.frombuffer(body[int(response.getheader(length, len(body))) :], "f")


def with_eight_clients(address, client):
    def connected(seed):
        with contextlib.closing(http.client.HTTPConnection(address)) as connection:
            return client(connection, seed)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(connected, range(8)))


def serve(folder, scratch, tiny):
    prefix = compiled("squeezenet1.1" if tiny else "mobilenetv2_1.0", folder)
    predictor, calls = Predictor(prefix, threads=1), 2 if tiny else 15

    def client(connection, seed):
        times = [time.perf_counter()]
        for _ in range(calls):
            assert infer(connection, prefix.name, predictor.inputs[0].name, X)[0] == 200
            times.append(time.perf_counter())
        return np.diff(times)

    with serving(prefix) as (address, pid):
        with_eight_clients(address, client)
        start, bare, waits = usage(pid)[0], [], []
        for _ in range(2 if tiny else 10):
            bare.append(bare_seconds(predictor, 8 * calls))
            waits += with_eight_clients(address, client)
        each = (usage(pid)[0] - start) / np.size(waits)
    median, tail = 1e3 * np.percentile(waits, (50, 99))
    print(
        f"serve, {prefix.name}: {1e3 * each:.2f} ms for each request, {np.mean(bare) / each:.0%} of "
        f"the bare rate; median {median:.1f} ms, 99th percentile {tail:.1f} ms"
    )


def soak(folder, scratch, tiny):
    """Every tenth request is bad. Meanwhile two models replace each other, and some copies are cut."""
    from subgraph_ext.testing.builder import Builder

    versions, weights = [], []
    for b in map(Builder, (0, 1)):
        model = b.model(b.dense(b.input((1, 8)), 8)).optimized("onednn_ext", {})[0]
        files = model.save(scratch / "m")
        versions.append([Path(each).read_bytes() for each in files])
        weights.append(Predictor(files[0])(np.eye(9, 8)))
    versions.append([versions[0][0], versions[0][1][:-20]])
    bias, matrix = np.array(weights)[:, 8:], np.array(weights)[:, :8]
    calls, sizes, done, answered = 10 if tiny else 1250, [], threading.Event(), Counter()

    def replace_files():
        for contents in itertools.cycle(versions):
            for path, content in zip(files, contents):
                Path(path).write_bytes(content)
            if done.wait(1.2):
                return

    def client(connection, seed):
        for index, x in enumerate(np.random.default_rng().random((calls, 1, 8), np.float32)):
            if index % 10 == 0:
                bad = [("m", "x0", x[:, :5]), ("m", "y", x), ("m", "x0", np.float64(x))]
                assert infer(connection, *bad[index % 3])[0] == 400
                continue
            status, answer = infer(connection, "m", "x0", x)
            errors = np.abs(answer - (x @ (matrix - bias) + bias)).max((1, 2))
            assert status == 200 and errors.min() < 1e-4, "another's answer"
            answered[errors.argmin()] += 1

    with serving(files[0], "--max-batch", "8") as (address, pid), ThreadPoolExecutor() as pool:
        writer = pool.submit(replace_files)
        try:
            for _ in range(10):
                with_eight_clients(address, client)
                sizes.append(f"{usage(pid)[1]:.1f}")
        finally:
            done.set()
        writer.result()
        with contextlib.closing(http.client.HTTPConnection(address)) as connection:
            connection.request("GET", "/metrics")
            metrics = connection.getresponse().read().decode()
    loads = dict(re.findall(r'loads_total.*outcome="(\w+)"} (\d+)', metrics))
    print(
        f"{80 * calls} requests, of which the two models answered {[*answered.values()]}; loads: "
        f"{loads}; MB after each tenth: {' '.join(sizes)}"
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["score", "serve", "soak"])
    parser.add_argument("--keep", type=Path, help="a folder in which the models stay")
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in arguments.parts:
            globals()[part](arguments.keep or Path(scratch), Path(scratch), arguments.tiny)


if __name__ == "__main__":
    main()
