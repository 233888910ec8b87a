"""Where our wrappers let a package above this one answer, as MXNET_SUBGRAPH_BACKEND does.

`table.install_hooks` replaces these. Each is given MXNet's method, and then the method's arguments.
"""

from __future__ import annotations

from typing import Any


def _unchanged(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs)


bind = _unchanged  # 1.9's Symbol.bind and simple_bind
create_executor = _unchanged  # 2.0's Executor.__init__
forward = backward = _unchanged  # Executor's
backward_from_outputs = _unchanged  # 2.0's NDArray.backward, autograd.backward and autograd.grad
call_graph = _unchanged  # _call_cached_op, once the graph is built, if the script chose no backend

# Only a notice: (block, its State or None, training), where the script chose a backend itself.
call_chosen: Any = None
