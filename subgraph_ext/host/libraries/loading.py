"""Loading extension libraries: ours, those beside libmxnet, and those in MXNET_EXT_LIBS."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import warnings
from pathlib import Path
from typing import Any

import mxnet as mx
from mxnet.base import _LIB, check_call

from ... import backend as backends
from ... import native
from .. import runtime
from ..python_operators import callbacks

ABI = 11
_lock = runtime.fork_safe_lock()
_shown_to_host: set[str] = set()


def load_own_library() -> None:
    # Not mx.library.load, which spends a noticeable time making Python wrappers of all operators.
    extra = [ctypes.byref(ctypes.c_void_p())] if runtime.IS_V2 else []
    callbacks.install()
    check_call(_LIB.MXLoadLib(os.fsencode(native.lib_path()), 0, *extra))


def show_to_host(name: str) -> None:
    """Registers a Python backend with MXNet, as the subgraph property NAME_property."""
    with _lock:
        if name not in _shown_to_host:
            if name in foreign_backends():
                raise ValueError(f"a loaded library already has a backend named '{name}'")
            native.library().sx_add_property((name + backends.PROPERTY_SUFFIX).encode())
            load_own_library()
            _shown_to_host.add(name)


def _mapped_files() -> set[Path]:
    """Those that could be extensions. Python's own modules are hundreds, and cannot."""
    maps = Path("/proc/self/maps").read_bytes()
    paths = re.findall(rb" ..x. \S+ \S+ \S+ +(\S.*\.so)$", maps, re.M)
    return {Path(os.fsdecode(each)) for each in paths if b".cpython-" not in each}


def extension_libraries() -> dict[Path, ctypes.CDLL]:
    """The extension libraries in this process, however they were loaded."""
    found = {}
    for path in sorted(_mapped_files()):
        try:
            library = ctypes.CDLL(str(path), os.RTLD_NOLOAD | os.RTLD_LAZY)
        except OSError:
            continue
        if _is_extension(library):
            found[path] = library
    return found


def foreign_backends() -> list[str]:
    """The partitioners and passes of other extension libraries."""
    names = []
    name, function = ctypes.c_char_p(), ctypes.c_void_p()
    for library in extension_libraries().values():
        if (
            hasattr(library, "sx_hash")
            or library._opVersion() != ABI
            or not hasattr(library, "_partRegSize")
        ):
            continue
        for index in range(library._partRegSize()):
            library._partRegGetCount(index, ctypes.byref(name))
            names.append((name.value or b"").decode())
        for index in range(library._passRegSize()):
            library._passRegGet(index, ctypes.byref(function), ctypes.byref(name))
            names.append((name.value or b"").decode())
    return names


def compile_hook(name: str) -> Any:
    """The function with which a library compiles its backend's regions, if it has one."""
    hooks = (
        getattr(each, f"subgraph_ext_compile_{name}", None)
        for each in extension_libraries().values()
    )
    return next((hook for hook in hooks if hook is not None), None)


def _is_extension(library: ctypes.CDLL) -> bool:
    """libmxnet 1.9 is built with the extension API's own source, and so exports it too."""
    return hasattr(library, "_opVersion") and not hasattr(library, "MXLoadLib")


def _looks_like_extension(path: Path) -> bool:
    """Judged without loading the file, which would run its code."""
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(b"_opVersion\0") >= 0


def _load(path: Path) -> None:
    if not path.exists():
        raise OSError("there is no such file")
    library = ctypes.CDLL(str(path), os.RTLD_LAZY) if _looks_like_extension(path) else None
    if library is None or not _is_extension(library):
        raise OSError("it is not an MXNet extension library")
    if library._opVersion() != ABI:
        raise OSError(
            f"it has extension ABI version {library._opVersion()}, and this MXNet has {ABI}"
        )
    if not hasattr(library, "sx_hash"):  # a copy of ours has nothing to add
        mx.library.load(str(path), verbose=False)


def _extensions_in(folder: Path, skipped: set[Path]) -> list[Path]:
    files = (
        path for path in sorted(folder.glob("*.so")) if path.is_file() and os.access(path, os.R_OK)
    )
    return [path for path in files if path.resolve() not in skipped and _looks_like_extension(path)]


def load_other_libraries() -> None:
    """A library that cannot be loaded gets a warning; the others still load."""
    seen = _mapped_files()
    host_folder = Path(_LIB._name).parent
    wanted = [("beside libmxnet", path) for path in _extensions_in(host_folder, seen)]
    for entry in os.environ.get("MXNET_EXT_LIBS", "").split(os.pathsep):
        if entry.strip():
            path = Path(
                os.path.expanduser(entry if os.path.exists(entry) else entry.strip())
            ).absolute()
            paths = _extensions_in(path, seen) if path.is_dir() else [path]
            wanted += [("MXNET_EXT_LIBS", each) for each in paths]
    seen = set(extension_libraries()) if wanted else seen
    for origin, path in wanted:
        if path.resolve() in seen:
            continue
        seen.add(path.resolve())
        try:
            _load(path)
        except (OSError, mx.MXNetError) as error:
            warnings.warn(f"{origin}: cannot load {path}: {error}", RuntimeWarning, stacklevel=1)
