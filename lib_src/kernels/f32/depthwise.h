// Depthwise convolution of channels-last rows.
#pragma once

#include "kernels/simd.h"

namespace sx::kernels {
namespace {

SX_INLINE i64 whole_vectors(i64 count) { return (count + kLanes - 1) / kLanes * kLanes; }

// A 3-wide kernel with padding 1, over `Rows` input rows. Each input column is loaded once and
// added to the outputs that it belongs to.
template <int Rows, int Stride>
SX_INLINE void slide_vector(const DepthwiseRow& d, i64 first_row, i64 channel, i64 count) {
  const i64 padded = whole_vectors(d.channels), from = d.src_stride, to = d.dst_stride;
  const float* rows[Rows];
  Vec w[Rows][3];
  SX_UNROLL
  for (int r = 0; r < Rows; ++r) {
    rows[r] = d.rows[first_row + r] + channel;
    SX_UNROLL
    for (int k = 0; k < 3; ++k) {
      w[r][k] = load(d.weights + ((first_row + r) * 3 + k) * padded + channel);
    }
  }
  const Vec bias = load(d.finish.bias + channel);
  const Vec low = lower_bound(d.finish), high = upper_bound(d.finish);
  const auto add = [&](Vec sum, i64 offset, int k) SX_LAMBDA {
    SX_UNROLL
    for (int r = 0; r < Rows; ++r) sum += load(rows[r] + offset, count) * w[r][k];
    return sum;
  };
  float* dst = d.dst + channel;
  const i64 end = d.width * from;
  if constexpr (Stride == 1) {
    Vec current = add(bias, 0, 1), next = add(bias, 0, 0);
    for (i64 offset = from; offset < end; offset += from, dst += to) {
      const Vec done = add(current, offset, 2);
      current = add(next, offset, 1);
      next = add(bias, offset, 0);
      store(dst, clamp(done, low, high), count);
    }
    store(dst, clamp(current, low, high), count);
  } else {
    Vec current = bias;
    i64 offset = 0;
    for (; offset + from < end; offset += 2 * from, dst += to) {
      const Vec done = add(add(current, offset, 1), offset + from, 2);
      current = add(bias, offset + from, 0);
      store(dst, clamp(done, low, high), count);
    }
    if (offset < end) store(dst, clamp(add(current, offset, 1), low, high), count);
  }
}

template <int Rows, int Stride>
void slide(const DepthwiseRow& d, i64 first_row) {
  i64 c = 0;
  for (; c + kLanes <= d.channels; c += kLanes) slide_vector<Rows, Stride>(d, first_row, c, kLanes);
  if (c < d.channels) slide_vector<Rows, Stride>(d, first_row, c, d.channels - c);
}

template <int Vectors>
SX_INLINE void any_kernel_pixel(const DepthwiseRow& d, i64 x, i64 channel, i64 count) {
  const i64 padded = whole_vectors(d.channels);
  Vec sums[Vectors];
  SX_UNROLL
  for (int v = 0; v < Vectors; ++v) sums[v] = load(d.finish.bias + channel + v * kLanes);
  for (i64 r = 0; r < d.kernel_h; ++r) {
    if (!d.rows[r]) continue;
    for (i64 k = 0; k < d.kernel_w; ++k) {
      const i64 column = x * d.stride + k * d.dilation - d.pad;
      if (column < 0 || column >= d.width) continue;
      const float* src = d.rows[r] + column * d.src_stride + channel;
      const float* w = d.weights + (r * d.kernel_w + k) * padded + channel;
      SX_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[v] += load(src + v * kLanes, count) * load(w + v * kLanes);
      }
    }
  }
  const Vec low = lower_bound(d.finish), high = upper_bound(d.finish);
  SX_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    store(d.dst + x * d.dst_stride + channel + v * kLanes, clamp(sums[v], low, high), count);
  }
}

void depthwise(const DepthwiseRow& d) {
  if (d.kernel_h == 3 && d.kernel_w == 3 && d.dilation == 1 && d.pad == 1 && d.stride <= 2 &&
      d.out_width == (d.width - 1) / d.stride + 1 && d.rows[1] && (d.rows[0] || d.rows[2])) {
    if (d.rows[0] && d.rows[2]) return d.stride == 1 ? slide<3, 1>(d, 0) : slide<3, 2>(d, 0);
    const i64 first_row = d.rows[0] ? 0 : 1;
    return d.stride == 1 ? slide<2, 1>(d, first_row) : slide<2, 2>(d, first_row);
  }
  for (i64 x = 0; x < d.out_width; ++x) {
    i64 c = 0;
    for (; c + 4 * kLanes <= d.channels; c += 4 * kLanes) any_kernel_pixel<4>(d, x, c, kLanes);
    for (; c < d.channels; c += kLanes) any_kernel_pixel<1>(d, x, c, d.channels - c);
  }
}

}  // namespace
}  // namespace sx::kernels
