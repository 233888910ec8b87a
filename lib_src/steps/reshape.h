#pragma once

#include "compile/builder.h"

namespace sx {

// The shape that the attributes "codes" and "reverse" give an input.
Dims apply_codes(const Json& attrs, const Dims& input);
// A view where the strides allow one; else one copy that keeps as much of the layout as it can.
Tensor reshape(Builder& builder, const Tensor& tensor, const Dims& dims);

}  // namespace sx
