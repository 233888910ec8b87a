#pragma once

#include "compile/builder.h"

namespace sx {

// A dense tensor in which the reduced axes have size 1. `kind` is sum, mean, max or min.
Tensor reduce(Builder& builder, int value, const std::vector<bool>& reduced,
              const std::string& kind);

}  // namespace sx
