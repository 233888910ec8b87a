// One of a recurrent layer's matrices, with its bias, as the gemm kernels want it.
#pragma once

#include <algorithm>

#include "steps/layers/panels.h"

namespace sx {

// The gates of one panel of units lie together, so a thread's share of the units is one stretch of
// memory. The biases follow the weights.
class GateMatrix {
 public:
  GateMatrix(i64 gates, i64 units, i64 depth)
      : gates(gates), units(units), depth(depth), panels(units) {}

  i64 plain_floats() const { return gates * units * depth; }
  // Whole cache lines.
  i64 packed_floats() const { return round_up(gates * panels.padded_cols() * (depth + 1), 16); }

  // `weights` is [gate][unit][depth], and `bias` is [gate][unit] or null.
  void pack(const float* weights, const float* bias, Range some_panels, float* packed) const {
    for (i64 index = some_panels.begin; index < some_panels.end; ++index) {
      const Panel& panel = panels[index];
      for (i64 gate = 0; gate < gates; ++gate) {
        const i64 first = gate * units + panel.col;
        cpu_kernels().gemm.pack({weights + first * depth, panel.cols, depth, depth, 1},
                                packed + weights_at(panel, gate));
        std::fill_n(packed + bias_at(panel, gate), panel.padded, 0.f);
        if (bias) std::copy_n(bias + first, panel.cols, packed + bias_at(panel, gate));
      }
    }
  }

  // Writes a gate's sums `gate_stride` after the last one's. `then` is the panel to come.
  void multiply(const float* packed, const kernels::Rows& rows, i64 index, i64 then,
                kernels::Sums sums, i64 gate_stride) const {
    const kernels::Table& table = cpu_kernels();
    const auto run = rows.count <= table.thin_gemm.tile.rows ? table.thin_gemm.run : table.gemm.run;
    const Panel& panel = panels[index];
    for (i64 gate = 0; gate < gates; ++gate, sums.data += gate_stride) {
      const Panel& next = gate + 1 < gates ? panel : panels[then];
      kernels::Gemm gemm{rows, packed + weights_at(panel, gate), sums};
      gemm.finish.bias = packed + bias_at(panel, gate);
      gemm.next = {packed + weights_at(next, gate + 1 < gates ? gate + 1 : 0), next.padded * depth};
      run(gemm);
    }
  }

  i64 gates, units, depth;
  Panels panels;

 private:
  i64 weights_at(const Panel& panel, i64 gate) const {
    return (gates * panel.before + gate * panel.padded) * depth;
  }
  i64 bias_at(const Panel& panel, i64 gate) const {
    return (gates * depth + gate) * panels.padded_cols() + panel.col;
  }
};

}  // namespace sx
