"""The ONNX form of each kind of step, a file for each family. Importing one registers its forms."""

from . import (  # noqa: F401
    boxes,
    functions,
    indexing,
    int8,
    layers,
    loops,
    random,
    sampling,
    shapes,
    special,
    suppression,
    windows,
)
