"""Runs on Arm, with the runtime-only wheel: the answers must be those that x86 gave.

python tests/arm/check.py MODELS HALF C_EXAMPLE...

Float32 is the same code on both CPUs, so each takes one HALF of the long run, 0 or 1.
"""

import subprocess
import sys
from pathlib import Path

import answers
import numpy as np
from saved_plans import saved_plans
from subgraph_ext_runtime import Predictor, native


def assert_close(actual, expected, name, tolerance=1e-4):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    scale = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=name)


def check_plans(version):
    for count, (attrs, frozen, inputs, outputs) in enumerate(saved_plans(version), 1):
        for actual, expected in zip(native.Runner(attrs, frozen)(inputs), outputs, strict=True):
            assert_close(actual, expected, f"plan {count} of format {version}")
    print(f"right: {count} plans of format {version}")


def check_model(prefix, inputs, outputs, tolerance=1e-4):
    given = Predictor(prefix)(*inputs)
    given = given if isinstance(given, list) else [given]
    for actual, expected in zip(given, outputs, strict=True):
        assert_close(actual, expected, prefix.name, tolerance)
    print("right:", prefix.name, flush=True)


def check_fixtures():
    for name in ("int8-2", "int8-2-mixed", "float16-2"):
        x, *outputs = np.load(answers.FIXTURES / f"{name}.npz").values()
        check_model(answers.FIXTURES / name, [x], outputs)
    saved = np.load(answers.FIXTURES / "signature-1.npz")
    check_model(answers.FIXTURES / "signature-1", [saved["x1"], saved["x0"]], [saved["y"]])


def check_long_run(folder, half):
    for index, path in enumerate(sorted(folder.glob("*.npz"))):
        # A sum that is off by one product shows at that tolerance.
        is_int8 = path.name.startswith("int8")
        if is_int8 or index % 2 == half:
            inputs, outputs = answers.saved_case(path)
            check_model(path.with_suffix(""), [inputs], outputs, 1e-6 if is_int8 else 1e-4)


def check_c_example(command, prefix):
    with np.load(f"{prefix}.npz") as saved:
        x, expected = saved["input data"], saved["arr_0"]
    arguments = f"{prefix}-symbol.json", f"{prefix}-0000.params", "x".join(map(str, x.shape))
    answer = subprocess.check_output([*command, *arguments], input=x.tobytes())
    assert_close(np.frombuffer(answer, np.float32), expected.ravel(), "the C example")
    print("right: the C example")


def main(models, half, *c_example):
    for version in (1, 2, "2-more", 3):
        check_plans(version)
    check_fixtures()
    check_c_example(c_example, Path(models, "classifier"))
    answers.main("subgraph_ext_runtime", models)
    check_long_run(Path(models, "long"), int(half))


if __name__ == "__main__":
    main(*sys.argv[1:])
