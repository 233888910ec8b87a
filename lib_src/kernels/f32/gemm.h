// Matrix products against packed weights.
#pragma once

#include "kernels/f32/pack.h"

namespace sx::kernels {
namespace {

// A tile's sums take three quarters of the registers.
constexpr int kTileRows = 6, kPanelVectors = kRegisters / 8, kPanel = kPanelVectors * kLanes;

struct Prefetch {
  const char* next;
  i64 step;  // bytes to advance for each row of the panel
};

template <int Height, int Vectors>
struct Accumulators {
  Vec of[Height][Vectors];

  template <class F>
  SX_INLINE void each(F f) {
    SX_UNROLL
    for (int r = 0; r < Height; ++r) {
      SX_UNROLL
      for (int v = 0; v < Vectors; ++v) f(of[r][v], r, v);
    }
  }

  template <class Weight>
  SX_INLINE void add_product(const float* const* starts, i64 k, const Weight* b) {
    Vec weights[Vectors];
    SX_UNROLL
    for (int v = 0; v < Vectors; ++v) weights[v] = Storage<Weight>::widen(b + v * kLanes);
    each([&](Vec& sum, int r, int v) SX_LAMBDA { add_scaled(sum, starts[r][k], weights[v]); });
  }

  template <class Weight>
  SX_INLINE void add_segment(const float* const* starts, i64 k, i64 depth, const Weight*& b,
                             Prefetch& prefetch) {
    constexpr int kWidth = Vectors * kLanes;
    const auto add = [&](i64 ahead) SX_LAMBDA {
      __builtin_prefetch(prefetch.next, 0, 2);
      if (kWidth > 2 * kLine<Weight>) __builtin_prefetch(prefetch.next + 64, 0, 2);
      prefetch.next += prefetch.step;
      add_product(starts, k + ahead, b + ahead * kWidth);
    };
    const i64 end = k + depth;
    if (depth & 1) add(0), ++k, b += kWidth;
    for (; k < end; k += 2, b += 2 * kWidth) add(0), add(1);
  }

  SX_INLINE void finish(const Finish& f, const float* addend, float* c, i64 stride, i64 tail) {
    const auto count = [=](int v) SX_LAMBDA { return v + 1 < Vectors ? kLanes : tail; };
    if (addend) {
      each([&](Vec& sum, int r, int v)
               SX_LAMBDA { sum += load(addend + r * f.addend_stride + v * kLanes, count(v)); });
    }
    if (f.clamp) {
      const Vec low = splat(f.low), high = splat(f.high);
      each([&](Vec& sum, int, int) SX_LAMBDA { sum = at_least(sum, low); });
      if (f.high != kInfinity)
        each([&](Vec& sum, int, int) SX_LAMBDA { sum = at_most(sum, high); });
    }
    each([&](Vec& sum, int r, int v)
             SX_LAMBDA { store(c + r * stride + v * kLanes, sum, count(v)); });
  }
};

template <int Height, int Vectors>
SX_INLINE void fetch_tile(const float* first, i64 stride) {
  SX_UNROLL
  for (int r = 0; r < Height; ++r, first += stride) {
    SX_UNROLL
    for (int at = 0; at < Vectors * kLanes; at += 16) __builtin_prefetch(first + at);
  }
}

// Shallow products would feel a test for `Gathered` in each tile.
template <class Weight, int Height, int Vectors, bool Gathered>
void gemm_tiles(const Gemm& g, i64 row, i64 end, Prefetch& shared) {
  const Finish& finish = g.finish;
  static constexpr float kNoBias[Vectors * kLanes] = {};
  const float* bias = finish.bias ? finish.bias : kNoBias;
  Prefetch prefetch = shared;
  for (; row < end; row += Height) {
    Accumulators<Height, Vectors> sums;
    sums.each([&](Vec& sum, int, int v) SX_LAMBDA { sum = load(bias + v * kLanes); });
    float* c = g.c.data + row * g.c.stride;
    const float* addend = finish.addend ? finish.addend + row * finish.addend_stride : nullptr;
    // Asked for now, these lines arrive while the sums are formed.
    fetch_tile<Height, Vectors>(c, g.c.stride);
    if (addend) fetch_tile<Height, Vectors>(addend, finish.addend_stride);
    const float* starts[Height];
    const auto* b = static_cast<const Weight*>(g.b);
    SX_UNROLL
    for (int r = 0; r < Height; ++r)
      starts[r] = g.a.data + (Gathered ? g.a.offsets[row + r] : (row + r) * g.a.stride);
    for (i64 segment = 0; segment < (Gathered ? g.a.segments : 1); ++segment)
      sums.add_segment(starts, Gathered ? g.a.segment_offsets[segment] : 0, g.a.depth, b, prefetch);
    if (const i64 tail = g.c.cols - (Vectors - 1) * kLanes; tail >= kLanes) {
      sums.finish(finish, addend, c, g.c.stride, kLanes);
    } else {
      sums.finish(finish, addend, c, g.c.stride, tail);
    }
  }
  shared.next = prefetch.next;
}

template <class Weight, int Vectors, bool Gathered>
void gemm_rows(const Gemm& g) {
  constexpr void (*kTiles[kTileRows])(const Gemm&, i64, i64, Prefetch&) = {
      gemm_tiles<Weight, 1, Vectors, Gathered>, gemm_tiles<Weight, 2, Vectors, Gathered>,
      gemm_tiles<Weight, 3, Vectors, Gathered>, gemm_tiles<Weight, 4, Vectors, Gathered>,
      gemm_tiles<Weight, 5, Vectors, Gathered>, gemm_tiles<Weight, 6, Vectors, Gathered>};
  const i64 tiles = (g.a.count + kTileRows - 1) / kTileRows;
  const i64 rounds = tiles * g.a.segments * g.a.depth;
  Prefetch prefetch{static_cast<const char*>(g.next.data ? g.next.data : g.b),
                    g.next.data ? (g.next.count * i64{sizeof(Weight)} + rounds - 1) / rounds : 0};
  // Tiles of even height: a last tile of one row would leave the multipliers idle.
  const i64 height = g.a.count / tiles, taller = g.a.count % tiles * (height + 1);
  if (taller) kTiles[height](g, 0, taller, prefetch);
  kTiles[height - 1](g, taller, g.a.count, prefetch);
}

template <class Weight, int Vectors>
void gemm_panel(const Gemm& g) {
  if constexpr (Vectors > 1) {
    if (g.c.cols <= (Vectors - 1) * kLanes) return gemm_panel<Weight, Vectors - 1>(g);
  }
  if constexpr (kWideningIsSlow && sizeof(Weight) < sizeof(float)) {
    constexpr i64 kManyRows = 3 * kTileRows, kMostWeights = 512 * kPanel;
    const i64 count = g.a.segments * g.a.depth * Vectors * kLanes;
    if (g.a.count >= kManyRows && count <= kMostWeights) {
      float wide[kMostWeights];
      for (i64 at = 0; at < count; at += kLanes)
        store(wide + at, Storage<Weight>::widen(static_cast<const Weight*>(g.b) + at));
      const Ahead next{g.next.data, g.next.count * i64{sizeof(Weight)} / i64{sizeof(float)}};
      return gemm_panel<float, Vectors>({g.a, wide, g.c, g.finish, next});
    }
  }
  g.a.offsets ? gemm_rows<Weight, Vectors, true>(g) : gemm_rows<Weight, Vectors, false>(g);
}

template <class Weight>
constexpr Kernel<Gemm> kGemm{kFloatsBy<Weight>,
                             {kTileRows, kPanel, kLanes},
                             pack_rows<kLanes, Weight>,
                             gemm_panel<Weight, kPanelVectors>};

}  // namespace
}  // namespace sx::kernels
