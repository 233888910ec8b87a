// The diagonal of each matrix, as a view.
#include "steps/elementwise.h"

namespace sx {
namespace {

Dims diagonal_shape(const Step&, const Inputs& inputs) {
  Dims dims = inputs[0];
  require(dims.size() >= 2, "the input ", dims, " holds no matrix");
  const i64 cols = dims.back();
  dims.resize(dims.size() - 1);
  dims.back() = std::min(dims.back(), cols);
  return dims;
}

Tensor build_diagonal(const Step& step, Builder& builder) {
  Tensor view = builder.strided(step.input(0));
  const i64 across = view.strides.back();
  view.dims = builder.dims_before_post();
  view.strides.resize(view.dims.size());
  view.strides.back() += across;
  return mapped(builder, view, step.post);
}

const Declared<> kDiagonal("diagonal", {"data:any", keeps_dtype}, diagonal_shape, build_diagonal);

}  // namespace
}  // namespace sx
