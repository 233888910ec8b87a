"""The transforms that turn a decoded image into a model's input."""

from __future__ import annotations

from ...backend import Refusal
from ..kinds import Concat, ExpandDims, Fill, Resize, Squeeze, SwapAxes
from ..lowering import Lowering, operator
from ..steps import FusedOp, Step


@operator("_image_to_tensor", integer_inputs=(0,))
def to_tensor(op: Lowering) -> Step:
    """One image or a batch; uint8 too."""
    channels_first = op.step(SwapAxes(-2, -3), op.step(SwapAxes(-1, -2), op.cast(op.x)))
    return op.apply(channels_first, FusedOp("div", 255.0))


@operator("_image_resize")
def resize(op: Lowering) -> Step:
    """Bilinear, without `keep_ratio`. Not uint8, which OpenCV rounds in a way of its own."""
    op.choice("interp", (1,), 1)
    size = op.integers("size")
    if (op.flag("keep_ratio") and len(size) == 1) or len(size) > 2 or min(size, default=0) < 2:
        raise Refusal("its size depends on the image's, or is below 2")
    is_batch = op.rank_of(0) == 4
    images = op.x if is_batch else op.step(ExpandDims(0), op.x)
    y = op.step(Resize("size", size[-1], size[0]), op.transpose(images, 0, 3, 1, 2))
    y = op.transpose(y, 0, 2, 3, 1)
    return y if is_batch else op.step(Squeeze((0,)), y)


def _by_channel(op: Lowering, fn: str, key: str, default: float) -> FusedOp:
    given = op.get(key, default)
    numbers = given if isinstance(given, tuple) else (given,)
    if len(numbers) not in (1, 3) or not all(isinstance(each, (int, float)) for each in numbers):
        raise Refusal(f"its {key} is not one number or three")
    if len(numbers) == 1:
        return FusedOp(fn, float(numbers[0]))
    planes = (op.step(Fill(float(each), (1, 1, 1))) for each in numbers)
    return FusedOp(fn, operand=op.step(Concat(0), *planes))


@operator("_image_normalize")
def normalize(op: Lowering) -> Step:
    return op.apply(op.x, _by_channel(op, "sub", "mean", 0.0), _by_channel(op, "div", "std", 1.0))
