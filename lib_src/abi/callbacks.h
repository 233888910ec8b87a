// The Python functions behind every backend. subgraph_ext/host/python_operators/callbacks.py
// mirrors this.
#pragma once

#include "plan/array.h"

namespace sx {

// Each returns 1 on success. On failure it has left its message with sx_set_error.
struct Callbacks {
  int (*supported_ops)(const char* json, int count, int* colours);
  int (*review)(const char* json, int* accept);
  int (*forward)(const char* const* attributes, const char* artifact, size_t bytes,
                 const Array* inputs, size_t input_count, const Array* outputs,
                 size_t output_count);
};

inline Callbacks callbacks;

}  // namespace sx
