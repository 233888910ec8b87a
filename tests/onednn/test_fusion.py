"""Each pattern becomes the steps that it should, and stays right at another size."""

import math

import mxnet as mx
import pytest
from helpers import assert_close, kernels, steps

import subgraph_ext
from subgraph_ext.testing.builder import Builder
from subgraph_ext.testing.random_graphs import assert_right

sym = mx.sym


def one_by_one(b, x, **attrs):
    return b.conv(x, 16, (1, 1), **attrs)


def masked_attention(b, x):
    tokens = b.input((2, 9, 16))
    q, k, v = (b.dense(tokens, 8, flatten=False) for _ in range(3))
    mask = b.indices((2, 9, 9), 0, 2)
    scores = sym.batch_dot(sym.contrib.div_sqrt_dim(q), k, transpose_b=True)
    return sym.batch_dot(
        sym.softmax(sym.where(mask, scores, sym.ones_like(scores) * -1e18)) * mask, v
    )


def excitation(b, x, normalise=lambda y: y):
    mean = sym.contrib.AdaptiveAvgPooling2D(x, output_size=1)
    gate = normalise(one_by_one(b, sym.relu(normalise(b.conv(mean, 4, (1, 1))))))
    return sym.relu(sym.broadcast_mul(sym.sigmoid(gate), x) + b.input((2, 16, 9, 7)))


def dense_excitation(b, x):
    k = b.conv(x)
    squeezed = sym.relu(b.dense(sym.Pooling(k, global_pool=True, pool_type="avg"), 4))
    gate = sym.expand_dims(sym.expand_dims(sym.sigmoid(b.dense(squeezed, 16)), axis=2), axis=2)
    return sym.broadcast_mul(k, gate)


def strided_readers(b, x):
    y = sym.relu(one_by_one(b, sym.relu(b.conv(x))) + x)
    return one_by_one(b, y, stride=(2, 2)) * one_by_one(b, y, stride=(2, 2))


CASES = {
    "residual": (
        lambda b, x: sym.relu(x + sym.Dropout(b.batch_norm(b.conv(x)))),
        ["conv+add+relu"],
    ),
    "order_is_kept": (lambda b, x: x - sym.relu(b.conv(x)), ["conv+relu+rsub"]),
    "broadcast_residual": (lambda b, x: sym.broadcast_add(b.conv(x), x), ["conv+add"]),
    "lone_batch_norm": (lambda b, x: sym.relu(b.batch_norm(x)), ["sub+mul+add+relu"]),
    "dense_batch_norm": (
        lambda b, x: b.batch_norm(b.dense(x, 5), fix_gamma=False),
        ["reshape", "dense"],
    ),
    "scale_and_shift": (
        lambda b, x: (
            sym.broadcast_add(
                b.weight((16, 1, 1)), sym.broadcast_mul(b.conv(x), b.weight((1, 16, 1, 1)))
            )
            / 2
        ),
        ["conv"],
    ),
    "shared_weight_and_scale": (
        lambda b, x: b.conv(b.conv(x, weight=(w := b.weight((16, 16, 3, 3)))) / 2, weight=w) / 2,
        ["conv", "conv"],
    ),
    "shared_weight_other_scale": (
        lambda b, x: b.conv(b.conv(x, weight=(w := b.weight((16, 16, 3, 3)))) / 2, weight=w) + 1,
        ["conv+div", "conv"],
    ),
    "scale_by_column": (lambda b, x: sym.broadcast_mul(b.conv(x), b.weight((7,))), ["conv+mul"]),
    "constants": (lambda b, x: b.conv(x, weight=sym.tanh(b.weight((16, 16, 3, 3))) * 2), ["conv"]),
    "gelu": (lambda b, x: 0.5 * x * (1 + sym.erf(x / math.sqrt(2))), ["gelu"]),
    "swish": (lambda b, x: (k := b.conv(x)) * sym.sigmoid(k), ["conv+swish"]),
    "hard_swish": (
        lambda b, x: (k := b.conv(x)) * (sym.clip(k + 3, 0, 6) / 6),
        ["conv+hard_swish"],
    ),
    "normalised_input": (lambda b, x: b.conv((x - 127.5) / 64), ["sub+div+conv"]),
    "pre_activation": (
        lambda b, x: one_by_one(b, sym.relu(b.batch_norm(x))),
        ["sub+mul+add+relu+conv"],
    ),
    "zero_padding": (
        lambda b, x: b.conv(sym.Pad(x, mode="constant", pad_width=(0, 0, 0, 0, 0, 1, 2, 0))),
        ["conv"],
    ),
    "other_padding": (
        lambda b, x: b.conv(sym.Pad(x, mode="edge", pad_width=(0, 0, 0, 0, 1, 1, 1, 1))),
        ["pad", "conv"],
    ),
    "instance_norm": (
        lambda b, x: sym.relu(
            sym.InstanceNorm(b.conv(x), b.weight((16,), "gamma"), b.weight((16,), "beta"))
        ),
        ["conv", "reshape", "standardize+mul+add+relu", "reshape_like"],
    ),
    "pool_first": (
        lambda b, x: sym.Pooling(one_by_one(b, x), kernel=(2, 2), stride=(2, 2), pool_type="avg"),
        ["pool", "conv"],
    ),
    "strided_readers": (
        strided_readers,
        ["conv+relu", "subsample", "conv+add+relu", "conv", "conv+mul"],
    ),
    "excitation": (excitation, ["excite+relu+sigmoid+mul+add+relu"]),
    "dense_excitation": (dense_excitation, ["conv", "excite+relu+sigmoid+mul"]),
    "normalised_excitation": (
        lambda b, x: excitation(b, x, b.batch_norm),
        ["excite+add+sub+mul+add+relu+add+sub+mul+add+sigmoid+mul+add+relu"],
    ),
    "shuffle": (
        lambda b, x: sym.Reshape(
            sym.swapaxes(sym.Reshape(x, shape=(0, -4, 4, -1, -2)), 1, 2), shape=(0, -3, -2)
        ),
        ["shuffle"],
    ),
    "attention": (
        masked_attention,
        [
            "dense",
            "slice",
            "cast",
            "size",
            "sqrt",
            "slice",
            "swap_axes",
            "slice",
            "attention+div+fill_unless+mul",
        ],
    ),
}


def case(build, shape=(2, 16, 9, 7)):
    b = Builder()
    return b.model(build(b, b.input(shape)))


@pytest.mark.parametrize("name", CASES)
def test_pattern(name):
    build, expected = CASES[name]
    assert sorted(steps(case(build))) == sorted(expected)
    for options in ({}, {"freeze": False}, {"layout": "nhwc"}):
        assert assert_right(case(build), "onednn_ext", {"select": "all", **options}) == "right"


def test_a_mask_may_take_its_shape_from_the_scores():
    b = Builder()
    q, k, v = b.input((3, 5, 8)), b.input((3, 9, 8)), b.input((3, 9, 4))
    scores = sym.batch_dot(sym.contrib.div_sqrt_dim(q), k, transpose_b=True) * 2
    rows, columns = (sym.contrib.arange_like(scores, axis=axis) for axis in (1, 2))
    mask = sym.broadcast_lesser_equal(columns.reshape((1, 1, -1)), rows.reshape((1, -1, 1)))
    scores = sym.where(sym.broadcast_like(mask, scores), scores, sym.ones_like(scores) * -1e18)
    model = b.model(sym.batch_dot(sym.softmax(scores), v))
    assert "attention+div+mul+fill_unless" in steps(model)
    assert assert_right(model, "onednn_ext", {}) == "right"


def square_layer(x, weight):
    return sym.FullyConnected(x, weight, num_hidden=256, no_bias=True)


CELLS = {
    "one_scale": lambda b, h, w, step: h + square_layer(h, w[0]) / 8,
    "other_scales": lambda b, h, w, step: h + square_layer(h, w[0]) / (8 + step),
    "other_statistics": lambda b, h, w, step: b.batch_norm(square_layer(h, w[0])),
    "joined_gates": lambda b, h, w, step: square_layer(h, w[0]) * square_layer(h, w[1]),
    "other_partners": lambda b, h, w, step: sum(
        square_layer(h, each) for each in (w[0], w[1 + step % 7])
    ),
}


@pytest.mark.parametrize("freeze", [True, False])
@pytest.mark.parametrize("cell", CELLS)
def test_a_weight_is_packed_once_however_many_layers_share_it(cell, freeze):
    b = Builder()
    h, weights = b.input((4, 256)), [b.weight((256, 256)) for _ in range(8)]
    for step in range(16):
        h = sym.tanh(CELLS[cell](b, h, weights, step))
    model = b.model(h)
    optimized, _ = model.optimized("onednn_ext", {"freeze": freeze})
    subgraph_ext.clear_cache()
    assert_close(optimized.run(), model.reference())
    weight_bytes = sum(4 * each.size for each in model.params.values())
    # Before AVX2 each layer also has a oneDNN primitive.
    primitives = 32 * 2**16 * (subgraph_ext.native.describe()["isa"] == "baseline")
    assert weight_bytes / 2 < subgraph_ext.cache_info()["bytes"] < weight_bytes + 2**18 + primitives


def test_a_lone_batch_norm_and_relu_is_one_pass():
    assert kernels(case(CASES["lone_batch_norm"][0])) == ["elementwise"]


needs_avx2 = pytest.mark.skipif(
    subgraph_ext.native.describe()["isa"] == "baseline", reason="oneDNN's kernels run here"
)


@needs_avx2
def test_nested_concats_copy_nothing():
    def dense_block(b, x):
        x = one_by_one(b, x)
        for _ in range(3):
            x = sym.concat(x, one_by_one(b, x))
        return one_by_one(b, x)

    assert [kernel.split()[0] for kernel in kernels(case(dense_block))] == [
        "reorder",
        *["direct"] * 5,
        "reorder",
    ]


@needs_avx2
@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (1, 7), (7, 1), (1, 3), (3, 1)])
@pytest.mark.parametrize("shape", [(1, 130, 27, 30), (3, 256, 9, 14)])
def test_winograd_is_right_and_can_be_turned_off(kernel, shape):
    model = case(lambda b, x: sym.tanh(sym.relu(b.conv(x, shape[1], kernel) + x)), shape)
    assert any("winograd" in name for name in kernels(model))
    assert not any("winograd" in name for name in kernels(model, winograd=False))
    for threads in (1, 2, 5):
        assert assert_right(model, "onednn_ext", {"threads": threads}) == "right"


@pytest.mark.parametrize("layout", ["auto", "nhwc"])
def test_library_mode_reorders_nothing_in_an_nhwc_model(layout):
    b = Builder()
    y = b.input((1, 12, 12, 16))
    for _ in range(2):
        y = sym.relu(
            sym.Convolution(
                y,
                b.weight((16, 3, 3, 16)),
                kernel=(3, 3),
                num_filter=16,
                no_bias=True,
                layout="NHWC",
            )
        )
    model = b.model(b.dense(sym.Pooling(y, kernel=(2, 2), layout="NHWC"), 3))
    report = subgraph_ext.explain(model, mode="library", layout=layout)
    assert [(len(each["nodes"]), each["conversions"]) for each in report["regions"]] == [
        (1, [])
    ] * 4


@pytest.mark.parametrize(("layout", "sign"), [("nhwc", "onednn"), ("blocked", "onednn jit")])
def test_the_layouts_use_onednn(layout, sign):
    found = kernels(case(lambda b, x: sym.relu(b.conv(sym.relu(b.conv(x))) + x)), layout=layout)
    assert sum(kernel.startswith(sign) for kernel in found) == 2
    assert found.count("elementwise") == 2  # oneDNN's ReLU loses NaN


@needs_avx2
@pytest.mark.parametrize("seed", range(40))
@pytest.mark.sanitized
def test_separable_blocks_run_row_by_row(seed):
    b = Builder(seed)
    x = y = one_by_one(b, b.input((b.between(1, 3), 3, b.between(1, 9), b.pick(48, 55))))
    for _ in range(2):
        width, stride = b.pick(16, 17, 96), b.pick(1, 1, 2) if y is x else 1
        wide = b.conv(y, width, (1, 1))
        wide = b.pick(
            sym.relu(wide), sym.LeakyReLU(wide, b.weight((width,), "slope"), act_type="prelu")
        )
        wide = y if width == 16 else wide
        wide = b.conv(wide, width, (b.pick(3, 3, 5),) * 2, num_group=width, stride=(stride, stride))
        narrow = one_by_one(b, b.pick(sym.clip(wide, 0, 6), wide * sym.sigmoid(wide)))
        y = b.pick(narrow, sym.tanh(narrow + y)) if stride == 1 else narrow
    assert sum(name.startswith("separable") for name in kernels(b.model(y))) == 2
    assert assert_right(b.model(y), "onednn_ext", {"threads": b.between(1, 3)}) == "right"


@needs_avx2
@pytest.mark.parametrize(("batch", "size", "threads"), [(1, 3, 1), (3, 5, 2)])
def test_an_excited_block_stores_only_its_filtered_tensor(batch, size, threads):
    b = Builder()
    wide = sym.relu(b.conv(b.input((batch, 8, 9, 26)), 600, (1, 1)))
    wide = sym.tanh(b.conv(wide, 600, (size, size), num_group=600))
    mean = sym.Pooling(wide, global_pool=True, pool_type="avg")
    gate = sym.sigmoid(b.conv(sym.relu(b.conv(mean, 5, (1, 1))), 600, (1, 1)))
    model = b.model(one_by_one(b, sym.relu(sym.broadcast_mul(wide, gate))))
    report = subgraph_ext.profile(model, repeats=1, threads=threads)
    assert [step["group"] for step in report["steps"]][:2] == ["separable", "gated"]
    assert assert_right(model, "onednn_ext", {"threads": threads}) == "right"


@pytest.mark.sanitized
def test_a_separable_block_reads_an_input_that_another_branch_converted():
    b = Builder(0)
    x = b.input((1, 16, 32, 32))
    y = sym.concat(one_by_one(b, x), one_by_one(b, b.conv(x, 16, (3, 3), num_group=16)))
    assert any(name.startswith("separable") for name in kernels(b.model(y)))
    assert assert_right(b.model(y), "onednn_ext", {}) == "right"


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.sanitized
def test_wide_layers_on_inputs_with_many_zeros(seed):
    b = Builder(seed)
    x = b.input((b.between(1, 2), b.pick(32, 70, 128, 600), b.between(3, 12), b.between(3, 30)))
    y = sym.relu(x - b.pick(-0.3, 0, 1, 9))
    size, width = b.pick(1, 1, 3), b.pick(48, 100, 128, 200)
    y = b.conv(y, width, (size, size), stride=b.pick((1, 1), (2, 2)))
    y = b.conv(sym.relu(y), width, (3, 3), num_group=width) + y if b.pick(0, 1) else y
    y = b.pick(sym.relu, sym.tanh)(b.conv(sym.relu(y), width, (1, 1)) + y)
    options = {"winograd": False, "threads": b.between(1, 3)}
    assert assert_right(b.model(y), "onednn_ext", options) == "right"


def test_a_new_column_does_not_transpose_the_table_that_it_joins():
    b = Builder()
    history, sample = b.input((128, 300)), b.input((128, 4))
    column = sym.tanh(sym.slice_axis(sample, axis=1, begin=1, end=2))
    model = b.model(sym.concat(history, column, dim=1), b.dense(sample, 3))
    (region,) = subgraph_ext.explain(model)["regions"]
    assert "concat" in [step["step"] for step in region["steps"]] and not region["conversions"]
    assert_close(model.optimized("onednn_ext", {})[0].run(), model.run())
