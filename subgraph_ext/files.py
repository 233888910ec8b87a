"""Writing files so that a failure loses nothing."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

Writer = Callable[[Path], bool]  # writes a file, and tells whether it then read back whole


def require_writable(target: Path) -> None:
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: there is no folder {target.parent}")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {target}: it is a folder")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {target}: its folder is read-only")


def text_writer(text: str) -> Writer:
    def write(path: Path) -> bool:
        data = text.encode()
        path.write_bytes(data)
        return path.read_bytes() == data

    return write


def replace_files(writers: Mapping[Path, Writer]) -> None:
    """Replaces all the files or none, once each has been read back. Give the largest last."""
    with ExitStack() as cleanup:

        def beside(target: Path) -> Path:
            path = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
            cleanup.callback(path.unlink, missing_ok=True)
            return path

        for target in writers:
            require_writable(target)
        written = {target: beside(target) for target in writers}
        for target, write in writers.items():
            _write(write, written[target], target)
        *earlier, last = writers
        with ExitStack() as undo:
            for target in earlier:
                old = shutil.copy2(target, beside(target)) if target.exists() else None
                os.replace(written[target], target)
                undo.callback(os.replace, old, target) if old else undo.callback(target.unlink)
            os.replace(written[last], last)
            undo.pop_all()


def _write(write: Writer, path: Path, target: Path) -> None:
    try:
        if not write(path):
            raise OSError("it did not read back whole; the disk may be full")
        with path.open("rb") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, path)
    except OSError as error:
        raise type(error)(f"cannot write {target}: {error.strerror or error}") from None
