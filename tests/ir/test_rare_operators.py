"""The rarer operators, one by one, natively and in ONNX Runtime."""

import ctypes
import re

import mxnet as mx
import numpy as np
import pytest
from helpers import only_v2, ops_left
from mxnet.base import _LIB

from subgraph_ext import Graph, Node, Ref
from subgraph_ext.accuracy import TOLERANCE, largest_error
from subgraph_ext.api.model import as_model
from subgraph_ext.host import runtime
from subgraph_ext.ir.left import why_left
from subgraph_ext.ir.lowering import OPERATORS

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype("f")


def between(low, high, *shape):
    return RANDOM.uniform(low, high, shape or (3, 50)).astype("f")


X, Y, SQUARES, IMAGES = normal(3, 4, 5), normal(3, 4, 5), normal(3, 4, 4), normal(2, 3, 8, 12)
ODD = np.array([[0, -0.0, 1.5, np.nan], [np.inf, -np.inf, -2, 0]], "f")
COUNTS, ZEROS = RANDOM.integers(-3, 9, (4, 5)), np.array([0, -0.0, 2, -2], "f")
PLACES = np.array([[[0, 2], [1, 1]], [[3, 0], [1, 2]]], "f")
TOKENS, DILATIONS = normal(2, 7, 3, 4), np.array([1, 2, 1], "i")
WINDOWS = [
    {"kernel": (2, 3)},
    {"kernel": (2, 3), "stride": (2, 3), "dilate": (3, 2), "pad": (1, 2)},
]
DOMAINS = {
    **dict.fromkeys(["tan", "arcsin", "arccos", "arctanh"], (-1, 1)),
    **dict.fromkeys(["arctan", "sinh", "cosh", "arcsinh", "degrees", "radians"], (-9, 9)),
    "arccosh": (1, 50),
}
EINSUMS = {
    "bij,bkj->bik": (X, Y),
    "bij,bij->b": (X, Y),
    "abc,ade->ebdca": (X, SQUARES),
    "abc,dbe->": (X, SQUARES),
    "abc,de->cda": (X, ODD[:1, :3]),
    "abc->ca": (X,),
}
# An operator, its inputs and its attributes. One that this host lacks is passed over.
CASES = [
    *((pre + fn, [between(*ends)], {}) for fn, ends in DOMAINS.items() for pre in ("", "_npi_")),
    *(
        (fn, [between(*ends)], {})
        for fn in ("gamma", "gammaln", "digamma")
        for ends in [(0.1, 3), (-4, 0)]
    ),
    *(
        (fn, [X * 3], {})
        for fn in ("rcbrt", "_contrib_round_ste", "_contrib_sign_ste", "size_array")
    ),
    ("gammaln", [between(10, 1e6)], {}),
    ("erfinv", [between(-1, 1)], {}),
    ("erfinv", [np.array([-1, 1, 0, 0.99999, -0.999], "f")], {}),
    *((f"_npi_is{what}", [ODD], {}) for what in ("nan", "inf", "posinf", "neginf", "finite")),
    ("_npi_nan_to_num", [ODD], {"nan": 7, "posinf": 9, "neginf": -9}),
    *((op, [X * 1e30, Y * 1e30], {}) for op in ("_hypot", "broadcast_hypot", "_npi_hypot")),
    *((op, [X, Y[:1]], {}) for op in ("_npi_arctan2", "_npi_logaddexp")),
    ("_npi_arctan2", [ZEROS[:, None], ZEROS], {}),
    *(
        (f"{op}_scalar", [X], {"scalar": -0.5, "is_int": False})
        for op in ("_hypot", "_npi_arctan2", "_npi_rarctan2", "_npi_logaddexp")
    ),
    ("smooth_l1", [X], {"scalar": 1.5}),
    *(
        ("norm", [X], attrs)
        for attrs in ({}, {"ord": 1, "axis": 1}, {"axis": -1, "keepdims": True})
    ),
    ("norm", [X * 1e30], {"axis": (1, 2)}),
    *((op, [ODD[:1]], {"axis": 1}) for op in ("nansum", "nanprod")),
    *(
        ("prod", [X], attrs)
        for attrs in ({}, {"axis": (0, -1)}, {"axis": 1, "exclude": True, "keepdims": True})
    ),
    ("prod", [COUNTS], {"axis": 1}),
    ("moments", [X + 100], {"axes": (0, 2)}),
    *((op, [X], {"axis": 1, "ddof": ddof}) for op in ("_npi_var", "_npi_std") for ddof in (0, 1)),
    *(
        (pre + fn, [COUNTS > 0], {"axis": (1,)})
        for fn in ("all", "any")
        for pre in ("_np_", "_npi_")
    ),
    *((pre + "prod", [X], {"axis": (2,)}) for pre in ("_np_", "_npi_")),
    *(
        (pre + "cumsum", [x], {"axis": axis})
        for pre in ("_np_", "_npi_")
        for x, axis in [(X, 1), (X, None), (COUNTS, 1), (normal(3, 600), 0)]
    ),
    ("argmax_channel", [X[0]], {}),
    ("_linalg_gemm", [X, Y, SQUARES], {"transpose_b": True, "alpha": 2, "beta": -0.5}),
    ("_linalg_gemm2", [X, Y], {"transpose_a": True, "alpha": 0.5}),
    *(("_linalg_syrk", [X], {"transpose": first, "alpha": 3}) for first in (False, True)),
    ("_linalg_trmm", [SQUARES, X], {"transpose": True}),
    ("_linalg_trmm", [SQUARES, X.swapaxes(1, 2)], {"rightside": True, "lower": False}),
    *((op, [X], {"k": k}) for op in ("_npi_tril", "_npi_triu") for k in (0, -1)),
    *(("_linalg_extractdiag", [SQUARES], {"offset": offset}) for offset in (0, 1, -2)),
    *(("_linalg_sumlogdiag", [abs(x)], {}) for x in (SQUARES, SQUARES[0])),
    ("_linalg_makediag", [X], {}),
    *((op, [], {"N": 3, "M": 4, "k": 1, "dtype": "float32"}) for op in ("_eye", "_npi_eye")),
    *(
        ("_linspace", [], {"start": 1, "stop": 4, "num": 4, "dtype": "float32", "endpoint": ends})
        for ends in (False, True)
    ),
    *(
        ("_npi_einsum", xs, {"subscripts": text, "num_args": len(xs)})
        for text, xs in EINSUMS.items()
    ),
    ("_npi_tensordot", [X, SQUARES], {"a_axes_summed": (1, 0), "b_axes_summed": (2, 0)}),
    ("_npi_tensordot_int_axes", [SQUARES, Y[0]], {"axes": 1}),
    ("space_to_depth", [IMAGES], {"block_size": 2}),
    *(
        (pre + "moveaxis", [IMAGES], {"source": (0, -1), "destination": (2, 1)})
        for pre in ("_np_", "_npi_")
    ),
    *(
        (pre + "roll", [X], attrs)
        for pre in ("_np_", "_npi_")
        for attrs in ({"shift": (7,)}, {"shift": (-9, 1), "axis": (1, 2)})
    ),
    *(("_npi_vstack", xs, {"num_args": 2}) for xs in ([X[0], Y[0]], [X[0, 0], Y[0, 0]])),
    ("_npi_pad", [X], {"pad_width": ((0, 0), (1, 2), (3, 0))}),
    ("_npi_diff", [X], {"n": 2, "axis": 1}),
    ("batch_take", [X[0], np.array([0, 4, 2, 9], "i")], {}),
    ("scatter_nd", [X[:2, :2], PLACES], {"shape": (3, 4, 5)}),
    ("scatter_nd", [COUNTS[:2, :2], PLACES], {"shape": (3, 4)}),
    ("_contrib_index_copy", [X, np.array([2, 0]), Y[:2]], {}),
    *((f"_image_flip_{way}", [IMAGES[0].T], {}) for way in ("left_right", "top_bottom")),
    ("_image_crop", [IMAGES[0].T], {"x": 1, "y": 2, "width": 5, "height": 3}),
    ("_contrib_gradientmultiplier", [X], {"scalar": -1}),
    ("SVMOutput", [X[0], X[0, :, 0]], {}),
    ("_identity_with_attr_like_rhs", [X, Y], {}),
    ("cast_storage", [X], {"stype": "default"}),
    (
        "SpatialTransformer",
        [IMAGES, normal(2, 6)],
        {"target_shape": (5, 6), "transform_type": "affine", "sampler_type": "bilinear"},
    ),
    ("Correlation", [IMAGES, normal(2, 3, 8, 12)], {"max_displacement": 2, "pad_size": 2}),
    (
        "Correlation",
        [IMAGES, normal(2, 3, 8, 12)],
        {
            "kernel_size": 3,
            "max_displacement": 3,
            "stride1": 2,
            "stride2": 2,
            "pad_size": 1,
            "is_multiply": False,
        },
    ),
    ("_linalg_makediag", [X[0]], {"offset": -2}),
    *(("diag", [x], {"k": k}) for x in (X[0, 0], X[0], X[0].T) for k in (0, 2, -1)),
    ("diag", [X], {"k": 1, "axis1": 2, "axis2": 0}),
    ("diag", [X[0]], {"k": 1, "axis1": 1, "axis2": 0}),
    *(
        (pre + fn, [x], attrs)
        for pre in ("_np_", "_npi_")
        for fn, x, attrs in [
            ("diag", X[0], {"k": -1}),
            ("diag", X[0, 0], {"k": 1}),
            ("diagflat", X[0], {"k": -2}),
            ("diagonal", X, {"offset": 1, "axis1": -1, "axis2": 1}),
            ("diagonal", X[0], {"offset": 1, "axis1": 1, "axis2": 0}),
            ("trace", X, {"offset": -1}),
            ("trace", X[0], {}),
            *((f"atleast_{rank}d", x, {"num_args": 1}) for rank in "123" for x in (X[0, 0], X[0])),
        ]
    ),
    ("_npi_diag_indices_from", [SQUARES[0]], {}),
    *(
        (f"_linalg_{way}trian", [x], attrs)
        for way, x in [("extract", SQUARES), ("make", normal(2, 6))]
        for attrs in ({}, {"lower": False}, {"offset": 1}, {"offset": -2})
    ),
    ("_npi_tril_indices", [], {"n": 5, "k": -1, "m": 3}),
    ("_npi_tri", [], {"N": 3, "M": 4, "k": 1}),
    ("_npi_identity", [], {"shape": (3, 3), "dtype": "float32"}),
    ("_npi_indices", [], {"dimensions": (2, 3), "dtype": "int32"}),
    *(("_contrib_index_array", [X], attrs) for attrs in ({}, {"axes": (-1, 0)})),
    *((f"_npi_{fn}", [], {"M": m}) for fn in ("hanning", "hamming", "blackman") for m in (1, 9)),
    ("_npi_logspace", [], {"start": -1, "stop": 2, "num": 5, "base": 3}),
    ("khatri_rao", [X[0], Y[0, :2], X[1]], {"num_args": 3}),
    *(("_npi_kron", xs, {}) for xs in ([X[0], Y], [X[0, 0], Y[0, 0]])),
    ("_npi_cross", [X[..., :3], Y[:1, :, :3]], {}),
    ("_npi_polyval", [Y[0, 0], X], {}),
    *(
        (f"_npi_{fn}", [ODD, ODD[::-1, ::-1] if fn[0] == "f" else X[0, :2, :4]], {})
        for fn in ("copysign", "ldexp", "fmax", "fmin")
    ),
    *(
        (f"_npi_{fn}_scalar", [X], {"scalar": -0.5, "is_int": False})
        for fn in ("copysign", "rcopysign", "ldexp", "rldexp", "fmax", "fmin")
    ),
    *(
        (f"_npi_bitwise_{way}_shift_scalar", [x], {"scalar": 3})
        for way in ("left", "right")
        for x in (COUNTS * 2**57 - 1, (COUNTS * 9).astype("int8"), (COUNTS * 9).astype("uint8"))
    ),
    *(
        ("_npi_norm", [X], attrs)
        for attrs in ({"flag": -2}, {"ord": 1, "axis": (1,)}, {"axis": (2, 0), "flag": 1})
    ),
    ("_npi_average", [X], {"axis": (1,), "weighted": False}),
    *(("_npi_average", [X, abs(w)], {"axis": (1,)}) for w in (Y, Y[0, :, 0])),
    ("_npi_percentile", [X], {"q_scalar": 50}),
    ("_npi_percentile", [X, np.array([0, 33, 100], "f")], {"axis": (0, 2), "keepdims": True}),
    *(("_npi_rollaxis", [IMAGES], {"axis": a, "start": b}) for a, b in [(3, 1), (0, 3), (1, -1)]),
    *(("_npi_rot90", [X], {"k": k, "axes": (2, 0)}) for k in (1, 2, -1)),
    *(("_npi_repeats", [X], {"repeats": (2,), "axis": axis}) for axis in (0, None)),
    *(("_npi_hsplit", [x], {"indices": (0, 1), "axis": 1}) for x in (X, X[0, 0])),
    ("_npi_dsplit", [IMAGES], {"indices": (), "sections": 2, "axis": 2}),
    ("_npi_ediff1d", [X, Y[0]], {"to_end_arr_given": True, "to_begin_scalar": 4}),
    ("_npx_index_add", [X, np.array([[0, 2, 0], [1, 1, 1]], "i"), Y[0, :3]], {}),
    ("_npx_index_update", [X, np.array([[0, 2], [1, 1]], "i"), Y[0, :1]], {}),
    ("_ravel_multi_index", [PLACES[:, 0]], {"shape": (4, 3)}),
    *(
        ("_unravel_index", [x], {"shape": (-1, 2, 3)})
        for x in (abs(COUNTS[1]), abs(COUNTS[0] * 1.0).astype("f"))
    ),
    *(
        ("_image_resize", [x], {"size": size})
        for x in (IMAGES.T, IMAGES[0].T)
        for size in [(4, 6), (17,)]
    ),
    *(("im2col", [IMAGES], window) for window in WINDOWS),
    *(
        ("col2im", [normal(2, 12, count)], {"output_size": (8, 12), **window})
        for window, count in zip(WINDOWS, (70, 16))
    ),
    *(
        ("Pooling_v1", [IMAGES - 2], {"pool_type": kind, "kernel": (3, 3), **attrs})
        for kind in ("max", "avg", "sum")
        for attrs in (
            {"pad": (1, 1), "stride": (2, 2), "pooling_convention": "full"},
            {"global_pool": True},
        )
    ),
    *(
        (f"_contrib_sldwin_atten_{fn}", xs, {"w": 2, "symmetric": both})
        for both, scores in [(True, normal(2, 7, 3, 5)), (False, normal(2, 7, 3, 3))]
        for fn, xs in [
            ("score", [TOKENS, TOKENS[::-1], DILATIONS]),
            ("context", [scores, TOKENS, DILATIONS]),
            ("mask_like", [scores, DILATIONS, np.array([7, 4], "i")]),
        ]
    ),
    (
        "_contrib_RROIAlign",
        [IMAGES, np.array([[1, 9, 7, 11, 5, 33], [0, 1, 14, 9, 0.4, -100]], "f")],
        {"pooled_size": (2, 3), "spatial_scale": 0.5, "sampling_ratio": 2},
    ),
    *(
        (
            "_contrib_DeformablePSROIPooling",
            [normal(2, 16, 8, 12), np.array([[1, 2, 3, 15, 9.5], [0, 11, 8, 29, 21]], "f"), *moves],
            {"spatial_scale": 0.5, "output_dim": 4, "group_size": 2, "pooled_size": 3, **attrs},
        )
        for moves, attrs in [
            ([], {"no_trans": True}),
            ([normal(2, 4, 2, 2)], {"part_size": 2, "sample_per_part": 2, "trans_std": 0.3}),
        ]
    ),
]


def operators_of_the_host():
    count, names = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    _LIB.MXListAllOpNames(ctypes.byref(count), ctypes.byref(names))
    for alias in names[: count.value]:
        handle, name = ctypes.c_void_p(), ctypes.c_char_p()
        _LIB.NNGetOpHandle(alias, ctypes.byref(handle))
        _LIB.MXSymbolGetAtomicSymbolName(handle, ctypes.byref(name))
        yield name.value.decode()


HOSTS = set(operators_of_the_host())


def test_every_operator_of_the_host_is_taken_or_has_a_reason():
    assert len(HOSTS) > 500
    assert sorted(name for name in HOSTS if (name in OPERATORS) == bool(why_left(name))) == []


def model_of(op, arrays, attrs):
    """A copy follows each result, so that it has an ordinary name. A made array meets an input."""
    is_made = not arrays
    arrays = {
        f"x{at}": np.ascontiguousarray(each) for at, each in enumerate(arrays or [X[:1, 0, 0]])
    }
    variables = [Node("null", name) for name in arrays]
    node = Node(op, "subject", variables * (not is_made), attrs)
    results = [Ref(node, at) for at in range(1 + bool(re.search("moments|split|tril_ind", op)))]
    if is_made:
        reals = (Node("Cast", "real", [each], {"dtype": "float32"}) for each in results)
        results = [Node("broadcast_add", "sum", [each, *variables]) for each in reals]
    graph = Graph(Node("_copy", f"y{at}", [each]) for at, each in enumerate(results))
    graph.attrs = {"is_np_shape": ["int", 1]}
    return as_model(runtime.to_symbol(graph), [arrays])


@pytest.mark.parametrize(
    ("op", "arrays", "attrs"),
    [pytest.param(*case, id=case[0]) for case in CASES if case[0] in HOSTS],
)
@pytest.mark.parametrize("backend", ["onednn_ext", "onnxruntime"])
def test_it_is_taken_and_right(op, arrays, attrs, backend):
    if backend == "onnxruntime":
        from onnx_plugin import EVERY_REGION as backend
    with mx.util.np_shape(True):
        model = model_of(op, arrays, attrs)
        optimized, reasons = model.optimized(backend, {"select": "all", "threads": 2})
        assert ops_left(optimized.symbol) == [], reasons
        actual, expected = optimized.run(), model.reference()
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    assert largest_error(actual, expected) <= TOLERANCE


def test_a_scattered_index_out_of_range_is_an_error():
    model = model_of("scatter_nd", [X[0, 0], np.array([[0, 1, 2, 3, -1]], "f")], {"shape": (9,)})
    with pytest.raises(mx.MXNetError, match="the index -1 is out of bounds"):
        model.optimized("onednn_ext", {"select": "all"})[0].run()


def test_a_median_may_be_infinite():
    x = np.array([[1, 2, np.inf], [-np.inf, -np.inf, 0]], "f")
    with mx.util.np_shape(True):
        model = model_of("_npi_percentile", [x], {"axis": (1,), "q_scalar": 50})
        (y,) = model.optimized("onednn_ext", {})[0].run()
    assert y.tolist() == [2, -np.inf]


class Calling(mx.gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(mx.np, x) * 2


@only_v2
@pytest.mark.parametrize(
    "function",
    [
        lambda np, x: x + np.full((4, 5), 1.5, "float32") + np.full((5,), 3, "float32"),
        lambda np, x: x + np.linspace(0, 2, 5) + np.linspace(0.5, 2, 5) + np.hanning(5),
        lambda np, x: np.linalg.norm(x) + np.linalg.norm(x, axis=-1) + np.median(x, axis=2),
        lambda np, x: np.repeat(np.rot90(np.diagonal(x)), 2, 0) + np.trace(x[0]),
        lambda np, x: np.hsplit(x, 2)[1] + np.dsplit(x, [4])[1][:, 2:] + np.average(x),
    ],
)
def test_numpy_code_as_mxnet_traces_it(function):
    block, x = Calling(function), mx.np.array(X)
    optimized, reasons = as_model(block, [x]).optimized("onednn_ext", {"select": "all"})
    assert ops_left(optimized.symbol) == [], reasons
    assert largest_error(optimized.run(), [block(x).asnumpy()]) <= TOLERANCE
