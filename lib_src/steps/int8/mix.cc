// Replaces each 16 values that lie 4 apart, in blocks of 64 along the last axis, by their Hadamard
// transform over 16. A few large values then no longer take a row's whole range.
#include "compile/builder.h"

namespace sx {
namespace {

constexpr i64 kMixed = 16, kApart = 4, kBlock = kMixed * kApart;

void mix_block(const float* from, float* to) {
  using Four = float __attribute__((vector_size(4 * kApart), aligned(4), may_alias));
  Four x[kMixed];
#pragma GCC unroll 16
  for (int i = 0; i < kMixed; ++i) x[i] = reinterpret_cast<const Four*>(from)[i] * (1.f / kMixed);
#pragma GCC unroll 4
  for (int level = 0; level < 4; ++level) {
#pragma GCC unroll 16
    for (int i = 0; i < kMixed; ++i) {
      const int other = i | 1 << level;
      if (other == i) continue;
      const Four sum = x[i] + x[other];
      x[other] = x[i] - x[other];
      x[i] = sum;
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kMixed; ++i) reinterpret_cast<Four*>(to)[i] = x[i];
}

Dims mixed_shape(const Step&, const Inputs& inputs) {
  const Dims& dims = inputs[0];
  require(!dims.empty() && dims.back() % kBlock == 0, "the input ", dims,
          " does not fit the weight of the dense layer that reads it");
  return dims;
}

Tensor build_mix(const Step& step, Builder& builder) {
  const Dims& dims = builder.dims(step.value);
  const Order order = plain_order(static_cast<i64>(dims.size()));
  const Tensor input = builder.dense(step.input(0), order), result = builder.dense_result(order);
  Operation operation("mix");
  operation.tasks(elements(dims) / kBlock).cost(0.15 * elements(dims));
  builder.emit(operation.reads(input).writes(result).in_place(input, result),
               [=](const Frame& frame, Range blocks) {
                 const float* const from = frame.read(input);
                 float* const to = frame.write(result);
                 for (i64 at = blocks.begin * kBlock; at < blocks.end * kBlock; at += kBlock)
                   mix_block(from + at, to + at);
               });
  return result;
}

const Declared<> kMix("mix", {"data", gives_floats, ""}, mixed_shape, build_mix);

}  // namespace
}  // namespace sx
