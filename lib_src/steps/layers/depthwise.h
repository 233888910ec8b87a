// Two-dimensional convolutions with one filter for each channel, a row of the result at a time.
#pragma once

#include "steps/layers/layer.h"

namespace sx {

struct Depthwise {
  Layer layer;
  Place weights, bias;

  static constexpr i64 kMaxKernelRows = 32;
  static bool suits(const Layer& layer) {
    return layer.axes() == 2 && layer.depthwise() && layer.kernel[0] <= kMaxKernelRows;
  }

  Depthwise(Builder& builder, const Layer& described);

  void declare(Operation& operation) const { operation.reads(weights, bias); }

  // The last row of the input that a row of the result reads; -1 if it reads only padding.
  i64 last_source(i64 index) const {
    const i64 top = index % layer.out[0] * layer.stride[0] - layer.pad_begin[0];
    const i64 bottom = top + (layer.kernel[0] - 1) * layer.dilation[0];
    if (bottom < 0 || top >= layer.in[0]) return -1;
    return index / layer.out[0] * layer.in[0] + std::min(bottom, layer.in[0] - 1);
  }

  // Rows are counted through the whole batch; source(row) gives the address of one.
  template <class Source>
  void row(const Frame& frame, i64 index, Source source, i64 from, const Epilogue& epilogue,
           float* dst, i64 to) const {
    const float* rows[kMaxKernelRows];
    const i64 image = index / layer.out[0],
              top = index % layer.out[0] * layer.stride[0] - layer.pad_begin[0];
    for (i64 r = 0; r < layer.kernel[0]; ++r) {
      const i64 y = top + r * layer.dilation[0];
      rows[r] = y < 0 || y >= layer.in[0] ? nullptr : source(image * layer.in[0] + y);
    }
    const i64 width = layer.out[1];
    cpu_kernels().depthwise({rows, layer.kernel[0], layer.kernel[1], layer.stride[1],
                             layer.dilation[1], layer.pad_begin[1], layer.in[1], from,
                             frame.read(weights), dst, width, to, layer.out_channels,
                             epilogue.finish(frame, frame.read(bias))});
    if (epilogue.chain.empty()) return;
    BoundChain::apply(epilogue.chain.resolve(frame),
                      {dst, to, dst, to, width, layer.out_channels, index * width, 0});
  }
};

}  // namespace sx
