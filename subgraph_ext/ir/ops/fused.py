"""The nodes that MXNet's own fusion and quantization make.

A quantized tensor is lowered to the floats that it stands for, clipped where MXNet saturates. The
clip is all that int8 needs to know of its range.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...backend import Refusal
from ...graph import Node, Ref
from .. import quantized
from ..kinds import INFER, KEEP, Fill, Split
from ..lowering import QUANTIZED, Lowering, operator
from ..quantized import LEVELS, RANGE
from ..steps import INFINITY, FusedOp, Step
from ..terms import Term

_OF_QUANTIZATION = (*RANGE, "quantized", "enable_float_output", "channel_wise_quantize")
# What a node's body says as well.
_OF_FUSION = (
    "with_bn", "with_act", "with_relu", "with_eltwise", "with_sum",
    "with_postsum_act", "with_postsum_relu",
)  # fmt: skip
_PLAIN = {
    "_contrib_quantized_act": "Activation",
    "_contrib_quantized_batch_norm": "BatchNorm",
    "_contrib_quantized_concat": "Concat",
    "_contrib_quantized_elemwise_add": "elemwise_add",
    "_contrib_quantized_elemwise_mul": "elemwise_mul",
    "_contrib_quantized_flatten": "Flatten",
    "_contrib_quantized_pooling": "Pooling",
    "_contrib_quantized_reshape": "Reshape",
    "_contrib_quantized_transpose": "transpose",
    "_npx_quantized_reshape": "_npx_reshape",
    "_npx_quantized_transpose": "_npi_transpose",
    "_contrib_quantized_embedding": "Embedding",
    "_contrib_quantized_conv": "Convolution",
    "_contrib_quantized_fully_connected": "FullyConnected",
    "_sg_mkldnn_selfatt_qk": "_contrib_interleaved_matmul_selfatt_qk",
    "_sg_mkldnn_selfatt_valatt": "_contrib_interleaved_matmul_selfatt_valatt",
    "_sg_onednn_batch_dot": "batch_dot",
}
_PRODUCTS = [
    name for name in _PLAIN if name.startswith("_sg_") or name.endswith(("conv", "connected"))
]
_LAYERS = (
    "_sg_mkldnn_conv", "_sg_mkldnn_fully_connected", "_sg_onednn_conv", "_sg_onednn_fully_connected",
)  # fmt: skip
_NORM = "_contrib_BatchNormWithReLU"
WITH_BODIES = (*_LAYERS, _NORM, *(name for name in _PLAIN if name.startswith("_sg_")))

Tensor = tuple[Step, Any]  # with its shape, if that is known


def _tensors(op: Lowering) -> list[Tensor]:
    """The inputs as floats, less the numbers that give integers their meaning."""
    refs, ranges = op.node.inputs, quantized.ranges_of(op.node)
    if quantized.is_quantized(op.node) and None in (op.node.dtype, *(ref.dtype for ref in refs)):
        raise Refusal("it is quantized, and its dtypes are not known")
    op.ignore(*_OF_QUANTIZATION)
    steps = op.inputs[: len(refs) - 2 * len(ranges)]
    for at, low in ranges.items():
        if at >= len(steps):
            raise Refusal("it lacks the range of an input")
        if not quantized.is_coded(refs[at]):
            first, second = map(abs, op.terms[low : low + 2])
            unit = first.max(second) / _levels(refs[at].dtype)
            steps[at] = (op.terms[at].cast() * unit).step
            if steps[at].constant and (shape := refs[at].shape):
                steps[at].shape, steps[at].rank = shape, len(shape)
    return [(step, ref.shape) for step, ref in zip(steps, refs)]


def _levels(dtype: str | None) -> float:
    if dtype not in LEVELS:
        raise Refusal(f"it is given {dtype} from outside")
    return LEVELS[dtype]


def _plain(op: Lowering, name: str, attrs: Mapping[str, Any], inputs: Sequence[Tensor]) -> Step:
    """An ordinary operator, under the node's name."""
    sources = [Node("null", f"{op.node.name}_input") for _ in inputs]
    node = Node(name, op.node.name, sources, attrs)
    for each, shape in zip([*sources, node], [*(shape for _, shape in inputs), op.node.shape]):
        each.specs = {0: Ref(op.node).spec._replace(shape=shape, dtype="float32")}
    return op.lower_inner(node, [step for step, _ in inputs])[0]


def _calibrated_end(op: Lowering) -> float:
    ends = [op.number(key, None) for key in RANGE]
    return INFINITY if None in ends else max(map(abs, ends))


def _results(op: Lowering, y: Step, rounds: bool = True) -> list[Step]:
    """Nothing in a region reads the second and the third."""
    end = _calibrated_end(op)
    low = 0.0 if op.node.dtype == "uint8" else -end
    if rounds and op.node.dtype in LEVELS and low > -INFINITY:
        fused = y.sole_op()
        if fused and fused.fn == "clip" and y.nodes == (op.node.name,) and fused.a <= 0 <= fused.b:
            y, low, end = y.inputs[0], max(low, fused.a), min(end, fused.b)
        y = op.apply(y, FusedOp("clip", low, end))
    unread = op.step(Fill(0.0, (1,)))
    return [y, unread, unread]


def _imported(*names: str, heavy: bool = True, **more: Any) -> Callable[[Any], Any]:
    return operator(*names, heavy=heavy, dtypes=QUANTIZED, **more)


@_imported(*_LAYERS)
def fused_layer(op: Lowering) -> list[Step]:
    """In float32 or [quantized](int8.md#models-that-mxnet-has-fused-or-quantized)."""
    op.ignore(*_OF_FUSION)
    given = _tensors(op)
    if op.flag("dedup_sum"):
        given.append(given[0])
    return _results(op, _chain(op, given))


def _chain(op: Lowering, given: list[Tensor]) -> Step:
    """MXNet hands out a node's inputs in the order of its body's operators, whatever they read."""
    body = [node for graph in op.node.subgraphs for node in graph.nodes if not node.is_variable]
    counts = [len(node.inputs) - (index > 0) for index, node in enumerate(body)]
    is_chain = all(after.inputs.count(Ref(node)) == 1 for node, after in zip(body, body[1:]))
    if not (body and is_chain) or sum(counts) != len(given):
        raise Refusal("its inputs do not match its body")
    last: list[Tensor] = []
    for node, count in zip(body, counts):
        last = [(_plain(op, node.op, node.attrs, [*last, *given[:count]]), op.node.shape)]
        given = given[count:]
    return last[0][0]


@operator(_NORM, heavy=True)
def batch_norm_and_relu(op: Lowering) -> Step:
    op.ignore(*op.node.attrs)
    if op.node.subgraphs:
        return _chain(op, _tensors(op))
    y = _plain(op, "BatchNorm", op.node.attrs, _tensors(op))
    return _plain(op, "relu", {}, [(y, op.node.shape)])


def _as_plain(op: Lowering, **changes: Any) -> Step:
    given = _tensors(op)
    attrs = {key: op.node.attrs[key] for key in op.unread}
    op.ignore(*attrs)
    return _plain(op, _PLAIN[op.node.op], {**attrs, **changes}, given)


@_imported(*_PRODUCTS)
def fused_product(op: Lowering) -> list[Step]:
    return _results(op, _as_plain(op))


@_imported("_contrib_quantized_embedding", integer_inputs=(0,))
def quantized_embedding(op: Lowering) -> list[Step]:
    return _results(op, _as_plain(op))


@_imported("_contrib_quantized_batch_norm")
def quantized_batch_norm(op: Lowering) -> list[Step]:
    """As in MXNet, `fix_gamma` has no effect."""
    return _results(op, _as_plain(op, fix_gamma=False))


@_imported(
    *(name for name in _PLAIN if not name.endswith(("embedding", "norm", *_PRODUCTS))), heavy=False
)
def quantized_function(op: Lowering) -> list[Step]:
    """Of activations only ReLU, and of pooling only the largest and the mean."""
    if op.node.attr("act_type", "relu") != "relu" or op.node.attr("pool_type", "max") not in (
        "max",
        "avg",
    ):
        raise Refusal("it would apply a function to the integers themselves")
    return _results(op, _as_plain(op), rounds="elemwise" in op.node.op)


@_imported("_sg_onednn_selfatt_qk", "_sg_onednn_selfatt_valatt")
def self_attention(op: Lowering) -> list[Step]:
    *weights, projections = (Term(op, step) for step, _ in _tensors(op))

    def heads(index: int) -> Term:
        part = projections.via(Split(2, 3, index))
        return part.reshape(KEEP, KEEP, op.integer("heads"), INFER).transpose(0, 2, 1, 3)

    if not weights:
        return _results(op, (heads(0) @ heads(1).swapped()).step)
    mixed = (weights[0] @ heads(2)).transpose(0, 2, 1, 3)
    return _results(op, mixed.reshape(KEEP, KEEP, INFER).step)


@_imported("_contrib_quantize_v2", "_contrib_requantize", "_contrib_dequantize", heavy=False)
def change_of_code(op: Lowering) -> list[Step]:
    """Only the range is kept."""
    op.ignore("out_type")
    x, dtype = _tensors(op)[0][0], op.node.inputs[0].dtype
    if op.node.op.endswith("v2") and dtype != "float32":  # integers pass as they are
        levels, end = _levels(dtype), _calibrated_end(op)
        end = levels if end == INFINITY else end
        low = 0.0 if dtype == "uint8" else -end * 128 / levels
        x = op.apply(op.cast(x), FusedOp("mul", end / levels), FusedOp("clip", low, end))
        return _results(op, x, rounds=False)
    return _results(op, x)
