"""The long run loses no seed to a crash, a hang or a restart."""

import importlib
from collections import Counter

import differential
import pytest

TRIAL = """
import os, pathlib, signal, time

def trial(seed, shrinks):
    with pathlib.Path(__file__).with_name("tried").open("a") as file:
        print(seed, file=file)
    assert seed != 1, "seed 1 is wrong"
    if seed == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    if seed == -1:
        time.sleep(1000)
    return "right"
"""


@pytest.fixture
def trial(tmp_path, monkeypatch):
    (tmp_path / f"{tmp_path.name}.py").write_text(TRIAL)
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module(tmp_path.name).trial


def test_a_run_survives_a_crash_and_is_resumed(trial, tmp_path, capsys):
    log = tmp_path / "log"
    assert differential.run(trial, range(4), log) == Counter(right=2, wrong=1, crashed=1)
    assert "seed 2 crashed with exit code -9" in capsys.readouterr().out
    assert differential.run(trial, range(6), log) == Counter(right=4, wrong=1, crashed=1)
    assert (tmp_path / "tried").read_text().split() == list("012345")


def test_a_hang_is_a_verdict(trial):
    assert list(differential.verdicts(trial, [-1], patience=0.2)) == [(-1, "hung", "seed -1 hung")]


def test_shards_share_out_the_seeds():
    parts = [range(10)[differential.shard(f"{index}/3")] for index in (1, 2, 3)]
    assert sorted(seed for part in parts for seed in part) == list(range(10))
