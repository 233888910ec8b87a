"""MXNet's operators, a file for each family. Importing one registers its operators."""

from . import (
    arithmetic,
    boxes,
    elementwise,
    images,
    indexing,
    layers,
    matmul,
    normalize,
    pooling,
    sampling,
    shapes,
    sources,
)

__all__ = [
    "arithmetic",
    "boxes",
    "elementwise",
    "images",
    "indexing",
    "layers",
    "matmul",
    "normalize",
    "pooling",
    "sampling",
    "shapes",
    "sources",
]
