"""Finding a saved model's two files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

BYTES = (bytes, bytearray, memoryview)  # a file's content, in place of its path


def prefix_of(symbol_file: Path) -> str:
    name = symbol_file.name
    for suffix in (".json", "-symbol"):
        name = name[: -len(suffix)] if name.lower().endswith(suffix) else name
    return name


def _prefix_of_params(name: str) -> str:
    prefix, dash, epoch = (stem := name.removesuffix(".params")).rpartition("-")
    return prefix if dash and epoch.isdecimal() else stem


def find_symbol(path: Path) -> Path:
    """`path` is a prefix, either of a model's files, or a folder that holds one model."""
    is_params = path.suffix == ".params" and path.is_file()
    prefix = _prefix_of_params(str(path)) if is_params else path
    symbol_file = path if path.is_file() and not is_params else Path(f"{prefix}-symbol.json")
    if symbol_file.is_file():
        return symbol_file
    if is_params:
        raise FileNotFoundError(f"{path} holds only params, and there is no {symbol_file}")
    if not path.is_dir():
        raise FileNotFoundError(f"there is neither {path} nor {symbol_file}")
    found = sorted(path.glob("*-symbol.json"))
    if len(found) != 1:
        raise FileNotFoundError(f"the folder {path} holds {len(found)} symbol files; name one")
    return found[0]


def find_files(path: Path, params: Any) -> tuple[Path, Any]:
    """The symbol file; and `params` if they are given, else the file beside it, if there is one."""
    symbol_file = find_symbol(path)
    if params is not None:
        return symbol_file, Path(params) if isinstance(params, str) else params
    if path.suffix == ".params" and path.is_file():
        return symbol_file, path
    prefix, folder = prefix_of(symbol_file), symbol_file.parent
    found = sorted(
        folder / name
        for name in os.listdir(folder)
        if name.startswith(prefix) and name.endswith(".params")
        if name == f"{prefix}.params" or _prefix_of_params(name) == prefix
    )
    if len(found) > 1:
        raise ValueError(
            f"there are several params files ({', '.join(each.name for each in found)}); name one"
        )
    return symbol_file, found[0] if found else None
