// Products of stacks of matrices, with NumPy's broadcasting over the stack.
#pragma once

#include "compile/builder.h"

namespace sx {

Dims product_dims(const Dims& a, const Dims& b);
Tensor multiply(Builder& builder, const Tensor& a, const Tensor& b);

}  // namespace sx
