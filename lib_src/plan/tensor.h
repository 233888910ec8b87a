// A tensor is a strided view of a buffer, so transposes, slices and broadcasts move no data.
#pragma once

#include <optional>

#include "platform/dtype.h"
#include "platform/error.h"

namespace sx {

constexpr size_t kMaxRank = 16;
constexpr i64 kMaxElements = i64{1} << 36;

// Axes from the outermost in memory to the innermost.
using Order = Dims;

struct Place {
  int buffer = -1;
  i64 offset = 0;  // in bytes

  explicit operator bool() const { return buffer >= 0; }
};

struct Tensor {
  Place place;
  Dims dims, strides;  // in elements
  i64 block = 0;  // channels to a block in oneDNN's nChw8c and nChw16c; strides are then unused
  Type type = {};

  i64 rank() const { return static_cast<i64>(dims.size()); }
  i64 element_bytes() const { return size_of(type.dtype); }
};

inline i64 divide_up(i64 a, i64 b) { return (a + b - 1) / b; }
inline i64 round_up(i64 a, i64 b) { return divide_up(a, b) * b; }

// Checks the rank, the signs and the product against the limits above.
i64 elements(const Dims& dims);
Dims part(const Dims& dims, i64 begin, i64 end);
i64 resolve_axis(i64 axis, i64 rank);
Dims broadcast_dims(const Dims& a, const Dims& b);

Order plain_order(i64 rank);
Order channels_last(i64 rank);
Order with_innermost(Order order, i64 axis);
Order memory_order(const Tensor& tensor);

Tensor dense_tensor(Place place, const Dims& dims, const Order& order, Type type = {});
bool is_dense(const Tensor& tensor, const Order& order);
bool same_view(const Tensor& a, const Tensor& b);

// The one stride that steps through `axes` together, outermost first, if there is one.
std::optional<i64> merged_stride(const Tensor& tensor, const Order& axes);
// The stride between rows, if the last axis of `order` is contiguous and the others merge.
std::optional<i64> row_stride(const Tensor& tensor, const Order& order);

Tensor permuted(const Tensor& tensor, const Order& axes);
Tensor sliced(Tensor tensor, i64 axis, i64 begin, i64 count, i64 step = 1);
Tensor broadcast(const Tensor& tensor, const Dims& dims);
std::optional<Tensor> reshaped(const Tensor& tensor, const Dims& dims);
// A dense order, close to the present one, from which `reshaped` succeeds.
Order order_for_reshape(const Tensor& tensor, const Dims& dims);

}  // namespace sx
