// The arguments of the kernels that multiply by weights.
#pragma once

#include <cstdint>

#include "kernels/fused_ops.h"

namespace sx::kernels {

// Weights as a model holds them: data[col * col_stride + k * depth_stride + tap]. Here and below,
// they have the kernel's storage type, and their sizes and strides count elements.
struct Weights {
  const void* data;
  i64 cols, depth, col_stride, depth_stride;
  i64 taps = 1;
  const float* scale = nullptr;  // multiplies each column of float32 weights
  bool trained = false;          // so subnormal ones beside ordinary ones are a residue of decay
};

// The left side of a product, read in place. A row is `segments` runs of `depth` floats.
struct Rows {
  const float* data;
  i64 count, depth, stride;
  // Gathered rows: run s of row r starts at data + offsets[r] + segment_offsets[s].
  const i64 *offsets = nullptr, *segment_offsets = nullptr;
  i64 segments = 1;
};

struct Sums {
  float* data;
  i64 cols, stride;
};

// Weights to fetch into the cache while a kernel computes.
struct Ahead {
  const void* data = nullptr;
  i64 count = 0;
};

// c = finish(a b), where b is one packed panel.
struct Gemm {
  Rows a;
  const void* b;
  Sums c;
  Finish finish = {};
  Ahead next = {};
};

// The same over several whole panels, skipping the zeros of `a`. The weights must be finite.
struct SparseGemm {
  Gemm gemm;
  i64 panel_stride;
  const std::uint64_t* masks;
};

// c = finish(a b), where each column of b lies as a row of a does, but with its segments joined.
struct Dots {
  Rows a;
  const float* b;
  i64 b_stride;
  Sums c;
  Finish finish = {};
};

// A product for a few narrow groups, whose gathered rows lie side by side: `a.depth` floats each.
// Their inputs fit one vector, and so do their columns. It has a bias.
struct GroupedGemm {
  Gemm gemm;
  i64 group_cols;
};

// y += the sum of values[i] * (row rows[i] of b), where b is some panels that lie side by side.
struct Gemv {
  const float* values;
  const std::int32_t* rows;
  i64 count;
  const void* b;
  i64 panels, panel_cols, panel_stride;  // the columns with their padding
  float* y;
};

// One output row of a depthwise convolution.
struct DepthwiseRow {
  struct Filter {
    const float* weights;
    i64 tap_stride;
    i64 height, width, stride, dilation, pad;  // the last three along a row
  } filter;
  struct Input {
    const float* const* rows;  // one for each row of the filter; null in the padding
    i64 width, stride;
  } input;
  struct Output {
    float* row;
    i64 width, stride;
  } output;
  i64 channels;
  Finish finish;  // with a bias, and no addend
};

// A channels-last image, or every so many of its pixels.
struct Image {
  float* data;
  i64 height, width, channels, pixel_stride;
  i64 row_step = width, col_step = 1;  // in pixels
};

// The values at each of Winograd's interpolation points. Each is padded to whole vectors.
struct Points {
  float* data;
  i64 stride;
};

// A bit for each output of a Winograd tile, row by row.
struct SpoiltOutputs {
  std::uint16_t zero, direct;  // its window holds only zeros; it needs a plain sum
};

// The pixels that a tile reads, and how much they count.
struct WinogradGuard {
  Image image;
  i64 top, left;
  i64 rows, cols;                // of its outputs, those that are wanted
  const float* channel_weights;  // up to 1, and padded to whole vectors
  const float* tap_weights;
  float least_tap;
  float least_share;  // of the tile's energy, that a sound window holds
};

// One Winograd tile, which may hang over the image's edge.
struct WinogradTile {
  Image image;
  i64 top, left;
  Points points;
  Finish finish = {};         // output only, with a bias; the addend starts at pixel (0, 0)
  SpoiltOutputs spoilt = {};  // output only: it leaves the direct ones as they are
};

// Some rows of a panel that the gemm kernel has packed, `floats` in all for each tap.
struct WinogradWeights {
  const float* taps;
  i64 floats;
  Points points;
};

}  // namespace sx::kernels
