// A copy of a tensor with some of its parts replaced. Of two updates to one place, the later wins,
// unless the step `adds` them all to what is there.
#include <cstring>

#include "steps/cast.h"
#include "steps/elementwise.h"

namespace sx {
namespace {

enum Input : size_t { kData, kIndices, kUpdates };

struct Scatter {
  bool adds;

  void declare(Fields& field) { field("adds", adds); }
};

Dims from_axis(const Dims& dims, i64 axis) {
  return part(dims, axis, static_cast<i64>(dims.size()));
}

// Axis 0 of the indices runs over the data's first axes.
Dims scatter_shape(const Step& step, const Inputs& inputs) {
  const Dims &data = inputs[kData], &indices = inputs[kIndices];
  require(!indices.empty() && indices[0] <= static_cast<i64>(data.size()), "the indices ", indices,
          " do not fit the data ", data);
  Dims updates = from_axis(indices, 1);
  updates.insert(updates.end(), data.begin() + indices[0], data.end());
  require(inputs[kUpdates] == updates && inputs.dtype(kUpdates) == inputs.dtype(kData),
          "the updates ", inputs[kUpdates], " do not fit the data ", data, " at the indices ",
          indices);
  require(!step.as<Scatter>().adds || inputs.dtype(kData) == kFloat32, "it adds only float32");
  return data;
}

Tensor build_scatter(const Step& step, Builder& builder) {
  const auto order_of = [&](size_t input) {
    return plain_order(static_cast<i64>(builder.dims(step.input(input)).size()));
  };
  const Tensor data = builder.strided(step.input(kData)),
               indices = builder.dense(step.input(kIndices), order_of(kIndices)),
               updates = builder.dense(step.input(kUpdates), order_of(kUpdates)),
               result = builder.fresh(data.dims, order_of(kData), data.type);
  emit_copy(builder, data, result);
  const i64 axes = indices.dims[0], count = elements(from_axis(indices.dims, 1)),
            bytes = elements(from_axis(data.dims, axes)) * data.element_bytes();
  const IndexReader read = index_reader(indices.type.dtype);
  const bool adds = step.as<Scatter>().adds;
  builder.emit(Operation("scatter").reads(indices, updates, result).writes(result),
               [=](const Frame& frame, Range) {
                 for (i64 at = 0; at < count; ++at) {
                   i64 place = 0;
                   for (i64 axis = 0; axis < axes; ++axis) {
                     const i64 index = read(frame.read<char>(indices), axis * count + at),
                               size = data.dims[axis];
                     require(index >= 0 && index < size, "the index ", index,
                             " is out of bounds for an axis of size ", size);
                     place = place * size + index;
                   }
                   if (!adds) {
                     std::memcpy(frame.write<char>(result) + place * bytes,
                                 frame.read<char>(updates) + at * bytes, bytes);
                     continue;
                   }
                   const i64 length = bytes / i64{sizeof(float)};
                   float* sums = frame.write(result) + place * length;
                   const float* terms = frame.read(updates) + at * length;
                   for (i64 i = 0; i < length; ++i) sums[i] += terms[i];
                 }
               });
  return apply_ops(builder, result, step.post);
}

const Declared<Scatter> kScatter("scatter_nd", {"data:any indices:any updates:any", keeps_dtype},
                                 scatter_shape, build_scatter);

}  // namespace
}  // namespace sx
