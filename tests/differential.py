"""Compares random graphs or networks with MXNet, and prints each failure.

    python tests/differential.py FIRST_SEED COUNT [--networks] [--log FILE] [--shard 1/4]

The seeds run in a child process, so a crash or a hang is one more verdict. With --log, a run that
was stopped goes on where it was. Each host needs a log of its own; shards may share one.
"""

import argparse
import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path

FAILURES = ("wrong", "crashed", "hung")
SEEDS_FOR_A_CHILD = 1000  # MXNet keeps every primitive that it has made
FAILURES_TO_SHRINK = 3
PATIENCE = 600  # seconds


def onednn_case(seed):
    """A random choice among the oneDNN backend's options."""
    pick = random.Random(seed).choice
    options = {
        "select": pick(["all", "all", "size"]),
        "layout": pick(["auto", "auto", "nhwc", "blocked"]),
        "mode": pick(["graph"] * 9 + ["library"]),
        "winograd": pick([True, True, True, False]),
        "threads": pick([0, 1, 3]),
    }
    return pick(
        [("onednn_ext", {**options, "freeze": pick([True, True, False])})] * 7
        + [("onednn_ext_property", options)]
    )


def graph(seed, shrinks=True):
    from properties import with_rough_samples

    from subgraph_ext.testing.random_graphs import random_model

    model = with_rough_samples(random_model(seed), seed) if seed % 3 == 0 else random_model(seed)
    return _judged(model, *onednn_case(seed), seed, None, shrinks)


def network(seed, shrinks=True):
    from networks import network_case, random_network

    model, others = random_network(seed)
    return _judged(model, *network_case(seed), seed, others, shrinks)


def _judged(model, backend, options, seed, others, shrinks):
    from properties import assert_local, assert_saved_alike

    from subgraph_ext.testing.random_graphs import assert_right

    verdict = assert_right(model, backend, options, seed, others, shrinks)
    if verdict == "right" and seed % 5 < 2:
        assert_local(model, model.optimized(backend, options)[0], seed)
    if verdict == "right" and seed % 5 == 2 and (len(model.inputs) > 1 or seed % 4 == 0):
        assert_saved_alike(model, backend, options, seed)
    return verdict


def serve(trial, pipe):
    while request := pipe.recv():
        try:
            pipe.send((trial(*request), ""))
        except AssertionError as failure:
            pipe.send(("wrong", str(failure)))


def verdicts(trial, seeds, patience=PATIENCE):
    """Yields each seed, its verdict, and what there is to say about a failure."""
    context, waiting, failures = multiprocessing.get_context("spawn"), seeds[::-1], 0
    while waiting:
        pipe, childs_end = context.Pipe()
        child = context.Process(target=serve, args=(trial, childs_end), daemon=True)
        child.start()
        childs_end.close()
        for _ in range(min(SEEDS_FOR_A_CHILD, len(waiting))):
            seed = waiting.pop()
            try:
                pipe.send((seed, failures < FAILURES_TO_SHRINK))
                verdict, text = (
                    pipe.recv() if pipe.poll(patience) else ("hung", f"seed {seed} hung")
                )
            except (EOFError, ConnectionError):
                child.join()
                verdict, text = "crashed", f"seed {seed} crashed with exit code {child.exitcode}"
            failures += verdict in FAILURES
            yield seed, verdict, text
            if verdict in ("crashed", "hung"):
                break
        child.kill()
        child.join()


def run(trial, seeds, log=os.devnull):
    """Counts the verdicts on `seeds`, with those that the log holds already."""
    with open(log, "a+", buffering=1) as file:
        file.seek(0)
        lines = (line.rstrip().split(" ", 2) for line in file)
        known = {int(seed): verdict for name, seed, verdict in lines if name == trial.__name__}
        for seed, verdict, text in verdicts(trial, [seed for seed in seeds if seed not in known]):
            known[seed] = verdict
            file.write(f"{trial.__name__} {seed} {verdict}\n")
            if text:
                print(text, flush=True)
            elif sys.stderr.isatty():
                print(seed, end="\r", file=sys.stderr)
    return Counter(known[seed] for seed in seeds)


def shard(text):
    index, count = map(int, text.split("/"))
    if not 1 <= index <= count:
        raise ValueError(text)
    return slice(index - 1, None, count)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--networks", action="store_true", help="real blocks at real sizes")
    parser.add_argument("--log", type=Path, default=os.devnull, help="keeps each seed's verdict")
    parser.add_argument("--shard", type=shard, default="1/1", help="I/N: every Nth seed")
    given = parser.parse_args()
    os.environ.setdefault("SUBGRAPH_EXT_CHECK_MEMORY", "1")
    # MXNet's share of the work is cheapest on one thread. The option `threads` overrides this.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    seeds = range(given.first, given.first + given.count)[given.shard]
    start = time.monotonic()
    counts = run(network if given.networks else graph, seeds, given.log)
    used = os.times()
    print(
        f"{dict(counts)} in {time.monotonic() - start:.0f} s, "
        f"{used.children_user + used.children_system:.0f} s of CPU time"
    )
    return int(any(counts[failure] for failure in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
