#include "steps/layers/pairing.h"

#include <cmath>

namespace sx {
namespace {

using kernels::kMostPairedDepth;

// A column's rounding grows by as much as its size differs from the rows'.
constexpr float kMostMismatch = 6;
constexpr i64 kMostCols = 64;  // of a panel

struct Columns {
  float sizes[kMostCols], gaps[kMostCols];

  Columns(const void* b, i64 depth, const Panel& panel, const kernels::PanelSample& sample,
          float* own) {
    cpu_kernels().paired_gemm->weigh(static_cast<const float*>(b), depth, panel.padded, sample,
                                     {sizes, gaps, own});
  }
};

// The median size of the first panel's columns, and how fully they read each step, from 0 to 1.
float take_sample(const float* b, i64 depth, const Panel& panel, float* live) {
  float unused[kMostCols];
  Columns columns(b, depth, panel, {1, live}, unused);
  float* const sizes = columns.sizes;
  const auto is_extreme = [](float size) { return !(size > 0x1p-24f && size < 0x1p30f); };
  const i64 count = std::remove_if(sizes, sizes + panel.cols, is_extreme) - sizes;
  if (count == 0) return 1;
  std::nth_element(sizes, sizes + count / 2, sizes + count);
  const float size = sizes[count / 2] / depth;
  for (i64 k = 0; k < depth; ++k, b += panel.padded) {
    float read = 0;
#pragma omp simd reduction(+ : read)
    for (i64 col = 0; col < panel.cols; ++col) read += std::min(size, std::fabs(b[col]));
    live[k] = std::min(1.f, 2 * read / (count * size));
  }
  return size;
}

}  // namespace

template <class Float>
Pairing::Record<Float> Pairing::record(Float* data, i64 chunk) const {
  Float *const live = data + chunk * record_floats_, *const own = live + kMostPairedDepth + 16;
  return {live, own - 1, own, own + cols_, own + 2 * cols_};
}

Pairing::Pairing(Builder& builder, const Layer& layer, const PackedPanels& weights,
                 const std::vector<Range>& chunks)
    : cols_(weights.panels.padded_cols()),
      record_floats_(kMostPairedDepth + 16 + 2 * cols_ + round_up(weights.panels.size(), 16)) {
  const i64 count = static_cast<i64>(chunks.size());
  std::string format = "pairing";
  for (const Range& chunk : chunks) format += text(' ', chunk.end);
  place_ = packed_weights(builder, layer, format, count * record_floats_, [&](float* data) {
    const PackedPanels::View view = weights.view(builder);
    parallel_for(builder.threads(), count, [&](Range some) {
      for (i64 chunk = some.begin; chunk < some.end; ++chunk)
        survey(record(data, chunk), view, weights.panels, chunks[chunk]);
    });
  });
}

void Pairing::survey(const Record<float>& to, const PackedPanels::View& weights,
                     const Panels& panels, Range depth) const {
  const float size = *to.size =
      take_sample(static_cast<const float*>(weights.at(panels[0], depth.begin)), depth.size(),
                  panels[0], to.live);
  // Fewer than the steps over which a paired row is spread, so no filter ignores them all.
  const float most_gaps = static_cast<float>(depth.size() / 48 + 1);
  for (i64 index = 0; index < panels.size(); ++index) {
    const Panel& panel = panels[index];
    const Columns columns(weights.at(panel, depth.begin), depth.size(), panel, {size, to.live},
                          to.own + panel.before);
    bool suits = true;
    for (i64 col = 0; col < panel.cols; ++col) {
      const float own = columns.sizes[col] / depth.size();
      if (columns.sizes[col] == 0) continue;  // its factor stays zero, so it gives the bias exactly
      to.factors[panel.before + col] = 1;
      const bool is_centred = 4 * std::fabs(to.own[panel.before + col]) < own * columns.sizes[col];
      suits &= own < kMostMismatch * size && kMostMismatch * own > size && is_centred &&
               columns.gaps[col] <= most_gaps;
    }
    to.suits[index] = suits;
  }
}

kernels::PanelSample Pairing::sample(const Frame& frame, i64 chunk) const {
  const Record<const float> own = record(frame.read(place_), chunk);
  return {*own.size, own.live};
}

void Pairing::describe(const Frame& frame, i64 chunk, i64 index, const Panel& panel,
                       kernels::PairedGemm& gemm) const {
  const Record<const float> own = record(frame.read(place_), chunk);
  gemm.factors = own.factors + panel.before;
  gemm.own = own.suits[index] ? own.own + panel.before : nullptr;
}

}  // namespace sx
