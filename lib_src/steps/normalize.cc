// Steps that normalise along one axis: softmax, LayerNorm's standardisation, and LRN.
#include "platform/cpu.h"
#include "steps/elementwise.h"
#include "steps/steps.h"

namespace sx {
namespace {

Dims along_axis_shape(const Step& step, const Shapes& inputs) {
  resolve_axis(step.attrs["axis"].integer(), static_cast<i64>(inputs[0].size()));
  return inputs[0];
}

// Runs kernel(tile, scratch) over the rows that lie along the step's axis.
template <class Kernel>
Tensor build_rows(const Step& step, Builder& builder, i64 scratch_floats, Kernel kernel) {
  const Tensor stored = builder.stored(step.input(0));
  const i64 axis = resolve_axis(step.attrs["axis"].integer(), stored.rank());
  const Order order = with_innermost(memory_order(stored), axis);
  const Tensor input = builder.rows(step.input(0), order);
  Links rest = step.post;
  const BoundChain chain = bind_links(builder, rest, input.dims, order);
  const Tensor result = builder.result(order);
  const i64 from = *row_stride(input, order), to = *row_stride(result, order);
  const i64 cols = input.dims[axis], rows = elements(input.dims) / cols,
            height = divide_up(2048, cols);

  builder.emit(
      Operation(text(step.kind, ' ', cpu_kernels().name))
          .flops(8.0 * rows * cols)
          .cost(0.6 * rows * cols)
          .tasks(rows)
          .scratch(4 * scratch_floats)
          .reads(input, chain)
          .writes(result)
          .in_place(input, result),
      [=](const Frame& frame, Range mine) {
        const kernels::Chain post = chain.resolve(frame);

        for (i64 row = mine.begin; row < mine.end; row += height) {
          float* dst = frame.write(result) + row * to;
          const i64 count = std::min(height, mine.end - row);
          kernel(kernels::Tile{frame.read(input) + row * from, from, dst, to, count, cols, 0, 0},
                 frame.scratch());
          BoundChain::apply(post, {dst, to, dst, to, count, cols, row, 0});
        }
      });
  return apply_links(builder, result, rest);
}

Tensor build_softmax(const Step& step, Builder& builder) {
  const bool logarithm = step.attrs["log"].flag();
  return build_rows(step, builder, 0, [=](const kernels::Tile& tile, float*) {
    cpu_kernels().softmax(tile, logarithm);
  });
}

Tensor build_standardize(const Step& step, Builder& builder) {
  const float epsilon = step.attrs["epsilon"].real();
  return build_rows(step, builder, 0, [=](const kernels::Tile& tile, float*) {
    cpu_kernels().standardize(tile, epsilon);
  });
}

Tensor build_lrn(const Step& step, Builder& builder) {
  const Json& attrs = step.attrs;
  const Dims& dims = builder.dims(step.input(0));
  const i64 size = attrs["size"].integer(1, 1 << 16),
            cols = dims[resolve_axis(attrs["axis"].integer(), static_cast<i64>(dims.size()))];
  const float alpha = attrs["alpha"].real() / static_cast<float>(size), beta = attrs["beta"].real(),
              bias = attrs["bias"].real();
  return build_rows(step, builder, round_up(cols + size + 16, 16),
                    [=](const kernels::Tile& tile, float* scratch) {
                      cpu_kernels().lrn(tile, size, alpha, beta, bias, scratch);
                    });
}

}  // namespace

const StepKind kinds::softmax{along_axis_shape, build_softmax};
const StepKind kinds::standardize{along_axis_shape, build_standardize};
const StepKind kinds::lrn{along_axis_shape, build_lrn};

}  // namespace sx
