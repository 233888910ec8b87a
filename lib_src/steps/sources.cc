// Steps that make or look up values: fills, ranges and embeddings.
#include "steps/elementwise.h"
#include "steps/steps.h"

namespace sx {
namespace {

// The shape of the input where there is one, else the attribute.
Dims fill_shape(const Step& step, const Shapes& inputs) {
  return step.has(0) ? inputs[0] : step.attrs["shape"].integers(0);
}

Tensor build_fill(const Step& step, Builder& builder) {
  return mapped(builder, filled(builder, step.attrs["value"].real(), builder.dims_before_post()),
                step.post);
}

// The length of one axis of the input, as a number.
Dims size_shape(const Step&, const Shapes&) { return {1}; }

Tensor build_size(const Step& step, Builder& builder) {
  const Dims& dims = builder.dims(step.input(0));
  const i64 size = dims[resolve_axis(step.attrs["axis"].integer(), static_cast<i64>(dims.size()))];
  return mapped(builder, filled(builder, static_cast<float>(size), {1}), step.post);
}

Dims arange_shape(const Step& step, const Shapes& inputs) {
  if (!step.has(0) || step.attrs["axis"].null()) return fill_shape(step, inputs);
  return {
      inputs[0][resolve_axis(step.attrs["axis"].integer(), static_cast<i64>(inputs[0].size()))]};
}

Tensor build_arange(const Step& step, Builder& builder) {
  const Dims& dims = builder.dims_before_post();
  const float start = step.attrs["start"].real(), increment = step.attrs["step"].real();
  const i64 repeat = step.attrs["repeat"].integer(1), count = elements(dims);
  const Place values = builder.packed(text("range ", step.value), count, [&](float* range) {
    for (i64 i = 0; i < count; ++i) range[i] = start + static_cast<float>(i / repeat) * increment;
  });
  return mapped(builder, dense_tensor(values, dims, plain_order(static_cast<i64>(dims.size()))),
                step.post);
}

Dims gather_shape(const Step&, const Shapes& inputs) {
  require(inputs[1].size() == 2, "the table ", inputs[1], " is not a matrix");
  Dims dims = inputs[0];
  dims.push_back(inputs[1][1]);
  return dims;
}

Tensor build_gather(const Step& step, Builder& builder) {
  const i64 rank = static_cast<i64>(builder.dims_before_post().size());
  const Tensor indices = builder.dense(step.input(0), plain_order(rank - 1)),
               table = builder.rows(step.input(1), {0, 1});
  const Tensor result = builder.result(plain_order(rank));
  const i64 to = *row_stride(result, plain_order(rank)), count = elements(indices.dims),
            last = table.dims[0] - 1;
  builder.emit(Operation("gather")
                   .cost(0.5 * elements(result.dims))
                   .tasks(count)
                   .reads(indices, table)
                   .writes(result),
               [=](const Frame& frame, Range mine) {
                 for (i64 i = mine.begin; i < mine.end; ++i) {
                   // MXNet clips an index to the table.
                   const float index = frame.read(indices)[i];
                   const i64 row = index >= static_cast<float>(last) ? last
                                   : index > 0                       ? static_cast<i64>(index)
                                                                     : 0;
                   std::copy_n(frame.read(table) + row * table.strides[0], table.dims[1],
                               frame.write(result) + i * to);
                 }
               });
  return apply_links(builder, result, step.post);
}

}  // namespace

const StepKind kinds::fill{fill_shape, build_fill};
const StepKind kinds::size{size_shape, build_size};
const StepKind kinds::arange{arange_shape, build_arange};
const StepKind kinds::gather{gather_shape, build_gather};

}  // namespace sx
