// Multiplies a block of rows by panels, skipping the rows' zeros where there are enough of them.
#pragma once

#include <unistd.h>

#include "steps/layers/panels.h"

namespace sx {

class Multiplier {
 public:
  // Zeros may be skipped only if all weights are finite.
  Multiplier(const kernels::Products& products, const kernels::Rows& rows, i64 panels,
             bool may_skip)
      : dense_(products.gemm) {
    const kernels::SparseKernel* kernel = products.sparse_gemm;
    if (!may_skip || !kernel || !fits_cache(*kernel) ||
        panels * kernel->tile.col_step < kernel->fewest_cols || rows.depth < kMinDepth ||
        rows.count * rows.segments * divide_up(rows.depth, kernel->mask_depth) > kMaxMasks)
      return;
    const i64 step = divide_up(rows.count, kSampledRows);
    const i64 sampled = divide_up(rows.count, step) * rows.segments * rows.depth;
    if (100 * kernel->mark(rows, step, masks_) > kernel->most_percent * sampled) return;
    kernel->mark(rows, 1, masks_);
    sparse_ = kernel;
  }

  // The panels to take at once, from the start of `left`.
  i64 group(const Panels& panels, Range left) const {
    if (!sparse_) return 1;
    const i64 width = sparse_->tile.col_step;
    i64 whole = 0;
    while (whole < left.size() && panels[left.begin + whole].cols == width) ++whole;
    return whole < 2 ? 1 : whole / divide_up(whole * width, sparse_->tile.cols);
  }

  // Multiplies by one such group, whose panels have `depth` rows each. The two kernels round
  // differently, so a panel gets the same one in whatever run of tasks it comes.
  void run(const kernels::Gemm& gemm, i64 depth) const {
    if (!sparse_ || gemm.c.cols < sparse_->tile.col_step) return dense_.run(gemm);
    sparse_->run({gemm, depth * sparse_->tile.col_step, masks_});
  }

 private:
  static constexpr i64 kMinDepth = 32, kMaxMasks = 2048, kSampledRows = 4;

  // Each weight is loaded for one product alone, so a slab must stay in the first-level cache.
  static bool fits_cache(const kernels::SparseKernel& kernel) {
    static const i64 kBytes = std::max<i64>(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10);
    return 4 * kernel.mask_depth * kernel.tile.cols <= kBytes * 3 / 4;
  }

  const kernels::Kernel<kernels::Gemm>& dense_;
  const kernels::SparseKernel* sparse_ = nullptr;
  std::uint64_t masks_[kMaxMasks];
};

}  // namespace sx
