// Matrix products that skip the zeros in their rows, of which a ReLU leaves about half.
#pragma once

#include "kernels/simd.h"

namespace sx::kernels {
namespace {

SX_INLINE const float* row_start(const Gemm& g, i64 row) {
  return g.a + (g.row_offsets ? g.row_offsets[row] : row * g.a_stride);
}

i64 mark_nonzeros(const Gemm& g, i64 row_step, std::uint64_t* masks) {
  i64 total = 0;
  for (i64 row = 0; row < g.rows; row += row_step) {
    std::uint64_t* mask = masks + row;
    for (i64 segment = 0; segment < g.segments; ++segment) {
      const float* a = row_start(g, row) + (g.segment_offsets ? g.segment_offsets[segment] : 0);
      for (i64 left = g.depth; left > 0; left -= kMaskDepth, a += kMaskDepth, mask += g.rows) {
        std::uint64_t bits = 0;
        if (left >= kMaskDepth) {
          SX_UNROLL
          for (int k = 0; k < kMaskDepth; k += kLanes) bits |= nonzero_lanes(load(a + k)) << k;
        } else {
          for (i64 k = 0; k < left; k += kLanes) bits |= nonzero_lanes(load(a + k, left - k)) << k;
        }
        *mask = bits;
        total += __builtin_popcountll(bits);
      }
    }
  }
  return total;
}

// One mask's worth of each panel. These weights stay in the first-level cache for all rows.
struct Slab {
  const float *b, *next_b;
  const std::uint64_t* masks;
  i64 a_offset;
  bool first, last;
};

template <int Panels>
void multiply_slab(const Gemm& g, i64 panel_stride, const Slab& slab) {
  constexpr int kWidth = kPanelVectors * kLanes, kVectors = Panels * kPanelVectors;
  const float* panels[Panels];
  SX_UNROLL
  for (int p = 0; p < Panels; ++p) {
    panels[p] = slab.b + p * panel_stride;
    keep_in_register(panels[p]);  // else the compiler derives each from the one before, in the loop
  }
  const Finish& finish = g.finish;
  const i64 rows = g.rows, ahead = (kMaskDepth + rows - 1) / rows;
  for (i64 row = 0, fetched = 0; row < rows; ++row) {
    for (const i64 end = lesser(fetched + ahead, kMaskDepth); fetched < end; ++fetched) {
      SX_UNROLL
      for (int p = 0; p < Panels; ++p)
        __builtin_prefetch(slab.next_b + p * panel_stride + fetched * kWidth, 0, 2);
    }
    float* c = g.c + row * g.c_stride;
    const float* start = slab.first ? finish.bias : c;
    const float* addend =
        slab.first && finish.addend ? finish.addend + row * finish.addend_stride : nullptr;
    Vec sums[kVectors] = {};
    if (start) {
      SX_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[v] = load(start + v * kLanes);
    }
    if (slab.first) {
      SX_UNROLL
      for (int at = 0; at < kVectors * kLanes; at += 16) {
        __builtin_prefetch(c + g.c_stride + at);
        if (addend) __builtin_prefetch(addend + 2 * finish.addend_stride + at);
      }
    }
    const float* a = row_start(g, row) + slab.a_offset;
    for (std::uint64_t bits = slab.masks[row]; bits; bits &= bits - 1) {
      const unsigned k = __builtin_ctzll(bits);
      const Vec x = splat(a[k]);
      i64 offset = k * kWidth;
      keep_in_register(offset);
      SX_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[v] += x * load(panels[v / kPanelVectors] + offset + v % kPanelVectors * kLanes);
    }
    if (addend) {
      SX_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[v] += load(addend + v * kLanes);
    }
    if (slab.last && finish.clamp) {
      SX_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[v] = clamp(sums[v], splat(finish.low), splat(finish.high));
    }
    SX_UNROLL
    for (int v = 0; v < kVectors; ++v) store(c + v * kLanes, sums[v]);
  }
}

void sparse_gemm(const Gemm& g, i64 panel_stride, const std::uint64_t* masks) {
  constexpr void (*kSlabs[])(const Gemm&, i64, const Slab&) = {multiply_slab<3>, multiply_slab<4>,
                                                               multiply_slab<5>, multiply_slab<6>};
  constexpr int kWidth = kPanelVectors * kLanes;
  const float* b = g.b;
  for (i64 segment = 0; segment < g.segments; ++segment) {
    for (i64 k = 0; k < g.depth; k += kMaskDepth, masks += g.rows) {
      const float* end = b + lesser(kMaskDepth, g.depth - k) * kWidth;
      const bool last = segment + 1 == g.segments && k + kMaskDepth >= g.depth;
      const i64 offset = (g.segment_offsets ? g.segment_offsets[segment] : 0) + k;
      kSlabs[g.cols / kWidth - kFewestSparsePanels](
          g, panel_stride, {b, last && g.next_b ? g.next_b : end, masks, offset, b == g.b, last});
      b = end;
    }
  }
}

template <int Rows>
SX_INLINE void add_rows(const SparseGemv& g, i64 first) {
  const float *rows[Rows], *later[Rows];
  Vec values[Rows];
  SX_UNROLL
  for (int r = 0; r < Rows; ++r) {
    rows[r] = g.b + g.rows[first + r] * g.b_stride;
    later[r] = g.b + g.rows[lesser(first + Rows + r, g.count - 1)] * g.b_stride;
    values[r] = splat(g.values[first + r]);
  }
  float* y = g.y;
  for (i64 c = 0, cols = g.cols; c < cols; c += kLanes) {
    Vec sum{};
    SX_UNROLL
    for (int r = 0; r < Rows; ++r) {
      __builtin_prefetch(later[r] + c, 0, 2);
      sum += values[r] * load(rows[r] + c);
    }
    store(y + c, load(y + c) + sum);
  }
}

void sparse_gemv(const SparseGemv& g) {
  constexpr int kStreams = 4;
  i64 i = 0;
  for (; i + kStreams <= g.count; i += kStreams) add_rows<kStreams>(g, i);
  for (; i < g.count; ++i) add_rows<1>(g, i);
}

}  // namespace
}  // namespace sx::kernels
