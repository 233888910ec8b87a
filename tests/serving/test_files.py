"""The files that we read ourselves: untrusted, saved in odd ways, and changed while in use."""

import io
import json
import os
import random
import shutil
import struct
import zipfile
from dataclasses import replace
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, python
from serving.cases import classifier

import subgraph_ext
from subgraph_ext.api import saved as reading
from subgraph_ext.serving.predictor import Predictor  # never turns to MXNet
from subgraph_ext.testing.builder import Builder

LIST = struct.pack("<QQ", 0x112, 0)
DENSE = struct.pack("<Ii", 0xF993FAC9, 0)


def copy_of(saved, name, folder):
    return [
        Path(shutil.copy(saved / f"{name}{end}", folder))
        for end in ("-symbol.json", "-0000.params")
    ]


def assert_right(predictor, saved, name):
    with np.load(saved / f"{name}.npz") as case:
        assert_close(predictor(case["input data"]), case["arr_0"])


def one_array(*shape, dtype=0):
    sizes = struct.pack(f"<i{len(shape)}q", len(shape), *shape)
    return LIST + struct.pack("<Q", 1) + DENSE + sizes + struct.pack("<3i", 1, 0, dtype)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "web page"),
        (b"\x1f\x8b\x08" + bytes(20), "gzip"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (struct.pack("<Q", 99) + b'{"a":', "safetensors"),
        (b"PK\3\4" + bytes(99), "the archive has no end"),
        (LIST + struct.pack("<Q", 2**60), "arrays, and the limit is 1000000"),
        (one_array(*[1] * 17), "17 dimensions, and the limit is 16"),
        (one_array(2**40, 2**40), "too (large|many)|limit"),
        (one_array(-5), "negative|size"),
        (one_array(2**30), "ends 4294967296 bytes too soon"),
        (one_array(1, dtype=77), "unknown dtype 77"),
        (one_array(1) + bytes(4) + struct.pack("<Q", 0), "no names"),
        (one_array(1) + bytes(4) + struct.pack("<QQ", 1, 2**63), "a name claims"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.sanitized
def test_foreign_and_forged_params_are_named(saved, tmp_path, content, cause):
    (tmp_path / "odd.params").write_bytes(content)
    with pytest.raises(ValueError, match=rf"odd\.params is truncated, damaged or not.*({cause})"):
        Predictor(saved / "classifier", params=tmp_path / "odd.params")


def test_truncated_files_are_named(saved, tmp_path):
    for path in copy_of(saved, "live", tmp_path):
        whole = path.read_bytes()
        for size in {*range(40), *range(0, len(whole), len(whole) // 60), len(whole.rstrip()) - 1}:
            path.write_bytes(whole[:size])
            with pytest.raises(ValueError, match=f"{path.name} is (truncated|damaged)"):
                Predictor(tmp_path / "live")
        path.write_bytes(whole)


def test_sparse_files_are_named(saved, tmp_path):
    symbol, params = copy_of(saved, "classifier", tmp_path)
    whole = params.read_bytes()
    with params.open("wb") as file:  # as a download leaves it
        file.write(whole[:200])
        file.seek(len(whole) - 200)
        file.write(whole[-200:])
    with pytest.raises(ValueError, match=r"params.* does not match its hash") as caught:
        Predictor(symbol)
    assert ("a sparse file" in str(caught.value)) == (params.stat().st_blocks * 512 < len(whole))
    for path, size, cause in [
        (params, 2**40, "limit is 32768 MiB"),
        (params, 2**34, "starts with zeros"),
        (symbol, 2**34, "limit is 256 MiB"),
    ]:
        path.write_bytes(b"")
        os.truncate(path, size)
        with pytest.raises(ValueError, match=cause):
            Predictor(symbol)
        path.write_bytes(b"{}" if path == symbol else b"")


def test_a_sparse_array_is_named_only_if_the_model_needs_it(saved, tmp_path, classic):
    symbol, params = copy_of(saved, "live", tmp_path)
    arrays = {name: each.as_nd_ndarray() for name, each in reading.read_params(params).items()}
    extras = {kind: mx.nd.ones((3, 4)).tostype(kind) for kind in ("csr", "row_sparse")}
    name = next(name for name, array in arrays.items() if array.ndim == 2)
    sparse = arrays[name].tostype("row_sparse")
    mx.nd.waitall()  # MXNet saves a sparse array's size before it waits for the array
    mx.nd.save(str(params), {**extras, **arrays})
    assert_right(Predictor(symbol), saved, "live")
    mx.nd.save(str(params), {**arrays, name: sparse})
    with pytest.raises(ImportError, match=f"'{name[4:]}' is sparse"):
        Predictor(symbol)


def test_params_of_another_model_or_none(saved, tmp_path):
    with pytest.raises(ValueError, match="belong to another model"):
        Predictor(saved / "classifier", params=saved / "lstm-0000.params")
    with pytest.raises(ValueError, match=r"weight '.*' is missing"):
        Predictor(shutil.copy(saved / "classifier-symbol.json", tmp_path))
    with pytest.raises(FileNotFoundError, match="no params file"):
        Predictor(saved / "classifier", params=tmp_path)


@pytest.mark.parametrize("name", ["classifier", "live"])
def test_params_in_numpys_archive(saved, tmp_path, name):
    """MXNet 2.0 exports them so. Its arrays lie at odd addresses."""
    symbol, params = copy_of(saved, name, tmp_path)
    arrays = {key: each.asnumpy() for key, each in reading.read_params(params).items()}
    with params.open("wb") as file:
        np.savez(file, odd=np.zeros(1, np.uint8), **arrays)
    assert_right(Predictor(symbol), saved, name)
    data = bytearray(params.read_bytes())
    data[data.index(max(arrays.values(), key=np.size).tobytes()) + 999] ^= 1
    params.write_bytes(data)
    with pytest.raises(ValueError, match=r"does not match its (hash|checksum)"):
        Predictor(symbol)
    with params.open("wb") as file:
        np.savez_compressed(file, **arrays)
    with pytest.raises(ImportError, match="is compressed"):
        Predictor(symbol)
    assert_right(subgraph_ext.Predictor(symbol), saved, name)


def test_files_that_would_cost_more_than_their_size_are_refused(saved, tmp_path):
    symbol, params = copy_of(saved, "classifier", tmp_path)
    document = json.loads(symbol.read_text())
    document["heads"] *= 5000
    (tmp_path / "many.json").write_text(json.dumps(document))
    with pytest.raises(ImportError, match="over 4096 outputs"):
        Predictor(tmp_path / "many.json", params=params)
    del document["heads"][1:]
    document["nodes"][-1]["name"] = "n" * 2**16
    (tmp_path / "long.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="a name of over 65535 bytes"):
        Predictor(tmp_path / "long.json", params=params)
    with zipfile.ZipFile(params, "w") as archive:
        with archive.open("a.npy", "w") as member:
            np.save(member, np.zeros(1000))
        archive.filelist *= 3
    with pytest.raises(ValueError, match="members overlap"):
        Predictor(symbol)


def test_what_gluon_exports(tmp_path):
    model = classifier()
    fast, x = subgraph_ext.optimize(model), next(iter(model.samples.values()))
    fast(x)
    fast.export(str(tmp_path / "model"))
    assert_close(Predictor(tmp_path)(x), model.reference())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_symbol_as_editors_save_it(saved, tmp_path, encoding):
    folder = tmp_path / os.fsdecode(b"mod\xc3\xa8les \xff [v2]")
    folder.mkdir()
    symbol, _ = copy_of(saved, "classifier", folder)
    name = "entr\xe9e \U0001f600\n"
    text = json.dumps(json.loads(symbol.read_text()), indent="\t", sort_keys=True)
    text = text.replace('"name": "data"', f'"name": {json.dumps(name)}').replace("\n", "\r\n")
    symbol.write_bytes(text.encode(encoding))
    predictor = Predictor(folder)
    assert predictor.inputs[0].name == name
    assert_right(predictor, saved, "classifier")


@pytest.mark.sanitized
def test_a_forged_graph_is_refused_or_runs(saved, tmp_path):
    """Seeded edits of what lies round the plans. tests/native/reader_fuzzer.cc edits bytes."""
    choose, refused = random.Random(0).choice, 0
    numbers = [-1, 0, 1, 2, 3, 5, 2**31, 2**62, 1.5, None, "x", []]
    for name in ("live", "lstm"):
        symbol, _ = copy_of(saved, name, tmp_path)
        text = symbol.read_text()
        for _ in range(150):
            document = json.loads(text)
            nodes = document["nodes"]
            region = next(node for node in nodes if node["op"] == "_onednn_ext")
            holder = next(
                each["attrs"] for each in nodes if "__signature__" in each.get("attrs", ())
            )
            signature = json.loads(holder["__signature__"])
            first = signature["inputs"][0]
            lists = [*document["heads"], *region["inputs"], region["inputs"], document["heads"]]
            target = choose(
                [
                    *lists,
                    *[first["sample"], first["shape"]] * 2,
                    nodes,
                    signature["inputs"],
                    signature["outputs"],
                ]
            )
            target[choose(range(len(target)))] = choose([choose(numbers), choose(target)])
            holder["__signature__"] = json.dumps(signature)
            symbol.write_text(json.dumps(document))
            try:
                predictor = Predictor(symbol)
                shapes = [
                    [min(size or 3, 99) for size in port.shape or ()] for port in predictor.inputs
                ]
                predictor(*map(np.zeros, shapes))
            except (ValueError, RuntimeError, ImportError):
                refused += 1
    assert 60 < refused < 290


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """32 MB of weights in eight layers, and an embedding that is read in place."""
    b = Builder()
    y = mx.sym.Embedding(b.indices((4,), 0, 99), b.weight((100, 1024)), 100, 1024)
    for _ in range(8):
        y = mx.sym.tanh(b.dense(y, 1024))
    prefix = tmp_path_factory.mktemp("large") / "large"
    b.model(y).optimized("onednn_ext", {})[0].save(prefix)
    return prefix


def test_replacing_the_file_does_no_harm(large, tmp_path):
    python(
        f"""
        import os, pickle, shutil, numpy as np, subgraph_ext
        x, original = np.arange(4), {f"{large}-0000.params"!r}
        def renamed():
            open("other", "wb").close()
            os.replace("other", "params")
        def overwritten():
            with open("params", "r+b") as file:
                file.write(bytes(os.path.getsize(original)))
        def in_a_worker():
            if not (child := os.fork()):
                os.truncate("params", 0)
                os._exit(not np.array_equal(predictor(x), expected))
            assert os.waitpid(child, 0)[1] == 0
        for change in (renamed, overwritten, in_a_worker, lambda: os.system(": > params")):
            shutil.copy(original, "params")
            predictor = subgraph_ext.Predictor({str(large)!r}, params="params")
            expected = predictor(x)
            change()
            subgraph_ext.clear_cache()
            assert expected.any() and np.array_equal(predictor(x), expected)
        assert np.array_equal(pickle.loads(pickle.dumps(predictor))(x), expected)
        """,
        cwd=tmp_path,
    )


def test_loading_needs_no_thread_signal_or_file_of_its_own(large):
    python(
        f"""
        import os, resource, numpy as np
        from subgraph_ext import Predictor
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        held = lambda: [os.listdir("/proc/self/" + each) for each in ("task", "fd")]
        before = held()
        predictor = Predictor({str(large)!r}, threads=1)
        assert predictor(np.arange(4)).any() and held() == before
        assert ".params" not in open("/proc/self/maps").read()
        """
    )


@pytest.mark.sanitized
@pytest.mark.parametrize("odd_scale", [1e-39, 1e-37])
def test_a_weight_that_is_held_only_packed_comes_back_bit_for_bit(tmp_path, classic, odd_scale):
    """Small images take the direct algorithm, and large ones pack the plain weights anew."""
    b = Builder()
    y = b.batch_norm(b.conv(b.input((1, 251, 2, 2)), 235), fix_gamma=False)
    model = b.model(b.dense(mx.sym.mean(y, axis=(2, 3)), 777))
    weight, gamma = (
        next(v for k, v in model.params.items() if k.endswith(e)) for e in ("weight", "gamma")
    )
    gamma[:3], weight[5, :3], weight[6, 0] = mx.nd.array([0, odd_scale, -3]), 1e-41, -0.0
    weight[2, :9] = 0
    optimized = model.optimized("onednn_ext", {})[0]
    predictor = Predictor(optimized.save(tmp_path / "model")[0])
    (frozen,) = optimized.params.values()
    for size in (2, 24, 2):
        with np.load(io.BytesIO(predictor.__getstate__()["params"])) as held:
            assert [each.tobytes() for each in held.values()] == [frozen.asnumpy().tobytes()]
        x = np.random.default_rng(size).standard_normal((1, 251, size, size), np.float32)
        assert_close(predictor(x), replace(model, samples={"x0": mx.nd.array(x)}).reference())
        subgraph_ext.clear_cache()


def test_weights_are_resident_once_and_workers_share_them(large):
    if "asan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("the sanitizer keeps freed memory")
    python(
        f"""
        import os, numpy as np
        from subgraph_ext import Predictor
        def megabytes(key, file="status"):
            return int(open("/proc/self/" + file).read().partition(key + ":")[2].split()[0]) / 1024
        before = megabytes("VmRSS")
        predictor, x = Predictor({str(large)!r}), np.arange(4)
        assert 32 < megabytes("VmHWM") - before < 54 and megabytes("VmRSS") - before < 44
        if not (child := os.fork()):
            predictor(x)
            os._exit(int(megabytes("Private_Dirty", "smaps_rollup")))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in range(12)
        """
    )
