// Matrix products by Winograd's inner product, for cores whose adders idle beside their
// multipliers.
//
// a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1, and the last two terms belong to the row
// alone and to the column alone. Of every three steps of the depth, two are paired so and one is
// plain, which keeps as many adders busy as multipliers. The two sides must be of one size, and
// spread over the same steps, or the sums cancel: rows are scaled and judged here, and panels by
// their layer.
#pragma once

#include "kernels/f32/gemm.h"

namespace sx::kernels {
namespace {

// 1 at the first step of each pair.
struct PairStarts {
  float at[kMostPairedDepth + kLanes] = {};

  constexpr PairStarts() {
    for (int k = 0; k < kMostPairedDepth; k += 3) at[k] = 1;
  }
};
constexpr PairStarts kPairStarts;

SX_INLINE int exponent_of(float x) {
  std::int32_t bits;
  __builtin_memcpy(&bits, &x, sizeof bits);
  return (bits >> 23 & 0xff) - 127;
}

SX_INLINE float power_of_two(int exponent) {
  const std::int32_t bits = (exponent + 127) << 23;
  float x;
  __builtin_memcpy(&x, &bits, sizeof x);
  return x;
}

void pair_rows(const Rows& a, const PanelSample& sample, PairedRows& paired) {
  // A row with the same sum of squares in 1/28 of its steps is at this limit.
  constexpr float kLeastSpread = 0.1875f * 0.1875f;
  constexpr i64 kRowsAhead = 3;
  const i64 depth = a.depth, triples = depth / 3 * 3;
  const float least = 0x1p-60f * depth, most = 0x1p60f * depth, share = 2.f / depth;
  const int wanted = exponent_of(sample.size);
  paired.count = a.count, paired.depth = depth, paired.spread = 0;
  for (i64 index = 0, narrow = a.count; index < a.count; ++index) {
    const float* const row = a.data + index * a.stride;
    float* const to = paired.data + index * paired.stride;
    Vec squares{}, sizes{}, own{};
    const auto add = [&](i64 k, Vec x, Vec next) SX_LAMBDA {
      __builtin_prefetch(row + kRowsAhead * a.stride + k);
      squares += x * x;
      sizes += absolute(x) * load(sample.live + k);
      own += x * load(kPairStarts.at + k) * next;
    };
    i64 k = 0;
    for (; k + kLanes < triples; k += kLanes) add(k, load(row + k), load(row + k + 1));
    for (; k < depth; k += kLanes)
      add(k, load(row + k, depth - k),
          k + 1 < triples ? load(row + k + 1, triples - k - 1) : Vec{});
    const float energy = lane_sum(squares), size = lane_sum(sizes), pairs = lane_sum(own);
    // Far from a mean of zero, the pairs' own terms pile up in the sums, and leave their rounding.
    const bool is_spread = energy > least && energy < most &&
                           size * size >= kLeastSpread * depth * energy &&
                           5 * __builtin_fabsf(pairs) < energy;
    const int exponent = is_spread ? wanted - (exponent_of(energy * share) >> 1) : 0;
    const float scale = power_of_two(exponent);
    paired.rows[is_spread ? paired.spread++ : --narrow] = {index, power_of_two(-exponent),
                                                           pairs * scale * scale};
    for (k = 0; k < depth; k += kLanes) store(to + k, load(row + k, depth - k) * scale);
  }
}

void weigh_columns(const float* b, i64 depth, i64 cols, const PanelSample& sample,
                   const ColumnSums& sums) {
  for (i64 col = 0; col < cols; col += kLanes) {
    Vec sizes{}, squares{}, gaps{}, own{};
    for (i64 k = 0; k < depth; ++k) {
      const Vec size = absolute(load(b + k * cols + col));
      sizes += size, squares += size * size;
    }
    // Rounding goes with the squares of both sides, and what a weight adds must stand above it.
    const Vec tiny = 2 * kTinyWeight * (sample.size + squares / (sample.size * depth));
    for (i64 k = 0; k < depth; ++k)
      gaps += absolute(load(b + k * cols + col)) < tiny ? splat(sample.live[k]) : Vec{};
    for (i64 k = 0; k + 3 <= depth; k += 3)
      own += load(b + k * cols + col) * load(b + (k + 1) * cols + col);
    store(sums.sizes + col, sizes), store(sums.gaps + col, gaps), store(sums.own + col, own);
  }
}

// What the registers hold beside two steps of weights. A taller tile would load its rows twice, and
// lose where a neighbour on the core's other thread takes half of the instructions.
constexpr int kPairedRows = 5;

template <int Height, int Vectors>
SX_INLINE void add_pair(Accumulators<Height, Vectors>& sums, const float* const* starts, i64 k,
                        const float* b) {
  Vec weights[2 * Vectors];
  SX_UNROLL
  for (int v = 0; v < 2 * Vectors; ++v) weights[v] = load(b + v * kLanes);
  SX_UNROLL
  for (int r = 0; r < Height; ++r) {
    const Vec x = splat(starts[r][k]);
    SX_UNROLL
    for (int v = 0; v < Vectors; ++v)
      add_in_place(sums.of[r][v], x, weights[Vectors + v], starts[r][k + 1], weights[v]);
  }
}

template <int Height, int Vectors>
SX_INLINE void add_step(Accumulators<Height, Vectors>& sums, const float* const* starts, i64 k,
                        const float* b) {
  Vec weights[Vectors];
  SX_UNROLL
  for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * kLanes);
  sums.each([&](Vec& sum, int r, int v)
                SX_LAMBDA { add_in_place(sum, splat(starts[r][k]), weights[v]); });
}

template <int Height, int Vectors, bool Pairs>
void paired_tiles(const PairedGemm& g, i64 first, i64 end, Prefetch& shared) {
  constexpr int kWidth = Vectors * kLanes;
  static constexpr float kNoBias[kWidth] = {};
  const Finish& f = g.finish;
  const float* const bias = f.bias ? f.bias : kNoBias;
  const i64 depth = g.a.depth, triples = Pairs ? depth / 3 * 3 : 0;
  const i64 tail = g.c.cols - (Vectors - 1) * kLanes;
  const auto count = [=](int v) SX_LAMBDA { return v + 1 < Vectors ? kLanes : tail; };
  Prefetch prefetch = shared;
  const auto fetch = [&](int steps) SX_LAMBDA {
    __builtin_prefetch(prefetch.next, 0, 2);
    if (steps > 1) __builtin_prefetch(prefetch.next + 64, 0, 2);
    if (steps > 2) __builtin_prefetch(prefetch.next + 128, 0, 2);
    prefetch.next += steps * prefetch.step;
  };
  for (const PairedRows::Row* rows = g.a.rows + first; rows < g.a.rows + end; rows += Height) {
    const float* starts[Height];
    SX_UNROLL
    for (int r = 0; r < Height; ++r) {
      starts[r] = g.a.data + rows[r].index * g.a.stride;
      fetch_tile<1, Vectors>(g.c.data + rows[r].index * g.c.stride, 0);
      if (f.addend) fetch_tile<1, Vectors>(f.addend + rows[r].index * f.addend_stride, 0);
    }
    Accumulators<Height, Vectors> sums{};
    if (Pairs) {
      sums.each([&](Vec& sum, int r, int v)
                    SX_LAMBDA { sum = -rows[r].own - load(g.own + v * kLanes); });
    }
    for (i64 k = triples; k < depth; ++k) fetch(1), add_step(sums, starts, k, g.b + k * kWidth);
    if constexpr (Pairs) {
      const float* b = g.b;
      i64 k = 0;
      do {
        fetch(3);
        add_pair(sums, starts, k, b);
        add_step(sums, starts, k + 2, b + 2 * kWidth);
        b += 3 * kWidth;
      } while ((k += 3) < triples);
    }
    sums.each([&](Vec& sum, int r, int v) SX_LAMBDA {
      sum = sum * load(g.factors + v * kLanes) * rows[r].factor + load(bias + v * kLanes);
    });
    if (f.addend) {
      sums.each([&](Vec& sum, int r, int v) SX_LAMBDA {
        sum += load(f.addend + rows[r].index * f.addend_stride + v * kLanes, count(v));
      });
    }
    const Vec low = lower_bound(f), high = upper_bound(f);
    if (f.clamp) sums.each([&](Vec& sum, int, int) SX_LAMBDA { sum = clamp(sum, low, high); });
    sums.each([&](Vec& sum, int r, int v) SX_LAMBDA {
      store(g.c.data + rows[r].index * g.c.stride + v * kLanes, sum, count(v));
    });
  }
  shared.next = prefetch.next;
}

template <int Vectors, bool Pairs>
void paired_rows(const PairedGemm& g, i64 first, i64 end, Prefetch& prefetch) {
  constexpr void (*kTiles[kPairedRows])(const PairedGemm&, i64, i64, Prefetch&) = {
      paired_tiles<1, Vectors, Pairs>, paired_tiles<2, Vectors, Pairs>,
      paired_tiles<3, Vectors, Pairs>, paired_tiles<4, Vectors, Pairs>,
      paired_tiles<5, Vectors, Pairs>};
  if (first == end) return;
  in_even_tiles<kPairedRows>(end - first, [&](i64 height, i64 from, i64 to) {
    kTiles[height - 1](g, first + from, first + to, prefetch);
  });
}

template <int Vectors>
void paired_panel(const PairedGemm& g) {
  if constexpr (Vectors > 1) {
    if (g.c.cols <= (Vectors - 1) * kLanes) return paired_panel<Vectors - 1>(g);
  }
  Prefetch prefetch = spread_over<kPairedRows>(g.next, g.b, sizeof(float), g.a.count, g.a.depth);
  const i64 spread = g.own && g.a.depth >= 3 ? g.a.spread : 0;
  paired_rows<Vectors, true>(g, 0, spread, prefetch);
  paired_rows<Vectors, false>(g, spread, g.a.count, prefetch);
}

constexpr PairedKernel kPairedGemm{
    {kFloats, {kPairedRows, kPanel, kLanes}, kGemm<float>.pack, paired_panel<kPanelVectors>},
    pair_rows,
    weigh_columns};

}  // namespace
}  // namespace sx::kernels
