"""Runs saved models on request, in a process of its own, for the benchmarks that compare processes.

The process uses only the public interface, so that any release can be the one it imports.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np


class Worker:
    def __init__(self, python=sys.executable, **variables):
        unset = ("PYTHONPATH", "OMP_NUM_THREADS", "MXNET_SUBGRAPH_BACKEND")
        environment = {key: value for key, value in os.environ.items() if key not in unset}
        self._process = subprocess.Popen(
            [python, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
            env={**environment, **{key: str(value) for key, value in variables.items()}},
        )  # fmt: skip

    def send(self, request, *arguments):
        print(json.dumps([request, *arguments], default=str), file=self._process.stdin, flush=True)

    def receive(self):
        return json.loads(self._process.stdout.readline())

    def ask(self, *request):
        self.send(*request)
        return self.receive()

    def close(self):
        self._process.communicate()


def save(model, folder):
    model.save(Path(folder, "model"))
    np.savez(Path(folder, "samples"), **{key: x.asnumpy() for key, x in model.samples.items()})


class Server:
    def load(self, folder, options):
        """With None for `options`, MXNet's own fusion runs the model. Gives a digest of the result."""
        import mxnet as mx

        import subgraph_ext

        is_v2 = mx.__version__ >= "2"
        self._array = mx.np.array if is_v2 else mx.nd.array
        samples = dict(np.load(f"{folder}/samples.npz"))
        self._samples = [self._array(each) for each in samples.values()]
        files = f"{folder}/model-symbol.json", list(samples), f"{folder}/model-0000.params"
        self._block = mx.gluon.SymbolBlock.imports(*files)
        if options is None:
            flags = {"static_alloc": True, "static_shape": True}
            self._block.optimize_for(*self._samples, backend="MKLDNN", **flags)
        else:
            self._block = subgraph_ext.optimize(self._block, *self._samples, **options)
        self._fresh = 0
        return self._call(self._samples).ravel()[:1000].tolist()

    def _call(self, inputs):
        outputs = self._block(*inputs)
        return (outputs[0] if isinstance(outputs, (list, tuple)) else outputs).asnumpy()

    def time(self, seconds, new_sizes=False):
        """The time of each call. With `new_sizes`, no image has the size of any of the last 200."""
        times = []
        end = time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < end:
            inputs = self._samples
            if new_sizes:
                self._fresh += 1
                size = (60 + self._fresh % 13, 60 + self._fresh % 17)
                inputs = [self._array(np.ones((1, 3, *size), np.float32))]
            start = time.perf_counter()
            self._call(inputs)
            times.append(time.perf_counter() - start)
        return times


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Cannot decide type")
    server = Server()
    for line in sys.stdin:
        name, *given = json.loads(line)
        print(json.dumps(getattr(server, name)(*given)), flush=True)
