#!/bin/sh
# Usage: build.sh [OUTPUT], with the Python that has MXNet on the PATH or in PYTHON.
set -eu
mxnet=$("${PYTHON:-python}" -c 'import importlib.util as u; print(u.find_spec("mxnet").submodule_search_locations[0])')
"${CXX:-c++}" -std=c++17 -O1 -shared -fPIC -Wl,-z,nodelete -isystem "$mxnet/include" \
  "$(dirname "$0")"/*.cc "$mxnet/src/lib_api.cc" -o "${1:-libchains.so}"
