// Every kind of step. steps.cc gives each the name that plans use.
#pragma once

#include "compile/builder.h"

// clang-format off
#define SX_STEP_KINDS(X)                                                                        \
  X(map) X(fill) X(size) X(arange) X(conv) X(deconv) X(dense) X(matmul) X(dot) X(attention) X(pool)    \
  X(reduce) X(softmax) X(standardize) X(lrn) X(resize) X(concat) X(pad) X(gather) X(reshape)   \
  X(reshape_like) X(transpose) X(swap_axes) X(expand_dims) X(squeeze) X(slice) X(split)        \
  X(slice_like) X(crop) X(subsample) X(broadcast) X(repeat) X(tile) \
  X(shuffle) X(excite)
// clang-format on

namespace sx::kinds {

#define SX_DECLARE(name) extern const StepKind name;
SX_STEP_KINDS(SX_DECLARE)
#undef SX_DECLARE

extern const GroupKind separable;

}  // namespace sx::kinds
