// Our own vector code, as plain data and a table of functions. kernels.cc fills one table for
// each instruction set.
#pragma once

#include <cstdint>

#include "kernels/links.h"

namespace sx::kernels {

constexpr int kTileRows = 6;
constexpr int kMaskDepth = 64, kFewestSparsePanels = 3, kMostSparsePanels = 6;

// Rows of A times one packed panel of B. A row is `segments` runs of `depth` floats.
struct Gemm {
  const float* a;
  i64 a_stride;
  const i64* row_offsets;      // replaces a_stride where set
  const i64* segment_offsets;  // null for plain rows: one segment, and no row offsets
  i64 segments, depth;
  const float* b;
  float* c;
  i64 c_stride, rows, cols;
  Finish finish;
  const float* next_b;  // fetched from memory while this panel is multiplied
  i64 next_floats;
};

// y += the sum of values[i] * (row rows[i] of b), over a range of columns.
struct SparseGemv {
  const float* values;
  const std::int32_t* rows;
  i64 count;
  const float* b;
  i64 b_stride;
  float* y;  // whole vectors
  i64 cols;
};

// One Winograd tile of a channels-last image, which may hang over the image's edge.
struct WinogradTile {
  float* image;  // pixel (0, 0)
  i64 height, width, pixel_stride;
  i64 top, left, channels;
  float* points;
  i64 point_stride;
  Finish finish;  // output only; the addend starts at pixel (0, 0)
};

// Rows of a panel of weights, `floats` in all for each tap, and where their transforms go.
struct WinogradWeights {
  const float* taps;
  i64 tap_stride, floats;
  float* points;
  i64 point_stride;
};

struct WinogradTransforms {
  void (*input)(const WinogradTile&);
  void (*weights)(const WinogradWeights&);
  void (*output)(const WinogradTile&);
};

// One output row of a depthwise convolution. Input rows that lie in the padding are null.
struct DepthwiseRow {
  const float* const* rows;
  i64 kernel_h, kernel_w, stride, dilation, pad, width, src_stride;
  const float* weights;  // [kernel_h][kernel_w][channels padded to whole vectors]
  float* dst;
  i64 out_width, dst_stride, channels;
  Finish finish;  // no addend
};

struct Window {
  i64 begin, end;
  float weight;  // the reciprocal of this axis's share of the divisor
};

// One output row of a channels-last pooling.
struct PoolRow {
  const float* src;
  i64 strides[3];
  Window depth, height;
  const Window* columns;
  float* dst;
  i64 out_width, dst_stride, channels;
  bool maximum;
};

enum class Reduction { sum, max, min };

struct Table {
  const char* name;
  i64 lanes, panel;
  void (*chain)(const Chain&, const Tile&);
  void (*scale_shift_clamp)(const Tile&, const float* scale, const Finish&);
  // clamp((x - centre) * scale + bias). A null centre is zero.
  void (*batch_norm)(const Tile&, const float* centre, const float* scale, const Finish&);
  void (*transpose)(const Tile&);  // dst[row][col] = src[col][row]
  void (*gemm)(const Gemm&);
  // A bit for each non-zero of every `row_step`-th row, as [piece of a segment][row]. Counts them.
  i64 (*mark_nonzeros)(const Gemm&, i64 row_step, std::uint64_t* masks);
  void (*sparse_gemm)(const Gemm&, i64 panel_stride, const std::uint64_t* masks);  // whole panels
  void (*sparse_gemv)(const SparseGemv&);
  WinogradTransforms (*winograd)(int kernel_h, int kernel_w, int tile);
  void (*depthwise)(const DepthwiseRow&);
  void (*pool)(const PoolRow&);
  void (*reduce)(Reduction, const float* src, i64 count, i64 stride, i64 cols, float* dst);
  float (*dot)(const float* a, const float* b, i64 count);
  void (*softmax)(const Tile&, bool logarithm);
  void (*scaled_softmax)(const Tile&, float factor, bool logarithm);  // of (x - max) * factor
  void (*standardize)(const Tile&, float epsilon);
  void (*lrn)(const Tile&, i64 size, float alpha, float beta, float bias, float* scratch);
  void (*blend)(const float* const* src, const float* weights, float* dst, i64 cols);
};

const Table& baseline();
const Table& avx2();
const Table& avx512();

}  // namespace sx::kernels
