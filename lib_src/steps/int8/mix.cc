// Replaces each 16 values that lie 4 apart, in blocks of 64 along the last axis, by their Hadamard
// transform over 16. A few large values then no longer take a row's whole range.
#include "steps/int8/mix.h"

#include <algorithm>

#include "platform/cpu.h"

namespace sx {
namespace {

constexpr i64 kBlock = kernels::kMixedBlock;
constexpr i64 kRowsWorthASearch = 8;

Dims mixed_shape(const Step&, const Inputs& inputs) {
  const Dims& dims = inputs[0];
  require(!dims.empty() && dims.back() % kBlock == 0, "the input ", dims,
          " does not fit the weight of the dense layer that reads it");
  return dims;
}

Tensor build_mix(const Step& step, Builder& builder) {
  if (is_mixed_later(builder, step.value)) return builder.stored(step.input(0));
  const Dims& dims = builder.dims(step.value);
  const Order order = plain_order(static_cast<i64>(dims.size()));
  const Tensor input = builder.dense(step.input(0), order), result = builder.dense_result(order);
  Operation operation("mix");
  operation.tasks(elements(dims) / kBlock).cost(0.15 * elements(dims));
  builder.emit(operation.reads(input).writes(result).in_place(input, result),
               [=](const Frame& frame, Range blocks) {
                 const i64 first = blocks.begin * kBlock;
                 cpu_kernels().mix_blocks(frame.read(input) + first, frame.write(result) + first,
                                          blocks.size() * kBlock);
               });
  return result;
}

const Declared<> kMix("mix", {"data", gives_floats, ""}, mixed_shape, build_mix);

}  // namespace

bool is_mixed_later(const Builder& builder, int value) {
  const Plan& plan = builder.request.plan;
  const Step* const mix = plan.producer(value);
  const Dims& dims = builder.dims(value);
  if (!mix || mix->kind != "mix" || builder.is_constant(value) ||
      elements(dims) < kRowsWorthASearch * dims.back())
    return false;
  i64 reads = std::count(plan.outputs.begin(), plan.outputs.end(), value), by_dense = 0;
  for (auto step = plan.steps.begin() + mix->index; step != plan.steps.end(); ++step) {
    const std::vector<int> values = step->reads();
    reads += std::count(values.begin(), values.end(), value);
    by_dense += step->has(0) && step->inputs[0] == value && step->kind == "integer_dense";
  }
  return reads == by_dense;
}

}  // namespace sx
