#pragma once

#include "compile/builder.h"

namespace sx {

struct Reshape {
  Dims codes;
  bool reverse;

  void declare(Fields& field);
  Dims shape_of(const Dims& input) const;
};

// A view where the strides allow one; else one copy that keeps as much of the layout as it can.
Tensor reshape(Builder& builder, const Tensor& tensor, const Dims& dims);

}  // namespace sx
