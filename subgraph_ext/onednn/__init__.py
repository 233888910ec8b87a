"""The oneDNN backend, "onednn_ext".

It uses the framework's public names and its search in `sparing`, and the modules that speak to its
own native half: `native`, `artifact` and `tuning_file`.
"""

from .backend import OneDnnBackend

__all__ = ["OneDnnBackend"]
