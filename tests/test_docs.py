"""The examples in the docs run, and the generated table is current."""

import importlib.util
import re
import shlex

import operators_table
import pytest
from helpers import ROOT, python, small_net

from subgraph_ext.api.model import as_model
from subgraph_ext.tools.cli import main

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_a_pages_python_runs(page, tmp_path):
    code = "\n".join(blocks(page, "python"))
    if "export_onnx" in code and not importlib.util.find_spec("onnxruntime"):
        pytest.skip("the extra [onnx] is not installed")
    (tmp_path / "test_page.py").write_text(code)
    runner = (
        "import pytest; raise SystemExit(pytest.main(['-q', 'test_page.py']))"
        if "class Test" in code
        else "import test_page"
    )
    python(runner, cwd=tmp_path, timeout=300)


def test_the_commands_for_saved_models_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, x = small_net()
    as_model(net, [x]).save("model")
    lines = [line for block in blocks(ROOT / "docs/tools.md", "sh") for line in block.splitlines()]
    assert len(lines) >= 6
    for line in lines:
        assert main(shlex.split(line)[1:]) == 0, line


def test_the_table_of_operators_is_current():
    assert (ROOT / "docs/operators.md").read_text() == operators_table.markdown(), (
        "run: python -m tests.operators_table > docs/operators.md"
    )


def test_links_and_named_tests_exist():
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    for page in PAGES:
        text = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)  # a C++ lambda is no link
        assert all(
            (page.parent / target).exists() for target in re.findall(r"\]\(([^):#]+)[#)]", text)
        ), page
        assert [
            name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in sources
        ] == []
