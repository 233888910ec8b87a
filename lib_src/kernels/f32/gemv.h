// One row times a matrix, over the rows of the matrix that the caller picks.
#pragma once

#include "kernels/f32/pack.h"

namespace sx::kernels {
namespace {

constexpr int kStreams = 4;  // rows of weights read from memory at once
constexpr int kCacheLine = 16;

template <int Streams>
SX_INLINE void add_rows(const Gemv& g, i64 first) {
  const float *rows[Streams], *later[Streams];
  Vec values[Streams];
  SX_UNROLL
  for (int r = 0; r < Streams; ++r) {
    rows[r] = g.b + g.rows[first + r] * g.b_stride;
    later[r] = g.b + g.rows[lesser(first + Streams + r, g.count - 1)] * g.b_stride;
    values[r] = splat(g.values[first + r]);
  }
  float* y = g.y;
  for (i64 c = 0, cols = g.cols; c < cols; c += kLanes) {
    Vec sum{};
    SX_UNROLL
    for (int r = 0; r < Streams; ++r) {
      __builtin_prefetch(later[r] + c, 0, 2);
      sum += values[r] * load(rows[r] + c);
    }
    store(y + c, load(y + c) + sum);
  }
}

void gemv(const Gemv& g) {
  i64 i = 0;
  for (; i + kStreams <= g.count; i += kStreams) add_rows<kStreams>(g, i);
  for (; i < g.count; ++i) add_rows<1>(g, i);
}

constexpr Kernel<Gemv> kGemv{kFloats, {1, kLanes, kCacheLine}, pack_rows<kCacheLine>, gemv};

}  // namespace
}  // namespace sx::kernels
