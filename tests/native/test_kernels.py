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


def kernels_in_table():
    sources = (ROOT / "lib_src/kernels" / name for name in ("kernels.cc", "integers.cc"))
    filled = re.findall(r"table\.(\w+) =", "".join(path.read_text() for path in sources))
    products = {"gemm", "sparse_gemm", "thin_gemm", "gemv"}
    return products.union(filled) - {"name", "integer_name"}


@pytest.mark.one_host
def test_every_kernel_of_the_library(run_tester):
    results = run_tester(subgraph_ext.lib_path())
    assert set(results) == {"avx512_vnni", "avx512", "avx2", "baseline"}
    assert results["baseline"].startswith("passed")
    for name, result in results.items():
        if not result.startswith("passed"):
            warnings.warn(f"the {name} kernels were {result}", stacklevel=1)
    tested = set(re.findall(r"(\w+)=\d+", " ".join(results.values())))
    # The baseline skips no zeros, and has no narrow weights.
    lacking = set() if results["avx2"].startswith("passed") else {"sparse_gemm", "narrow_products"}
    assert tested == kernels_in_table() - lacking


@pytest.mark.one_host
def test_the_lanes_and_tiles_of_avx512_on_any_cpu(run_tester, tmp_path):
    flags = ["-O0", "-DSX_SANITIZED", "-Wno-psabi", "-fPIC", "-shared"]
    library = compile_program(tmp_path / "emulated.so", SOURCES / "emulated.cc", *flags)
    results = run_tester(library)
    assert results["emulated avx512"].startswith("passed")
