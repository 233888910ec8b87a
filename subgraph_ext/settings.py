"""What the environment asks for. Every Python start runs this, so it imports nothing new."""

import os


def autoload_enabled() -> bool:
    value = os.environ.get("SUBGRAPH_EXT_AUTOLOAD", "1")
    return value.strip().lower() not in ("0", "false", "no", "off")
