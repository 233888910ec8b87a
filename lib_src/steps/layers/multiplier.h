// Multiplies a block of rows by panels, skipping the rows' zeros where there are enough of them.
#pragma once

#include "steps/layers/panels.h"

namespace sx {

class Multiplier {
 public:
  // `rows` describes the rows alone. Zeros may be skipped only if all weights are finite.
  Multiplier(const kernels::Gemm& rows, i64 panels, bool may_skip) {
    const i64 masks = rows.rows * rows.segments * divide_up(rows.depth, kernels::kMaskDepth);
    // The gain was measured with AVX2, where a slab of six panels fits the first-level cache.
    if (!may_skip || cpu_kernels().lanes != 8 || panels < kernels::kFewestSparsePanels ||
        rows.depth < kMinDepth || masks > kMaxMasks)
      return;
    const i64 step = divide_up(rows.rows, kSampledRows);
    const i64 sampled = divide_up(rows.rows, step) * rows.segments * rows.depth;
    sparse_ = 100 * cpu_kernels().mark_nonzeros(rows, step, masks_) <= kMaxPercent * sampled;
    if (sparse_) cpu_kernels().mark_nonzeros(rows, 1, masks_);
  }

  // The panels to take at once, from the start of `left`.
  i64 group(const std::vector<Panel>& panels, Range left) const {
    i64 whole = 0;
    while (sparse_ && whole < left.size() && panels[left.begin + whole].cols == cpu_kernels().panel)
      ++whole;
    if (whole < kernels::kFewestSparsePanels) return 1;
    return whole / divide_up(whole, kernels::kMostSparsePanels);
  }

  // Multiplies by one such group, whose panels have `depth` rows each.
  void run(const kernels::Gemm& gemm, i64 depth) const {
    const kernels::Table& table = cpu_kernels();
    gemm.cols > table.panel ? table.sparse_gemm(gemm, depth * table.panel, masks_)
                            : table.gemm(gemm);
  }

 private:
  static constexpr i64 kMinDepth = 32, kMaxMasks = 2048, kSampledRows = 4;
  static constexpr i64 kMaxPercent = 66;  // of non-zeros; the dense kernel wins from about 70

  bool sparse_ = false;
  std::uint64_t masks_[kMaxMasks];
};

}  // namespace sx
