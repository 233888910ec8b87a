#include "plan/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace sx {
namespace {

// Runs of old and new axes that hold the same elements.
struct Run {
  Order from, to;
};

std::vector<Run> matching_runs(const Dims& from, const Dims& to) {
  std::vector<Run> runs;
  for (size_t i = 0, j = 0; i < from.size() || j < to.size();) {
    Run run;
    i64 old_size = 1, new_size = 1;
    do {
      if (j == to.size() || (i < from.size() && old_size <= new_size)) {
        old_size *= from[i];
        run.from.push_back(static_cast<i64>(i++));
      } else {
        new_size *= to[j];
        run.to.push_back(static_cast<i64>(j++));
      }
    } while (old_size != new_size);
    runs.push_back(std::move(run));
  }
  return runs;
}

}  // namespace

i64 elements(const Dims& dims) {
  require(dims.size() <= kMaxRank, "a tensor has more than ", kMaxRank, " dimensions");
  i64 count = 1;
  bool empty = false;
  for (i64 size : dims) {
    require(size >= 0, "the shape ", dims, " has a negative size");
    require(size <= kMaxElements / count, "the shape ", dims, " is too large");
    empty |= size == 0;
    count *= std::max<i64>(size, 1);
  }
  return empty ? 0 : count;
}

Dims part(const Dims& dims, i64 begin, i64 end) {
  return Dims(dims.begin() + begin, dims.begin() + end);
}

i64 resolve_axis(i64 axis, i64 rank) {
  require(axis >= -rank && axis < rank, "axis ", axis, " is outside ", rank, " dimensions");
  return axis < 0 ? axis + rank : axis;
}

Dims broadcast_dims(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_dims(b, a);
  Dims result = a;
  for (size_t i = 0; i < b.size(); ++i) {
    i64& size = result[a.size() - b.size() + i];
    require(size == b[i] || size == 1 || b[i] == 1, "shapes ", a, " and ", b, " do not broadcast");
    if (size == 1) size = b[i];
  }
  return result;
}

Order plain_order(i64 rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last(i64 rank) { return with_innermost(plain_order(rank), 1); }

Order with_innermost(Order order, i64 axis) {
  std::stable_partition(order.begin(), order.end(), [&](i64 other) { return other != axis; });
  return order;
}

Order memory_order(const Tensor& tensor) {
  if (tensor.block) return channels_last(tensor.rank());
  // Axes of size 1 and broadcast axes say nothing about the layout, and keep their positions.
  Order order = plain_order(tensor.rank()), slots;
  for (i64 axis : order) {
    if (tensor.dims[axis] > 1 && tensor.strides[axis] != 0) slots.push_back(axis);
  }
  Order sorted = slots;
  std::stable_sort(sorted.begin(), sorted.end(), [&](i64 a, i64 b) {
    return std::abs(tensor.strides[a]) > std::abs(tensor.strides[b]);
  });
  for (size_t i = 0; i < slots.size(); ++i) order[slots[i]] = sorted[i];
  return order;
}

Tensor dense_tensor(Place place, const Dims& dims, const Order& order, Type type) {
  Tensor tensor{place, dims, Dims(dims.size()), 0, type};
  i64 stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    tensor.strides[*axis] = stride;
    stride *= dims[*axis];
  }
  return tensor;
}

bool is_dense(const Tensor& tensor, const Order& order) {
  return !tensor.block && (elements(tensor.dims) <= 1 || merged_stride(tensor, order) == 1);
}

bool same_view(const Tensor& a, const Tensor& b) {
  if (a.place.buffer != b.place.buffer || a.place.offset != b.place.offset) return false;
  if (a.dims != b.dims || a.block != b.block || a.type != b.type) return false;
  for (i64 axis = 0; axis < a.rank(); ++axis) {
    if (a.dims[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

std::optional<i64> merged_stride(const Tensor& tensor, const Order& axes) {
  if (tensor.block) return std::nullopt;
  i64 stride = 0, size = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (tensor.dims[*axis] == 1) continue;
    if (size == 1) stride = tensor.strides[*axis];
    if (tensor.strides[*axis] != stride * size) return std::nullopt;
    size *= tensor.dims[*axis];
  }
  return stride;
}

std::optional<i64> row_stride(const Tensor& tensor, const Order& order) {
  const i64 inner = order.back();
  if (tensor.dims[inner] > 1 && tensor.strides[inner] != 1) return std::nullopt;
  return merged_stride(tensor, part(order, 0, tensor.rank() - 1));
}

Tensor permuted(const Tensor& tensor, const Order& axes) {
  Tensor result{tensor.place, {}, {}, 0, tensor.type};
  for (i64 axis : axes) {
    result.dims.push_back(tensor.dims[axis]);
    result.strides.push_back(tensor.strides[axis]);
  }
  return result;
}

Tensor sliced(Tensor tensor, i64 axis, i64 begin, i64 count, i64 step) {
  const auto inside = [&](i64 index) { return index >= 0 && index < tensor.dims[axis]; };
  require(count == 0 || (count > 0 && count <= tensor.dims[axis] && inside(begin) &&
                         inside(begin + (count - 1) * step)),
          "a slice of ", count, " from ", begin, " leaves axis ", axis, " of ", tensor.dims);
  if (count > 0) tensor.place.offset += begin * tensor.strides[axis] * tensor.element_bytes();
  if (count > 1) tensor.strides[axis] *= step;
  tensor.dims[axis] = count;
  return tensor;
}

Tensor broadcast(const Tensor& tensor, const Dims& dims) {
  require(broadcast_dims(tensor.dims, dims) == dims, tensor.dims, " does not broadcast to ", dims);
  Tensor result{tensor.place, dims, Dims(dims.size()), 0, tensor.type};
  const i64 shift = result.rank() - tensor.rank();
  for (i64 axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.dims[axis] != 1) result.strides[axis + shift] = tensor.strides[axis];
  }
  return result;
}

std::optional<Tensor> reshaped(const Tensor& tensor, const Dims& dims) {
  require(elements(tensor.dims) == elements(dims), "cannot reshape ", tensor.dims, " to ", dims);
  Tensor result{tensor.place, dims, Dims(dims.size()), 0, tensor.type};
  if (elements(dims) == 0) return result;
  for (const Run& run : matching_runs(tensor.dims, dims)) {
    std::optional<i64> stride = merged_stride(tensor, run.from);
    if (!stride) return std::nullopt;
    for (auto axis = run.to.rbegin(); axis != run.to.rend(); ++axis) {
      result.strides[*axis] = *stride;
      *stride *= dims[*axis];
    }
  }
  return result;
}

Order order_for_reshape(const Tensor& tensor, const Dims& dims) {
  const Order present = memory_order(tensor);
  const auto innermost = [&](const Run& run) {
    i64 position = -1;
    for (i64 axis : run.from) {
      if (tensor.dims[axis] == 1) continue;
      position =
          std::max(position, std::find(present.begin(), present.end(), axis) - present.begin());
    }
    return position;
  };
  std::vector<Run> runs = matching_runs(tensor.dims, dims);
  std::stable_sort(runs.begin(), runs.end(),
                   [&](const Run& a, const Run& b) { return innermost(a) < innermost(b); });
  Order order;
  for (const Run& run : runs) order.insert(order.end(), run.from.begin(), run.from.end());
  return order;
}

}  // namespace sx
