// Sums, means and extremes over whole axes.
#include "steps/reduce.h"

#include <utility>

#include "platform/cpu.h"
#include "steps/elementwise.h"
#include "steps/steps.h"

namespace sx {
namespace {

constexpr i64 kColumnBlock = 64;

std::vector<bool> reduced_axes(const Step& step, i64 rank) {
  const bool exclude = step.attrs["exclude"].flag();
  std::vector<bool> reduced(rank, exclude);
  for (i64 axis : step.attrs["axes"].integers()) reduced[resolve_axis(axis, rank)] = !exclude;
  return reduced;
}

Dims reduce_shape(const Step& step, const Shapes& inputs) {
  const Dims& input = inputs[0];
  const std::vector<bool> reduced = reduced_axes(step, static_cast<i64>(input.size()));
  Dims dims;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (!reduced[axis] || step.attrs["keepdims"].flag())
      dims.push_back(reduced[axis] ? 1 : input[axis]);
  }
  return dims.empty() && !step.attrs["scalar"].flag() ? Dims{1} : dims;
}

Tensor build_reduce(const Step& step, Builder& builder) {
  const i64 rank = static_cast<i64>(builder.dims(step.input(0)).size());
  const Tensor result =
      reduce(builder, step.input(0), reduced_axes(step, rank), step.attrs["kind"].string());
  return apply_links(builder, reshaped(result, builder.dims_before_post()).value(), step.post);
}

}  // namespace

const StepKind kinds::reduce{reduce_shape, build_reduce};

Tensor reduce(Builder& builder, int value, const std::vector<bool>& reduced,
              const std::string& kind) {
  const Tensor stored = builder.stored(value);
  // Kept axes that lie innermost stay there; the others go outside the reduced ones.
  Order order = memory_order(stored);
  auto inner = order.end();
  while (inner != order.begin() && (!reduced[inner[-1]] || stored.dims[inner[-1]] == 1)) --inner;
  std::stable_partition(order.begin(), inner, [&](i64 axis) { return !reduced[axis]; });
  i64 count = 1, cols = 1;
  Dims kept = stored.dims;
  for (auto axis = order.begin(); axis != order.end(); ++axis) {
    if (reduced[*axis]) count *= std::exchange(kept[*axis], 1);
    if (axis >= inner) cols *= kept[*axis];
  }
  const Tensor input = builder.dense(value, order), result = builder.fresh(kept, order);
  using kernels::Reduction;
  const Reduction reduction = kind == "max"   ? Reduction::max
                              : kind == "min" ? Reduction::min
                                              : Reduction::sum;
  const float divisor = kind == "mean" ? static_cast<float>(count) : 1.f;
  const i64 across = divide_up(cols, kColumnBlock), tasks = elements(kept) / cols * across;
  builder.emit(Operation(text("reduce ", cpu_kernels().name))
                   .flops(static_cast<double>(elements(input.dims)))
                   .tasks(tasks)
                   .reads(input)
                   .writes(result),
               [=](const Frame& frame, Range mine) {
                 for (i64 task = mine.begin; task < mine.end; ++task) {
                   const i64 outer = task / across, col = task % across * kColumnBlock,
                             width = std::min(kColumnBlock, cols - col);
                   float* dst = frame.write(result) + outer * cols + col;
                   cpu_kernels().reduce(reduction, frame.read(input) + outer * count * cols + col,
                                        count, cols, width, dst);
                   for (i64 i = 0; i < width; ++i) dst[i] /= divisor;
                 }
               });
  return result;
}

}  // namespace sx
