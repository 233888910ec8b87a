// Two-dimensional convolutions with one filter for each channel, a row of the result at a time.
#pragma once

#include "platform/cpu.h"
#include "steps/layers/layer.h"

namespace sx {

struct Depthwise {
  Layer layer;
  i64 tap_stride;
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

  // Rows are counted through the whole batch; source(row) gives the address of one. It and
  // `dst` start at channel 0, whichever `channels` are computed.
  template <class Source>
  void row(const Frame& frame, i64 index, Range channels, Source source, i64 from,
           const Epilogue& epilogue, float* dst, i64 to) const {
    const float* rows[kMaxKernelRows];
    const i64 image = index / layer.out[0],
              top = index % layer.out[0] * layer.stride[0] - layer.pad_begin[0];
    for (i64 r = 0; r < layer.kernel[0]; ++r) {
      const i64 y = top + r * layer.dilation[0];
      rows[r] =
          y < 0 || y >= layer.in[0] ? nullptr : source(image * layer.in[0] + y) + channels.begin;
    }
    const i64 width = layer.out[1];
    dst += channels.begin;
    cpu_kernels().depthwise.run(
        {{frame.read(weights) + channels.begin, tap_stride, layer.kernel[0], layer.kernel[1],
          layer.stride[1], layer.dilation[1], layer.pad_begin[1]},
         {rows, layer.in[1], from},
         {dst, width, to},
         channels.size(),
         epilogue.finish(frame, frame.read(bias) + channels.begin)});
    if (epilogue.chain.empty()) return;
    BoundChain::apply(epilogue.chain.resolve(frame),
                      {dst, to, dst, to, width, channels.size(), index * width, channels.begin});
  }
};

}  // namespace sx
