// Matrix products against packed weights.
#pragma once

#include "kernels/simd.h"

namespace sx::kernels {
namespace {

struct Prefetch {
  const char* next;
  i64 step;  // bytes to advance for each row of the panel
};

template <int Rows, int Vectors>
struct Sums {
  Vec of[Rows][Vectors];

  template <class F>
  SX_INLINE void each(F f) {
    SX_UNROLL
    for (int r = 0; r < Rows; ++r) {
      SX_UNROLL
      for (int v = 0; v < Vectors; ++v) f(of[r][v], r, v);
    }
  }

  SX_INLINE void add_product(const float* const* starts, i64 k, const float* b) {
    Vec weights[Vectors];
    SX_UNROLL
    for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * kLanes);
    each([&](Vec& sum, int r, int v) SX_LAMBDA { sum += splat(starts[r][k]) * weights[v]; });
  }

  SX_INLINE void add_segment(const float* const* starts, i64 k, i64 depth, const float*& b,
                             Prefetch& prefetch) {
    constexpr int kWidth = Vectors * kLanes;
    const auto add = [&](i64 ahead) SX_LAMBDA {
      __builtin_prefetch(prefetch.next, 0, 2);
      if (kWidth > 32) __builtin_prefetch(prefetch.next + 64, 0, 2);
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

template <int Rows, int Vectors>
SX_INLINE void fetch_tile(const float* first, i64 stride) {
  SX_UNROLL
  for (int r = 0; r < Rows; ++r, first += stride) {
    SX_UNROLL
    for (int at = 0; at < Vectors * kLanes; at += 16) __builtin_prefetch(first + at);
  }
}

// `Gathered` rows have offsets or several segments. Shallow products feel every test for that.
template <int Rows, int Vectors, bool Gathered>
void gemm_tiles(const Gemm& g, i64 row, i64 end, Prefetch& shared) {
  const Finish& finish = g.finish;
  static constexpr float kNoBias[Vectors * kLanes] = {};
  const float* bias = finish.bias ? finish.bias : kNoBias;
  Prefetch prefetch = shared;
  for (; row < end; row += Rows) {
    Sums<Rows, Vectors> sums;
    sums.each([&](Vec& sum, int, int v) SX_LAMBDA { sum = load(bias + v * kLanes); });
    float* c = g.c + row * g.c_stride;
    const float* addend = finish.addend ? finish.addend + row * finish.addend_stride : nullptr;
    // Asked for now, these lines arrive while the sums are formed.
    fetch_tile<Rows, Vectors>(c, g.c_stride);
    if (addend) fetch_tile<Rows, Vectors>(addend, finish.addend_stride);
    const float *starts[Rows], *b = g.b;
    SX_UNROLL
    for (int r = 0; r < Rows; ++r)
      starts[r] =
          g.a + (Gathered && g.row_offsets ? g.row_offsets[row + r] : (row + r) * g.a_stride);
    for (i64 segment = 0; segment < (Gathered ? g.segments : 1); ++segment)
      sums.add_segment(starts, Gathered ? g.segment_offsets[segment] : 0, g.depth, b, prefetch);
    if (const i64 tail = g.cols - (Vectors - 1) * kLanes; tail >= kLanes) {
      sums.finish(finish, addend, c, g.c_stride, kLanes);
    } else {
      sums.finish(finish, addend, c, g.c_stride, tail);
    }
  }
  shared.next = prefetch.next;
}

template <int Vectors, bool Gathered>
void gemm_rows(const Gemm& g) {
  constexpr void (*kTiles[kTileRows])(const Gemm&, i64, i64, Prefetch&) = {
      gemm_tiles<1, Vectors, Gathered>, gemm_tiles<2, Vectors, Gathered>,
      gemm_tiles<3, Vectors, Gathered>, gemm_tiles<4, Vectors, Gathered>,
      gemm_tiles<5, Vectors, Gathered>, gemm_tiles<6, Vectors, Gathered>};
  const i64 tiles = (g.rows + kTileRows - 1) / kTileRows;
  const i64 rounds = tiles * g.segments * g.depth;
  Prefetch prefetch{reinterpret_cast<const char*>(g.next_b ? g.next_b : g.b),
                    g.next_b ? (g.next_floats * 4 + rounds - 1) / rounds : 0};
  // Tiles of even height: a last tile of one row would leave the multipliers idle.
  const i64 height = g.rows / tiles, taller = g.rows % tiles * (height + 1);
  if (taller) kTiles[height](g, 0, taller, prefetch);
  kTiles[height - 1](g, taller, g.rows, prefetch);
}

template <int Vectors>
void gemm_panel(const Gemm& g) {
  if constexpr (Vectors > 1) {
    if (g.cols <= (Vectors - 1) * kLanes) return gemm_panel<Vectors - 1>(g);
  }
  g.segment_offsets ? gemm_rows<Vectors, true>(g) : gemm_rows<Vectors, false>(g);
}

}  // namespace
}  // namespace sx::kernels
