"""Writes the runtime-only wheel, from this installation's own files.

python -m subgraph_ext.runtime_wheel [FOLDER]

lib_src/make.py writes it from a source tree, where not even NumPy need be installed.
"""

from __future__ import annotations

import argparse
import base64
import hashlib
import platform
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from . import __version__
from .files import replace_files

NAME = "subgraph_ext_runtime"
# They import only NumPy, the standard library, the extras and, by relative names, each other.
SOURCES = (
    "serving/*.py",
    "signature/*.py",
    "deploy/**/*.py",
    "native.py",
    "tuning_file.py",
    "files.py",
    "include/*.h",
    "py.typed",
)
_PHOTOGRAPHS = ["opencv-python-headless>=4.5", "pillow>=9", "simplejpeg>=1.7"]
EXTRAS = {  # as in pyproject.toml
    "score": [*_PHOTOGRAPHS, "pyarrow>=14", "tqdm>=4.60"],
    "serve": [
        *_PHOTOGRAPHS,
        "aiohttp>=3.10",
        "orjson>=3.10",
        "prometheus-client>=0.17",
        "uvloop>=0.18",
    ],
    "dask": ["dask[distributed]>=2023.10"],
}
_VERSION = re.compile(rb"GLIBC(?:(XX_3\.4)|_2)\.(\d+)")
# The newest GLIBCXX_3.4.N that each manylinux_2_M allows.
_GLIBC_BESIDE_LIBSTDCXX = ((19, 17), (22, 24), (24, 27), (28, 31), (29, 34), (30, 35), (33, 39))
_NEWEST_GLIBC = 41
_FRONT = f'''"""Runs models that subgraph_ext has compiled whole, without MXNet."""

from .native import cache_info, clear_cache, lib_path, set_cache_capacity, set_memory_limit
from .serving.predictor import Predictor

__version__ = "{__version__}"
__all__ = [
    "Predictor", "cache_info", "clear_cache", "lib_path", "set_cache_capacity", "set_memory_limit"
]
'''
_METADATA = f"""Metadata-Version: 2.1
Name: {NAME}
Version: {__version__}
Summary: Runs models that subgraph_ext has compiled whole, without MXNet
Requires-Python: >=3.9
Requires-Dist: numpy>=1.23
""" + "".join(
    f"Provides-Extra: {extra}\n"
    + "".join(f'Requires-Dist: {each}; extra == "{extra}"\n' for each in needs)
    for extra, needs in EXTRAS.items()
)
_SCRIPTS = f"[console_scripts]\nsubgraph-ext-runtime = {NAME}.deploy.cli:main\n"


def _tag(libraries: Iterable[Path], machine: str) -> str:
    """The oldest manylinux whose glibc and libstdc++ have every version that the libraries name."""
    floor = 17
    for path in libraries:
        for of_cxx, minor in set(_VERSION.findall(path.read_bytes())):
            newer = (glibc for newest, glibc in _GLIBC_BESIDE_LIBSTDCXX if int(minor) <= newest)
            floor = max(floor, next(newer, _NEWEST_GLIBC) if of_cxx else int(minor))
    return f"manylinux_2_{floor}_{machine}"


def _contents(libraries: Path, tag: str) -> dict[str, bytes]:
    package = Path(__file__).parent
    files = {
        f"{NAME}/{path.relative_to(package)}": path.read_bytes()
        for pattern in SOURCES
        for path in sorted(package.glob(pattern))
    }
    for path in sorted(libraries.iterdir()):
        files[f"{NAME}/lib/{path.name}"] = path.read_bytes()
    about = f"{NAME}-{__version__}.dist-info"
    wheel = "Wheel-Version: 1.0\nGenerator: subgraph_ext\nRoot-Is-Purelib: false\n"
    files[f"{NAME}/__init__.py"] = _FRONT.encode()
    files[f"{about}/entry_points.txt"] = _SCRIPTS.encode()
    files[f"{about}/METADATA"] = _METADATA.encode()
    files[f"{about}/WHEEL"] = (wheel + f"Tag: py3-none-{tag}\n").encode()
    record = ""
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        record += f"{name},sha256={digest},{len(data)}\n"
    files[f"{about}/RECORD"] = f"{record}{about}/RECORD,,\n".encode()
    return files


def write_wheel(folder: Path, libraries: Path, machine: str) -> Path:
    tag = _tag(libraries.glob("*.so*"), machine)

    def write(path: Path) -> bool:
        with zipfile.ZipFile(path, "w") as wheel:
            for name, data in _contents(libraries, tag).items():
                entry = zipfile.ZipInfo(name)
                entry.external_attr = 0o100644 << 16
                wheel.writestr(entry, data, zipfile.ZIP_DEFLATED, compresslevel=3)
        with zipfile.ZipFile(path) as wheel:
            return wheel.testzip() is None

    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"{NAME}-{__version__}-py3-none-{tag}.whl"
    replace_files({target: write})
    return target


def main() -> None:
    from .native import lib_path

    parser = argparse.ArgumentParser(
        "python -m subgraph_ext.runtime_wheel", description="Writes the runtime-only wheel."
    )
    parser.add_argument("folder", nargs="?", type=Path, default=Path("dist"))
    try:
        print(write_wheel(parser.parse_args().folder, Path(lib_path()).parent, platform.machine()))
    except OSError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
