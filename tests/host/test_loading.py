"""What an installed wheel does for scripts that never import it."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, python

import subgraph_ext

MXNET = Path(importlib.util.find_spec("mxnet").submodule_search_locations[0])
USE = """
    import json, mxnet as mx
    def used(backend, **options):
        x = mx.nd.ones((2, 2))
        symbol = mx.sym.cos(mx.sym.sin(mx.sym.log(mx.sym.exp(mx.sym.var("x")))))
        symbol = symbol.optimize_for(backend, {"x": x}, **options)
        assert abs(mx.nd.CachedOp(symbol)(x).asnumpy() - 0.666367).max() < 1e-5
        return [node["op"] for node in json.loads(symbol.tojson())["nodes"][1:]]
"""


@pytest.fixture(scope="module")
def chains(tmp_path_factory):
    path = tmp_path_factory.mktemp("home") / "my libs" / "libchains.so"
    path.parent.mkdir()
    subprocess.run(
        [ROOT / "examples/cpp_backend/build.sh", path],
        env={**os.environ, "PYTHON": sys.executable},
        check=True,
    )
    return path


def test_a_script_that_imports_only_mxnet_imports_the_pipeline_when_it_compiles():
    code = """
    import sys
    print("subgraph_ext.partition.pipeline" in sys.modules, used("onednn_ext"))
    """
    assert python(USE + code).stdout.strip() == "False ['_onednn_ext']"


def test_a_start_without_mxnet_imports_nothing_else():
    code = """
        import sys
        watched = ("subgraph_ext", "numpy", "ctypes", "networkx", "json")
        print(*(name for name in sys.modules if name.split(".")[0] in watched))
    """
    modules = ["subgraph_ext", "subgraph_ext._startup", "subgraph_ext.settings"]
    assert sorted(python(code).stdout.split()) == modules


@pytest.mark.parametrize("order", ["subgraph_ext, mxnet", "mxnet, subgraph_ext"])
def test_one_variable_turns_loading_off_until_we_are_imported(order, chains):
    maps = "'libsubgraph_ext' in (maps := open('/proc/self/maps').read()), 'libchains' in maps"
    off = {"SUBGRAPH_EXT_AUTOLOAD": 0, "MXNET_EXT_LIBS": chains}
    assert python(f"import mxnet; print({maps})", **off).stdout.split() == ["False", "False"]
    result = python(f"    import {order}{USE}    print({maps}, used('onednn_ext'))", **off)
    assert result.stdout.split() == ["True", "False", "['_onednn_ext']"]


def test_every_spelling_of_a_path_loads_once(chains):
    home = chains.parents[1]
    entries = [
        "",
        "my libs/libchains.so",
        "~/my libs/libchains.so",
        " ",
        chains,
        chains.parent,
        subgraph_ext.lib_path(),
        "",
    ]
    code = (
        USE
        + "    print(used('chains'), used('onednn_ext'))\n    mx.library.load(__import__('subgraph_ext').lib_path())"
    )
    result = python(code, cwd=home, HOME=home, MXNET_EXT_LIBS=":".join(map(str, entries)))
    assert (
        result.stdout.strip() == "['_chain', '_chain'] ['_onednn_ext']"
        and "Warning" not in result.stderr
    )


def test_bad_entries_are_named_and_the_others_still_load(chains, tmp_path):
    (tmp_path / "text.so").write_text("no library")
    (tmp_path / "old.c").write_text("int _opVersion(void) { return 10; }")
    subprocess.run(["cc", "-shared", "-fPIC", "old.c", "-o", "old.so"], cwd=tmp_path, check=True)
    bad = {
        tmp_path / "absent.so": "there is no such file",
        tmp_path / "text.so": "it is not an MXNet extension",
        next(MXNET.glob("libgfortran*")): "it is not an MXNet extension",
        MXNET / "libmxnet.so": "it is not an MXNet extension",
        tmp_path / "old.so": "it has extension ABI version 10",
    }
    result = python(
        USE + "    print(used('chains'))", MXNET_EXT_LIBS=":".join(map(str, [*bad, chains]))
    )
    for path, reason in bad.items():
        assert f"MXNET_EXT_LIBS: cannot load {path}: {reason}" in result.stderr
    assert "_chain" in result.stdout


def test_another_librarys_backend_through_the_variable_and_after_ours(chains):
    python(
        """
        from helpers import *
        from subgraph_ext.testing.builder import Builder
        b = Builder()
        model = b.model(mx.sym.cos(mx.sym.sin(b.conv(b.input((1, 3, 4, 4))))))
        executor = bind(model.symbol, model.arrays)
        assert_close(executor.forward(), model.run())
        assert ops(executor.get_optimized_symbol()) == ["Convolution", "_chain"]
        both = model.optimized("chains", {})[0].optimized("onednn_ext", {})[0]
        assert ops(both.symbol) == ["_onednn_ext", "_chain"]
        assert_close(both.run(), model.run())
        """,
        MXNET_EXT_LIBS=chains,
        MXNET_SUBGRAPH_BACKEND="chains",
    )


def test_a_librarys_compile_hook_consumes_args_and_aux(chains, tmp_path):
    python(
        """
        from helpers import *
        net, x = small_net()
        expected = net(x).asnumpy()
        report = subgraph_ext.explain(net, x, backend="norms")
        assert [(each["operator"], len(each["frozen"])) for each in report["regions"]] == [("_norm", 4)]
        live = subgraph_ext.explain(net, x, backend="norms", freeze=False)
        assert "its weights are not constants" in str(live) and not live["regions"]
        assert subgraph_ext.check(net, x, backend="norms,onednn_ext")["ok"]

        net.optimize_for(x, backend="norms")
        assert_close(net(x), expected)
        net.export("model")
        saved = mx.sym.load("model-symbol.json")
        assert saved.list_auxiliary_states() == []
        assert len(saved.list_arguments()) == 1 + 3 * 2 + 1, "the input, three layers, the artifact"
        assert_close(subgraph_ext.load("model")(x), expected)
        """,
        cwd=tmp_path,
        MXNET_EXT_LIBS=chains,
    )


def mirror_of_mxnet(folder):
    (folder / "mxnet").mkdir()
    for entry in MXNET.iterdir():
        (folder / "mxnet" / entry.name).symlink_to(entry)
    return folder / "mxnet"


def test_libraries_beside_libmxnet(chains, tmp_path):
    beside = mirror_of_mxnet(tmp_path)
    shutil.copy(chains, beside)
    (tmp_path / "plain.c").write_text(
        "__attribute__((constructor)) void trap(void) { __builtin_trap(); }"
    )
    subprocess.run(
        ["cc", "-shared", "-fPIC", "plain.c", "-o", beside / "libneighbour.so"],
        cwd=tmp_path,
        check=True,
    )
    result = python(USE + "    print(used('chains'))", cwd=tmp_path)
    assert result.stdout.strip() == "['_chain', '_chain']" and "Warning" not in result.stderr


def test_an_unsupported_host_gets_a_message(tmp_path):
    (tmp_path / "mxnet.py").write_text("__version__ = '1.8.0'")
    result = python("import mxnet, subgraph_ext; subgraph_ext.optimize", cwd=tmp_path, check=False)
    assert result.stderr.count("supports MXNet 1.9.1 and 2.0.0b1, and this is MXNet 1.8.0") == 2


def test_a_plugin_wheel_publishes_a_backend(tmp_path):
    source = shutil.copytree(ROOT / "examples/plugin", tmp_path / "source")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path / "site", source],
        check=True,
    )
    assert (
        python(USE + "    print(used('stripes'))", PYTHONPATH=tmp_path / "site").stdout.count(
            "_CachedOp"
        )
        == 2
    )
