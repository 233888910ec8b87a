import json

import pytest

from subgraph_ext.testing.hard_graphs import hard_graph
from subgraph_ext.tools.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """The command line, in a folder that holds a saved "model" of the input (2, 16, 9, 7)."""
    monkeypatch.chdir(tmp_path)
    hard_graph("cycle_through_mxnet").save("model")

    def command(*arguments, status=0):
        assert main(arguments) == status, capsys.readouterr()
        captured = capsys.readouterr()
        return json.loads(captured.out) if "--json" in arguments else captured.out + captured.err

    return command


@pytest.fixture
def contents(tmp_path):
    return lambda: {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
