// A caller's array: dense, row-major, and valid for one call.
#pragma once

#include "plan/tensor.h"

namespace sx {

// In place of a dtype: a matrix of float32 in compressed sparse rows, whose `data` is a Csr.
constexpr int kCsr = 64;

// As subgraph_ext_csr.
struct Csr {
  const float* values;
  const i64 *columns, *row_starts;
  i64 count;
};

struct Array {
  void* data;
  const i64* shape;
  int rank, dtype;
  size_t version;  // MXNet raises it on each write; 0 also marks a temporary copy

  Dims dims() const { return Dims(shape, shape + rank); }
  i64 size() const {
    i64 count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
    return count;
  }
  i64 bytes() const { return dtype == kCsr ? i64{sizeof(Csr)} : size() * size_of(dtype); }
};

inline bool overlaps(const Array& a, const Array& b) {
  const auto start = [](const Array& array) { return reinterpret_cast<i64>(array.data); };
  return std::max(start(a), start(b)) < std::min(start(a) + a.bytes(), start(b) + b.bytes());
}

struct Arrays {
  const Array* first;
  size_t count;

  const Array& operator[](size_t index) const { return first[index]; }
  const Array* begin() const { return first; }
  const Array* end() const { return first + count; }
};

}  // namespace sx
