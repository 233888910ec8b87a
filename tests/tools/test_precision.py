"""What the tools do with calibration data, and with a backend that states a tolerance."""

import numpy as np
import pytest
from helpers import small_net

import subgraph_ext
from subgraph_ext.accuracy import agreement, signal_to_noise
from subgraph_ext.api.model import as_model
from subgraph_ext.testing import assert_matches
from subgraph_ext.testing.random_graphs import assert_right

INT8 = ("-o", "precision=int8")


def batches(count=3):
    random = np.random.default_rng(1)
    return [random.standard_normal((2, 3, 12, 10), np.float32) for _ in range(count)]


@pytest.fixture
def data(run, tmp_path):
    net, x = small_net()
    as_model(net, [x]).save("net")
    folder = tmp_path / "lr=1 photos"
    folder.mkdir()
    for name, batch in zip(("a.npy", "b.NPY", "c.npy"), batches()):
        with (folder / name).open("wb") as file:
            np.save(file, batch.astype(np.float64))
    (folder / "._a.npy").write_text("an archiver's note")
    (folder / "notes.txt").write_text("not a batch")
    return folder


def test_a_folder_gives_what_its_files_give(run, data):
    files = [str(data / name) for name in ("a.npy", "b.NPY", "c.npy")]
    report = run("check", "net", *INT8, "--calibration", str(data), "--json")
    assert report == run("check", "net", *INT8, "--json", "--calibration", *files)
    assert report == run("check", "net", *INT8, "--json", "-o", f"calibration={data}")
    assert 1e-4 < report["error"] < 0.05 < report["tolerance"]
    assert 25 < report["signal_to_noise"][0] < 70 and report["agreement"] == [1]
    assert "MISMATCH" in run(
        "check", "net", *INT8, "--calibration", str(data), "--tolerance", "1e-5", status=1
    )


def test_a_saved_model_tells_its_precisions_without_the_data(run, data):
    assert "signal to noise" in run("optimize", "net", "fast", *INT8, "--calibration", str(data))
    (region,) = run("explain", "fast", "--json")["regions"]
    assert [layer["precision"] for layer in region["layers"]] == ["int8"] * 3
    assert all(0 < layer["error"] < 0.05 for layer in region["layers"])
    assert "a convolution needs calibration" in run("explain", "net", *INT8)


def test_bad_calibration_files_are_named(run, data, tmp_path):
    (tmp_path / "none").mkdir()
    np.save(data / "d.npy", np.full((2, 3, 12, 10), np.nan))
    for path, message in (
        ("", "is empty"),
        ("none", "has no .npy"),
        ("x.npy", "no file x.npy"),
        (data, "d.npy): "),
    ):
        assert message in run("check", "net", *INT8, "--calibration", str(path), status=2)


def test_data_that_can_be_read_once_serves_a_whole_check():
    net, x = small_net()
    report = subgraph_ext.check(
        net, x, precision="int8", calibration=iter(batches()), tolerance=1e-6
    )
    assert not report["ok"] and "(Convolution)" in str(report)


@pytest.mark.parametrize("stated", [None, 1e-3, 0.1])
def test_the_kit_holds_a_backend_to_what_it_states(stated):
    class Rough(subgraph_ext.Backend):
        name, patterns = "rough", [subgraph_ext.Pattern("Activation")]

        def compile(self, region, options):
            return subgraph_ext.Compiled(b"relu")

        def load(self, artifact):
            return lambda x: np.maximum(x, 0) * np.float32(1.02)

        def tolerance(self, node):
            return stated

    subgraph_ext.register(Rough())
    net, x = small_net()
    for check in (
        lambda: assert_matches(net, x, backend="rough"),
        lambda: assert_right(as_model(net, [x]), "rough", {}, others=[], shrinks=False),
    ):
        if stated == 0.1:
            check()
        else:
            with pytest.raises(AssertionError):
                check()


def test_the_measures_of_closeness():
    exact = np.array([[1.0, 2], [4, 3]])
    assert signal_to_noise(exact * 1.01, exact) == pytest.approx(40)
    assert agreement(np.array([[1.0, 2], [3, 4]]), exact) == 0.5
    assert agreement(exact[:, :1], exact[:, :1]) is None


def test_a_shape_is_filled_from_the_calibration_data(run, data):
    for path in data.glob("[abc].*"):
        with path.open("wb") as file:
            np.save(file, batches()[0] * 1e-3)
    given = ("--calibration", str(data), "--input", "1,3,16,8", "--json")
    assert run("check", "net", *INT8, *given)["error"] < 0.05


def test_a_second_optimize_for_says_that_it_cannot_calibrate_again():
    net, x = small_net()
    net.optimize_for(x, backend="onednn_ext", precision="int8", calibration=batches())
    with pytest.warns(RuntimeWarning, match="calibration cannot apply"):
        net.optimize_for(x, backend="onednn_ext", precision="int8", calibration=batches())
