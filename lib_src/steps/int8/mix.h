// The step `mix`, for the dense layer that takes over its work.
#pragma once

#include "compile/builder.h"

namespace sx {

// Whether this value is a `mix` that its reader applies row by row, while each is in cache. The
// value then holds the rows as they were.
bool is_mixed_later(const Builder& builder, int value);

}  // namespace sx
