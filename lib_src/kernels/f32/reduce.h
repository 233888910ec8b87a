// Pooling, reductions and interpolation.
#pragma once

#include "kernels/simd.h"

namespace sx::kernels {
namespace {

template <bool Maximum, int Vectors>
SX_INLINE void pool_pixel(const PoolRow& p, i64 x, i64 channel, i64 count) {
  const Window columns = p.columns[x];
  // MXNet gives the lowest finite float for a window that lies wholly in the padding.
  const bool empty = columns.begin >= columns.end || p.height.begin >= p.height.end ||
                     p.depth.begin >= p.depth.end;
  const Vec start = Maximum ? splat(empty ? -__FLT_MAX__ : -kInfinity) : Vec{};
  Vec total[Vectors];
  SX_UNROLL
  for (int v = 0; v < Vectors; ++v) total[v] = start;
  for (i64 z = p.depth.begin; z < p.depth.end; ++z) {
    for (i64 y = p.height.begin; y < p.height.end; ++y) {
      const float* row = p.src + z * p.strides[0] + y * p.strides[1] + channel;
      Vec partial[Vectors] = {};  // a sum for each row keeps large windows accurate
      for (i64 column = columns.begin; column < columns.end; ++column) {
        SX_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          const Vec value = load(row + column * p.strides[2] + v * kLanes, count);
          if (Maximum) total[v] = maximum(total[v], value);
          if (!Maximum) partial[v] += value;
        }
      }
      SX_UNROLL
      for (int v = 0; v < Vectors && !Maximum; ++v) total[v] += partial[v];
    }
  }
  const float weight = p.depth.weight * p.height.weight * columns.weight;
  SX_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    float* dst = p.dst + x * p.dst_stride + channel + v * kLanes;
    store(dst, Maximum ? total[v] : total[v] * weight, count);
  }
}

template <bool Maximum>
void pool_row(const PoolRow& row) {
  const PoolRow p = row;
  for (i64 x = 0; x < p.out_width; ++x) {
    i64 c = 0;
    for (; c + 4 * kLanes <= p.channels; c += 4 * kLanes) pool_pixel<Maximum, 4>(p, x, c, kLanes);
    for (; c < p.channels; c += kLanes) pool_pixel<Maximum, 1>(p, x, c, p.channels - c);
  }
}

void pool(const PoolRow& row) { row.maximum ? pool_row<true>(row) : pool_row<false>(row); }

// Halving the range keeps the rounding error of a long sum logarithmic.
template <class F>
Vec fold(const float* src, i64 count, i64 stride, i64 lanes, F combine) {
  if (count > 128) {
    const i64 half = count / 2;
    return combine(fold(src, half, stride, lanes, combine),
                   fold(src + half * stride, count - half, stride, lanes, combine));
  }
  Vec total = load(src, lanes);
  i64 i = 1;
  for (; i + 4 <= count; i += 4) {  // only one step in four waits for the total
    const auto at = [&](int k) SX_LAMBDA { return load(src + (i + k) * stride, lanes); };
    total = combine(total, combine(combine(at(0), at(1)), combine(at(2), at(3))));
  }
  for (; i < count; ++i) total = combine(total, load(src + i * stride, lanes));
  return total;
}

template <class F>
void reduce_with(const float* src, i64 count, i64 stride, i64 cols, float* dst, F combine) {
  if (stride == 1 && cols == 1 && count >= kLanes) {
    const i64 whole = count / kLanes;
    Vec total = splat(across_lanes(fold(src, whole, kLanes, kLanes, combine), combine));
    for (i64 i = whole * kLanes; i < count; ++i) total = combine(total, splat(src[i]));
    *dst = total[0];
    return;
  }
  for (i64 c = 0; c < cols; c += kLanes) {
    store(dst + c, fold(src + c, count, stride, cols - c, combine), cols - c);
  }
}

void reduce(Reduction kind, const float* src, i64 count, i64 stride, i64 cols, float* dst) {
  switch (kind) {
    case Reduction::sum:
      return reduce_with(src, count, stride, cols, dst, [](Vec a, Vec b) { return a + b; });
    case Reduction::max:
      return reduce_with(src, count, stride, cols, dst, [](Vec a, Vec b) { return maximum(a, b); });
    case Reduction::min:
      return reduce_with(src, count, stride, cols, dst, [](Vec a, Vec b) { return minimum(a, b); });
  }
}

void blend(const float* const* src, const float* weights, float* dst, i64 cols) {
  for (i64 c = 0; c < cols; c += kLanes) {
    Vec sum{};
    SX_UNROLL
    for (int i = 0; i < 4; ++i) sum += weights[i] * load(src[i] + c, cols - c);
    store(dst + c, sum, cols - c);
  }
}

}  // namespace
}  // namespace sx::kernels
