// Which sizes of a model's inputs are fixed. A plan does not say, so other sizes are tried.
#pragma once

#include <functional>

#include "platform/error.h"

namespace sx {

constexpr i64 kAnySize = -1;
using Shapes = std::vector<Dims>;

// The sample's shapes, with kAnySize wherever the model `accepts` another size.
Shapes fixed_sizes(const Shapes& sample, const std::function<bool(const Shapes&)>& accepts);

}  // namespace sx
