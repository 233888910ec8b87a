// How a matrix's columns are cut into the panels that the gemm kernel multiplies by.
#pragma once

#include <algorithm>
#include <vector>

#include "plan/tensor.h"
#include "platform/cpu.h"
#include "platform/threads.h"

namespace sx {

// A packed panel takes `padded` weights for each row of the matrix.
struct Panel {
  i64 col, cols, padded;
  i64 before;  // the padded columns of earlier panels
};

class Panels {
 public:
  Panels() = default;
  explicit Panels(i64 cols, i64 multiple = 1) { add(0, cols, multiple); }

  // Appends panels of even width: a narrow last one would leave the multipliers idle.
  void add(i64 first_col, i64 cols, i64 multiple = 1) {
    const kernels::TileSize& tile = cpu_kernels().gemm.tile;
    const i64 step = tile.col_step, steps = divide_up(cols, step);
    const i64 count = std::min(steps, round_up(divide_up(cols, tile.cols), multiple));
    for (i64 index = 0; index < count; ++index) {
      const Range range = split(steps, count, index);
      const i64 col = range.begin * step, padded = range.size() * step;
      panels_.push_back({first_col + col, std::min(padded, cols - col), padded, padded_cols()});
    }
  }

  i64 size() const { return static_cast<i64>(panels_.size()); }
  const Panel& operator[](i64 index) const { return panels_[index]; }
  auto begin() const { return panels_.begin(); }
  auto end() const { return panels_.end(); }

  i64 padded_cols() const { return size() ? panels_.back().before + panels_.back().padded : 0; }
  Range cols_of(Range run) const {
    return {panels_[run.begin].col, panels_[run.end - 1].col + panels_[run.end - 1].cols};
  }
  // The columns of the widest of `stripes` runs of panels, near enough.
  double widest(i64 stripes) const {
    return static_cast<double>(divide_up(size(), stripes) * padded_cols()) / size();
  }

 private:
  std::vector<Panel> panels_;
};

}  // namespace sx
