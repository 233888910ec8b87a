"""The file of measured algorithms (docs/formats.md)."""

from __future__ import annotations

import json
import os
import warnings
from pathlib import Path

from . import native
from .files import replace_files, text_writer

FORMAT = 1
_MAX_BYTES = 64 << 20
Machines = dict[str, dict[str, str]]


def path() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(
        os.path.expanduser(
            os.environ.get("SUBGRAPH_EXT_TUNING_FILE") or f"{cache}/subgraph_ext/tuning.json"
        )
    )


def cpu_name() -> str:
    pairs = (
        line.split(":", 1) for line in Path("/proc/cpuinfo").read_text().splitlines() if ":" in line
    )
    fields = {key.strip(): value.strip() for key, value in pairs}
    return "{} (family {}, model {})".format(
        *map(fields.get, ("model name", "cpu family", "model"))
    )


def _machine() -> str:
    """Each layer's key adds the threads and the shape."""
    return "{cpu}; {isa}; oneDNN {onednn}".format(cpu=cpu_name(), **native.describe())


def _read() -> Machines | None:
    """None, with a warning, for a file that is not ours to use or to overwrite."""
    try:
        with path().open("rb") as file:
            document = json.loads(file.read(_MAX_BYTES).decode("utf-8-sig"))
        if document["subgraph_ext_tuning"] != FORMAT:
            raise ValueError(f"it has format {document['subgraph_ext_tuning']!r}, not {FORMAT}")
        machines = document["machines"]
        if not all(
            isinstance(each, str) for layers in machines.values() for each in layers.values()
        ):
            raise ValueError("an entry is not an algorithm's name")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        message = f"ignoring the tuning file {path()}, which is damaged or foreign: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None
    return machines


def load() -> dict[str, str]:
    """Hands this machine's entries to the library, and returns them."""
    machines = _read()
    layers = machines.get(_machine(), {}) if machines else {}
    for layer, algorithm in layers.items():
        native.set_tuned(ascii(layer)[1:-1], ascii(algorithm)[1:-1])
    return layers


def store(layers: dict[str, str]) -> None:
    for layer, algorithm in layers.items():
        native.set_tuned(layer, algorithm)
    machines = _read()
    if machines is None:
        return
    machines.setdefault(_machine(), {}).update(layers)
    try:
        path().parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps({"subgraph_ext_tuning": FORMAT, "machines": machines}, indent=1)
        replace_files({path(): text_writer(text)})
    except OSError as error:
        warnings.warn(
            f"cannot save the tuning file {path()}: {error}", RuntimeWarning, stacklevel=1
        )
