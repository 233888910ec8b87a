"""Each vector kernel against a scalar float64 loop: see kernels/harness.cc."""

import re
import subprocess
import warnings

import pytest
from native.compiler import ROOT, compile_program

import subgraph_ext

SOURCES = ROOT / "tests/native/kernels"


@pytest.fixture(scope="module")
def run_tester(tmp_path_factory):
    sources = [path for path in sorted(SOURCES.glob("*.cc")) if path.name != "emulated.cc"]
    tester = compile_program(tmp_path_factory.mktemp("kernels") / "tester", *sources, "-O1")

    def run(library):
        done = subprocess.run([tester, library], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return dict(line.split(": ") for line in done.stdout.splitlines())

    return run


def kernels_in_table(source):
    table = (ROOT / "lib_src/kernels" / source).read_text()
    return set(re.findall(r"table\.(\w+)(?:\[\d\])? =", table)) - {"name"}


def test_every_kernel_of_the_library(run_tester):
    results = run_tester(subgraph_ext.lib_path())
    integers = {name: results.pop(name) for name in list(results) if name.startswith("int8")}
    assert "int8 baseline" in integers
    for result in integers.values():
        assert set(re.findall(r"(\w+)=\d+", result)) == kernels_in_table("integers.cc")
    assert set(results) == {"avx512", "avx2", "baseline"}
    assert results["baseline"].startswith("passed")
    for name, result in results.items():
        if not result.startswith("passed"):
            warnings.warn(f"the {name} kernels were {result}", stacklevel=1)
    tested = set(re.findall(r"(\w+)=\d+", " ".join(results.values())))
    # Only the AVX2 table skips zeros.
    lacking = set() if results["avx2"].startswith("passed") else {"sparse_gemm"}
    assert tested == kernels_in_table("kernels.cc") - lacking


def test_the_lanes_and_tiles_of_avx512_on_any_cpu(run_tester, tmp_path):
    flags = ["-O0", "-DSX_SANITIZED", "-Wno-psabi", "-fPIC", "-shared"]
    library = compile_program(tmp_path / "emulated.so", SOURCES / "emulated.cc", *flags)
    results = run_tester(library)
    assert results["emulated avx512"].startswith("passed") and "int8 avx512" in results
