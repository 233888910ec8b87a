"""MXNet's operators, a file for each family. Importing one registers its operators."""

from . import (
    arithmetic,
    elementwise,
    images,
    indexing,
    layers,
    matmul,
    normalize,
    pooling,
    shapes,
    sources,
)

__all__ = [
    "arithmetic",
    "elementwise",
    "images",
    "indexing",
    "layers",
    "matmul",
    "normalize",
    "pooling",
    "shapes",
    "sources",
]
