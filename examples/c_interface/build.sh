#!/bin/sh
# Usage: build.sh [OUTPUT], with a Python that has either wheel on the PATH or in PYTHON.
set -eu
library=$("${PYTHON:-python}" -c '
try:
    from subgraph_ext_runtime import lib_path
except ImportError:
    from subgraph_ext import lib_path
print(lib_path())')
lib=$(dirname "$library")
"${CC:-cc}" -std=c99 -Wall -Wextra -Werror -I"$lib/../include" "$(dirname "$0")/predict.c" \
  -L"$lib" -lsubgraph_ext -Wl,-rpath,"$lib" -o "${1:-predict}"
