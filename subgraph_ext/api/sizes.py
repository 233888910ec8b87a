"""Which sizes of a model's inputs are fixed, by the library's search (lib_src/saved/sizes.h)."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Sequence

from .. import native

Shapes = Sequence[tuple[int, ...]]


def fixed_sizes(sample: Shapes, accepts: Callable[[Shapes], bool]) -> list[tuple[int | None, ...]]:
    """The sample's shapes, with None wherever the model accepts another size."""
    flat = list(itertools.chain(*sample))
    sizes = (ctypes.c_int64 * len(flat))(*flat)
    ranks = (ctypes.c_int * len(sample))(*map(len, sample))

    def shapes() -> Shapes:
        rest = iter(sizes)
        return [tuple(itertools.islice(rest, rank)) for rank in ranks]

    trial = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: accepts(shapes()))
    if not native.library().sx_fixed_sizes(ranks, ctypes.c_size_t(len(sample)), sizes, trial):
        raise native.failure()
    return [tuple(None if size < 0 else size for size in shape) for shape in shapes()]
