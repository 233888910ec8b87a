// Matrix products that skip the zeros in their rows, of which a ReLU leaves about half.
#pragma once

#include "kernels/f32/gemm.h"

namespace sx::kernels {
namespace {

// A slab of the most panels stays in the first-level cache, and the fewest keep the multipliers
// busy.
constexpr int kMaskDepth = 64;
constexpr int kFewestPanels = kPanel < 64 ? 3 : 2, kMostPanels = kPanel < 64 ? 6 : 2;

SX_INLINE const float* row_start(const Rows& a, i64 row) {
  return a.data + (a.offsets ? a.offsets[row] : row * a.stride);
}

SX_INLINE i64 segment_start(const Rows& a, i64 segment) {
  return a.offsets ? a.segment_offsets[segment] : 0;
}

i64 mark_nonzeros(const Rows& rows, i64 row_step, std::uint64_t* masks) {
  i64 total = 0;
  for (i64 row = 0; row < rows.count; row += row_step) {
    std::uint64_t* mask = masks + row;
    for (i64 segment = 0; segment < rows.segments; ++segment) {
      const float* a = row_start(rows, row) + segment_start(rows, segment);
      for (i64 left = rows.depth; left > 0;
           left -= kMaskDepth, a += kMaskDepth, mask += rows.count) {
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
  constexpr int kVectors = Panels * kPanelVectors;
  const float* panels[Panels];
  SX_UNROLL
  for (int p = 0; p < Panels; ++p) {
    panels[p] = slab.b + p * panel_stride;
    keep_in_register(panels[p]);  // else the compiler derives each from the one before, in the loop
  }
  const Finish& finish = g.finish;
  const i64 rows = g.a.count, ahead = (kMaskDepth + rows - 1) / rows;
  for (i64 row = 0, fetched = 0; row < rows; ++row) {
    for (const i64 end = lesser(fetched + ahead, kMaskDepth); fetched < end; ++fetched) {
      SX_UNROLL
      for (int at = 0; at < Panels * kPanel; at += 16)
        __builtin_prefetch(
            slab.next_b + at / kPanel * panel_stride + fetched * kPanel + at % kPanel, 0, 2);
    }
    float* c = g.c.data + row * g.c.stride;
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
        __builtin_prefetch(c + g.c.stride + at);
        if (addend) __builtin_prefetch(addend + 2 * finish.addend_stride + at);
      }
    }
    const float* a = row_start(g.a, row) + slab.a_offset;
    for (std::uint64_t bits = slab.masks[row]; bits; bits &= bits - 1) {
      const unsigned k = __builtin_ctzll(bits);
      const Vec x = splat(a[k]);
      i64 offset = k * kPanel;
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

template <int Panels>
void sparse_gemm(const SparseGemm& sparse) {
  const Gemm& g = sparse.gemm;
  if constexpr (Panels > 1) {
    if (g.c.cols < Panels * kPanel) return sparse_gemm<Panels - 1>(sparse);
  }
  const std::uint64_t* masks = sparse.masks;
  const auto *b = static_cast<const float*>(g.b), *next = static_cast<const float*>(g.next.data);
  for (i64 segment = 0; segment < g.a.segments; ++segment) {
    for (i64 k = 0; k < g.a.depth; k += kMaskDepth, masks += g.a.count) {
      const float* end = b + lesser(kMaskDepth, g.a.depth - k) * kPanel;
      const bool last = segment + 1 == g.a.segments && k + kMaskDepth >= g.a.depth;
      const i64 offset = segment_start(g.a, segment) + k;
      multiply_slab<Panels>(g, sparse.panel_stride,
                            {b, last && next ? next : end, masks, offset, b == g.b, last});
      b = end;
    }
  }
}

constexpr SparseKernel kSparseGemm{
    {kFloats, {1, kMostPanels * kPanel, kPanel}, kGemm<float>.pack, sparse_gemm<kMostPanels>},
    kFewestPanels * kPanel,
    kMaskDepth,
    kPanel < 64 ? 66 : 56,  // the dense kernel wins from about 70, and 60
    mark_nonzeros};

// Each weight is used once for each load, so widening it would cost more than the zeros save.
template <class Weight>
constexpr const SparseKernel* kSparseGemmFor =
    kSkippingZerosGains && std::is_same_v<Weight, float> ? &kSparseGemm : nullptr;

}  // namespace
}  // namespace sx::kernels
