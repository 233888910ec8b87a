// How a matrix's columns are cut into the panels that the gemm kernel multiplies by.
#pragma once

#include "plan/tensor.h"
#include "platform/cpu.h"
#include "platform/threads.h"

namespace sx {

// A panel is stored row after row, each `padded` floats long.
struct Panel {
  i64 col, cols, padded;
  i64 before;  // the padded columns of earlier panels
};

// Appends panels of even width: a narrow last one would leave the multipliers idle.
inline void add_panels(std::vector<Panel>& panels, i64 first_col, i64 cols, i64 multiple = 1) {
  const i64 lanes = cpu_kernels().lanes, vectors = divide_up(cols, lanes);
  const i64 count = std::min(vectors, round_up(divide_up(cols, cpu_kernels().panel), multiple));
  for (i64 index = 0; index < count; ++index) {
    const Range range = split(vectors, count, index);
    panels.push_back({first_col + range.begin * lanes,
                      std::min(cols, range.end * lanes) - range.begin * lanes, range.size() * lanes,
                      panels.empty() ? 0 : panels.back().before + panels.back().padded});
  }
}

inline i64 padded_columns(const std::vector<Panel>& panels) {
  return panels.back().before + panels.back().padded;
}

}  // namespace sx
