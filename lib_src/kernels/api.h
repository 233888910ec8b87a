// Our own vector code, as one table of descriptors and functions for each instruction set.
// kernels.cc and integers.cc each fill a part of it.
#pragma once

#include <cstdint>

#include "kernels/fused_ops.h"
#include "kernels/products.h"
#include "platform/dtype.h"

namespace sx::kernels {

struct Types {
  DType input, weights, output;
};

// The most that a kernel holds in registers at once. Packing pads columns to whole `col_step`s.
struct TileSize {
  i64 rows, cols, col_step;
};

// A kernel with weights. Only its own `pack` knows how they lie within a panel.
template <class Arguments>
struct Kernel {
  Types types;
  TileSize tile;
  // Writes taps * depth * (padded columns) weights. A range of the depth can be packed alone.
  void (*pack)(const Weights&, void* panel);
  void (*run)(const Arguments&);
};

// Skips zeros, in the panels of the table's `gemm`. Its tile is as wide as a run may be.
struct SparseKernel : Kernel<SparseGemm> {
  i64 fewest_cols;
  i64 mask_depth;    // the floats of a segment that one mask covers
  i64 most_percent;  // of non-zeros, beyond which the dense kernel is faster
  // A bit for each non-zero of every `row_step`-th row, as [piece of a segment][row]. Counts them.
  i64 (*mark)(const Rows&, i64 row_step, std::uint64_t* masks);
};

// The transforms for one filter size and one tile of outputs. The table's `gemm` runs between them.
struct WinogradKernel {
  Types types;
  i64 filter[2], tile[2];
  void (*pack)(const WinogradWeights&);
  void (*input)(const WinogradTile&);
  void (*output)(const WinogradTile&);
  SpoiltOutputs (*guard)(const WinogradGuard&);
};

template <class T>
struct List {
  const T *first, *last;
  friend const T* begin(const List& list) { return list.first; }
  friend const T* end(const List& list) { return list.last; }
};

struct Window {
  i64 begin, end;
  float divisor;  // this axis's factor of it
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

// The next columns of a softmax that is not yet divided by its sums. The scores become
// exp((score - peak) * factor), where the peak is the largest of the row so far.
struct SoftmaxTerms {
  Sums scores;  // rows may be overwritten up to whole vectors
  i64 rows;
  float factor;
  float *peaks, *sums;  // updated; they start as the lowest finite float, and as zero
  float* kept;          // what each row's earlier terms must now be multiplied by
};

enum class Cell { relu, tanh, lstm, gru };

// One step of some recurrent units, for `rows` sequences.
struct CellStep {
  // In blocks of `gate_stride` units, a power of two: each has its gates in MXNet's order.
  struct Gates {
    const float* data;
    i64 stride, gate_stride;
  };

  Cell cell;
  Gates from_input, from_state;
  Tile hidden;  // the previous state, which only a GRU reads, and the new one
  Sums memory;  // an LSTM's, updated in place
};

// The products of float32 rows by weights of one storage type. All read the panels that `gemm`
// packs, so a weight is packed once whatever the number of rows.
struct Products {
  Kernel<Gemm> gemm;
  const SparseKernel* sparse_gemm;  // null where it is not known to gain
  Kernel<Gemm> thin_gemm;           // for few rows or weights in cache; no gathered rows
  Kernel<Gemv> gemv;                // its tile is as many panels as it best takes at once
};

constexpr i64 kMixedBlock = 64;

// In i8/api.h.
struct ByteDepthwise;
struct BytePool;
struct FloatRow;
struct IntegerGemm;
struct IntegerWinograd;
struct Requantize;
struct RowCode;

// Its own products are those of float32 weights.
struct Table : Products {
  const char *name, *integer_name;

  List<Products> narrow_products;  // a row for each other storage type that these units can widen
  Kernel<GroupedGemm> grouped_gemm;
  Kernel<DepthwiseRow> depthwise;
  List<WinogradKernel> winograd;

  // These have no weights, and take float32 of any size.
  void (*chain)(const Chain&, const Tile&);
  // clamp((x - centre) * scale + bias). A null centre is zero.
  void (*batch_norm)(const Tile&, const float* centre, const float* scale, const Finish&);
  void (*transpose)(const Tile&);  // dst[row][col] = src[col][row]
  bool (*all_finite)(const float* values, i64 count);
  void (*pool)(const PoolRow&);
  // dst[col] is taken over src[i * stride + col] for each i below `count`.
  void (*reduce)(Reduction, const float* src, i64 count, i64 stride, i64 cols, float* dst);
  float (*dot)(const float* a, const float* b, i64 count);
  void (*dots)(const Dots&);
  // Raises peaks[k] to each row's |row[k]| over its largest. False at a number that is not finite.
  bool (*relative_peaks)(const Rows&, float* peaks);
  void (*scaled_softmax)(const Tile&, float factor, bool logarithm);  // of (x - max) * factor
  void (*softmax_terms)(const SoftmaxTerms&);
  void (*standardize)(const Tile&, float epsilon);
  // Three rows: the first of the source; and the sums of each column's differences from that, and
  // of their squares.
  void (*moments)(const Tile&);
  // `scratch` holds cols + size + 16 floats.
  void (*lrn)(const Tile&, i64 size, float alpha, float beta, float bias, float* scratch);
  // The weighted sum of four pixels.
  void (*blend)(const float* const* src, const float* weights, float* dst, i64 cols);
  // Between two rows of two pixels, with the shares of the lower and of the right ones.
  void (*bilinear)(const float* const* src, float down, float across, float* dst, i64 cols);
  void (*cell_step)(const CellStep&);

  // Unsigned bytes by signed ones, first added four at a time in 16 bits: see `cannot_saturate`.
  Kernel<IntegerGemm> byte_gemm;
  Kernel<IntegerGemm> short_gemm;
  // It packs [channel][height][width] into (height + 1) * width rows of zeroed floats.
  Kernel<ByteDepthwise> byte_depthwise;
  List<IntegerWinograd> integer_winograd;
  void (*byte_pool)(const BytePool&);
  void (*requantize)(const Requantize&);
  // data * scale + bias, from up to `kMostPlanes` runs of floats to pixels of that many bytes.
  void (*quantize_planes)(const float* data, i64 plane_stride, i64 planes, i64 count,
                          const float* scale, const float* bias, std::uint8_t* pixels);
  // The step `mix`, on whole blocks. It may run in place.
  void (*mix_blocks)(const float* from, float* to, i64 count);
  // Spreads a row over the bytes. Its scale is NaN if it holds a NaN or an infinity.
  RowCode (*quantize_row)(const FloatRow&, std::uint8_t* bytes);
  // True where products add in 32 bits. Elsewhere, whether, in each 8 weights, those at 0, 1, 4, 5
  // and those at 2, 3, 6, 7 have positive parts that add up to at most 128, and negative parts
  // likewise.
  bool (*cannot_saturate)(const std::int8_t* weights, i64 count);
};

// An instruction set names one function of each kind, and the two fill its table.
using Filler = void(Table&);
namespace floats {
Filler baseline, avx2, avx512;
}
namespace integers {
Filler baseline, avx2, avx512, vnni;
}

}  // namespace sx::kernels
