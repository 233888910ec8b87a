"""The only code that knows MXNet's insides. docs/architecture.md has its map.

Start at patches/table.py, which lists every way in, or at compiling/symbols.py, where they all lead.
"""

# Importing MXNet activates this package, so it must not happen halfway through one of its modules.
import mxnet as mx

if not mx.__version__.startswith(("1.9.", "2.0.")):
    raise RuntimeError(
        f"subgraph_ext supports MXNet 1.9.1 and 2.0.0b1, and this is MXNet {mx.__version__}"
    )
