#pragma once

#include "compile/builder.h"

namespace sx {

enum class Statistic { sum, mean, max, min };

// A dense tensor in which the reduced axes have size 1.
Tensor reduce(Builder& builder, int value, const std::vector<bool>& reduced, Statistic kind);

}  // namespace sx
