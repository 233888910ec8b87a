"""The operators that have no recipe for random graphs, natively and in ONNX Runtime."""

import ctypes

import mxnet as mx
import numpy as np
import pytest
from helpers import ops_left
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
    arrays = {
        f"x{at}": np.ascontiguousarray(each) for at, each in enumerate(arrays or [X[:1, 0, 0]])
    }
    variables = [Node("null", name) for name in arrays]
    node = Node(op, "subject", variables * (op not in MAKERS), attrs)
    results = [Ref(node, at) for at in range(2 if op == "moments" else 1)]
    if op in MAKERS:
        results = [Node("broadcast_add", "sum", [node, *variables])]
    graph = Graph(Node("_copy", f"y{at}", [each]) for at, each in enumerate(results))
    graph.attrs = {"is_np_shape": ["int", 1]}
    return as_model(runtime.to_symbol(graph), [arrays])


MAKERS = ("_eye", "_npi_eye", "_linspace")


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
