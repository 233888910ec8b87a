"""Imports run one way, and the framework does not know its own backend."""

import ast
import graphlib
import re

import pytest
from helpers import ROOT

import subgraph_ext

PACKAGE = ROOT / "subgraph_ext"
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports_of(module):
    """Pairs of a module and a name in it or None, wherever the import stands."""
    path = MODULES[module]
    folder = path.parent.relative_to(ROOT).parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((each.name, None) for each in node.names if each.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            above = folder[: len(folder) + 1 - node.level] if node.level else ()
            source = ".".join([*above, *filter(None, [node.module])])
            for each in node.names if source in MODULES else ():
                inner = f"{source}.{each.name}"
                yield (inner, None) if inner in MODULES else (source, each.name)


def test_no_import_runs_in_a_circle():
    needs = {module: {source for source, _ in imports_of(module)} for module in MODULES}
    assert "subgraph_ext.host.activation" in needs["subgraph_ext._startup"], "a lazy one"
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(MODULES)


@pytest.mark.parametrize("folder", ["graph", "partition", "host"])
def test_the_framework_does_not_know_the_onednn_backend(folder):
    for module, path in MODULES.items():
        if path.is_relative_to(PACKAGE / folder):
            assert not re.search("onednn_ext|NATIVE_OPERATOR|tuning_file", path.read_text()), path
            assert not any("onednn" in source for source, _ in imports_of(module)), path


def test_the_onednn_backend_uses_only_public_names_of_the_framework():
    used = {
        name if source == "subgraph_ext" else source.removeprefix("subgraph_ext.")
        for module in MODULES
        if module.startswith("subgraph_ext.onednn")
        for source, name in imports_of(module)
        if not source.startswith(("subgraph_ext.onednn", "subgraph_ext.ir"))
    }
    assert used - set(subgraph_ext.__all__) == {"native", "artifact", "sparing", "tuning_file"}


def reached_from(package):
    """The modules that a package imports, directly or not. Public names are imported lazily."""
    public = {name: f"subgraph_ext.{module}" for name, module in subgraph_ext._MODULE_OF.items()}
    found = [module for module in MODULES if f"{module}.".startswith(f"{package}.")]
    for module in found:
        for source, name in imports_of(module):
            source = public.get(name, source) if source == "subgraph_ext" else source
            found += [source] * (source not in found)
    return {module.split(".")[1] for module in found}


def test_the_steps_know_no_backend_no_host_and_no_native_library():
    assert reached_from("subgraph_ext.ir") == {"ir", "graph", "backend", "options", "settings"}


def test_the_onnx_writer_knows_neither_mxnet_nor_the_onednn_backend():
    assert not reached_from("subgraph_ext.exporting") & {"host", "onednn", "api"}


def test_native_includes_run_one_way():
    needs = {}
    for path in (ROOT / "lib_src").rglob("*.h"):
        name = str(path.relative_to(ROOT / "lib_src"))
        needs[name] = set(re.findall(r'#include "(.*)"', path.read_text()))
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(needs) > 20


def test_the_host_imports_nothing_above_it():
    above = {"automatic", "api", "serving", "tools", "checking", "testing"}
    for module in MODULES:
        if module.startswith("subgraph_ext.host"):
            assert not above & {f"{source}.".split(".")[1] for source, _ in imports_of(module)}, (
                module
            )
