// One row times a matrix, over the rows of the matrix that the caller picks.
#pragma once

#include "kernels/f32/gemm.h"

namespace sx::kernels {
namespace {

// Several panels at once are several streams from memory, and sums enough to hide their latency.
constexpr int kGemvPanels = 8 / kPanelVectors;
constexpr int kLinesInFlight = 64;  // to the first-level cache: by way of the second is slower

template <class Weight, int Panels, int Vectors>
void gemv_panels(const Gemv& g) {
  constexpr int kWidth = Vectors * kLanes;
  constexpr int kLines = Panels * ((kWidth + kLine<Weight> - 1) / kLine<Weight>);
  const auto* const b = static_cast<const Weight*>(g.b);
  const i64 stride = g.panel_stride, count = g.count,
            ahead = lesser(kLinesInFlight / kLines, count);
  Vec sums[Panels][Vectors] = {};
  const auto add = [&](i64 i, const Weight* later) SX_LAMBDA {
    const Weight* const row = b + i64{g.rows[i]} * kWidth;
    const Vec x = splat(g.values[i]);
    SX_UNROLL
    for (int p = 0; p < Panels; ++p) {
      SX_UNROLL
      for (int at = 0; at < kWidth; at += kLine<Weight>)
        __builtin_prefetch(later + p * stride + at);
      SX_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[p][v] += x * Storage<Weight>::widen(row + p * stride + v * kLanes);
    }
  };
  // The last rows fetch the first ones of the panels that follow.
  i64 i = 0;
  for (; i + ahead < count; ++i) add(i, b + i64{g.rows[i + ahead]} * kWidth);
  for (; i < count; ++i) add(i, b + Panels * stride + i64{g.rows[i + ahead - count]} * kWidth);
  SX_UNROLL
  for (int at = 0; at < Panels * Vectors; ++at)
    store(g.y + at * kLanes, load(g.y + at * kLanes) + sums[at / Vectors][at % Vectors]);
}

template <class Weight, int Vectors>
void gemv(const Gemv& given) {
  if constexpr (Vectors > 1) {
    if (given.panel_cols < Vectors * kLanes) return gemv<Weight, Vectors - 1>(given);
  }
  for (Gemv g = given; g.panels > 0;) {
    const i64 taken = g.panels >= kGemvPanels ? kGemvPanels : 1;
    taken > 1 ? gemv_panels<Weight, kGemvPanels, Vectors>(g) : gemv_panels<Weight, 1, Vectors>(g);
    g.b = static_cast<const Weight*>(g.b) + taken * g.panel_stride;
    g.y += taken * g.panel_cols;
    g.panels -= taken;
  }
}

template <class Weight>
constexpr Kernel<Gemv> kGemv{kFloatsBy<Weight>,
                             {1, kGemvPanels * kPanel, kLanes},
                             kGemm<Weight>.pack,
                             gemv<Weight, kPanelVectors>};

}  // namespace
}  // namespace sx::kernels
