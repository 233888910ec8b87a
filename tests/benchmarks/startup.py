"""Prints the figures of docs/deployment.md: the first answer beside ONNX Runtime's, and workers.

python -m tests.benchmarks.startup [--keep FOLDER] [MODEL ...]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

OPEN = {
    "ours": "import subgraph_ext; run = subgraph_ext.Predictor('{prefix}')",
    "ours, with oneDNN loaded": "import ctypes, subgraph_ext\n"
    "ctypes.CDLL(subgraph_ext.lib_path().replace('libsubgraph_ext.so', 'libsubgraph_ext_onednn.so'))\n"
    "run = subgraph_ext.Predictor('{prefix}')",
    "ONNX Runtime": "import onnxruntime as ort; ort.disable_telemetry_events()\n"
    "session = ort.InferenceSession('{prefix}.onnx', providers=['CPUExecutionProvider'])\n"
    "run = lambda x: session.run(None, {{session.get_inputs()[0].name: x}})[0]",
}
FIRST_ANSWER = """
import numpy as np
{open}
answer = run(np.load('{prefix}.npy'))
peak = open('/proc/self/status').read().partition('VmHWM:')[2].split()[0]
print(int(peak) / 1024, answer.argmax(), flush=True)
"""
WORKERS = """
import os, signal, numpy as np, subgraph_ext
run, x = subgraph_ext.Predictor('{prefix}'), np.load('{prefix}.npy')
ready, tell = os.pipe()
workers = []
for _ in range({count}):
    if not (pid := os.fork()):
        for _ in range(20):
            run(x)
        os.write(tell, b'.')
        signal.pause()
    workers.append(pid)
    os.read(ready, 1)
sizes = [open(f'/proc/{{pid}}/smaps_rollup').read().partition('Pss:')[2] for pid in ['self', *workers]]
print(sum(int(size.split()[0]) for size in sizes) / 1024)
for pid in workers:
    os.kill(pid, signal.SIGTERM)
"""


def save(name, prefix):
    from mxnet_onnx import export_by_mxnet

    from subgraph_ext.api.model import as_model
    from subgraph_ext.tools import zoo

    block, x = zoo.zoo_block(name)
    model = as_model(block, [x])
    model.optimized("onednn_ext", {})[0].save(prefix)
    export_by_mxnet(model, Path(f"{prefix}.onnx"))
    np.save(f"{prefix}.npy", x.asnumpy())


def first_answer(how, prefix):
    """Milliseconds from before the process starts, its peak megabytes, and the top class."""
    code = FIRST_ANSWER.format(open=OPEN[how].format(prefix=prefix), prefix=prefix)
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        peak, top = process.stdout.readline().split()
        return 1e3 * (time.perf_counter() - start), float(peak), int(top)


def report(name, prefix):
    rounds = [[first_answer(how, prefix) for how in OPEN] for _ in range(10)][1:]
    assert len({top for turns in rounds for _, _, top in turns}) == 1, "the answers differ"
    medians = [
        [statistics.median(turns[index][figure] for turns in rounds) for figure in (0, 1)]
        for index in range(len(OPEN))
    ]
    for how, (took, peak) in zip(OPEN, medians):
        ratios = f"{took / medians[-1][0]:.2f}x, {peak / medians[-1][1]:.2f}x"
        print(f"{name}, {how}: {took:.0f} ms, {peak:.0f} MB ({ratios})", flush=True)
    one, four = (
        float(
            subprocess.check_output([sys.executable, "-c", WORKERS.format(prefix=prefix, count=n)])
        )
        for n in (1, 4)
    )
    print(f"{name}, a parent and its workers: {one:.0f} MB with one, {four:.0f} MB with four "
          f"({four / one:.2f}x)", flush=True)  # fmt: skip


def report_overhead(prefix):
    import subgraph_ext
    from subgraph_ext.testing.builder import Builder

    b = Builder()
    b.model(b.dense(b.input((1, 8)), 8)).optimized("onednn_ext", {})[0].save(prefix)
    predictor, x = subgraph_ext.Predictor(prefix), b.samples["x0"]
    seconds = statistics.median(timeit.repeat(lambda: predictor(x), number=1000, repeat=21))
    print(f"a call of one 8x8 layer: {1e3 * seconds:.1f} us")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*", default=["mobilenetv2_1.0", "resnet50_v1"])
    parser.add_argument("--keep", help="a folder in which the models' files stay for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # As after pip, every module's bytecode is at hand once the first round is over.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = folder
        for name in arguments.models:
            prefix = Path(arguments.keep or folder, name).resolve()
            if not Path(f"{prefix}.npy").exists():
                save(name, prefix)
            report(name, prefix)
        report_overhead(Path(folder, "tiny"))


if __name__ == "__main__":
    main()
