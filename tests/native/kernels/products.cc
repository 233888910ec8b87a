// Matrix products, each through its own packing.
#include <cmath>
#include <cstdint>
#include <vector>

#include "harness.h"

namespace {

constexpr double kRounding = 1e-6;  // of the sum of a product's absolute terms
constexpr i64 kMaxRows = 64, kMaxSegments = 3;

// Weights for `taps` segments, held in one of the ways that layers and attention hold them.
class Factor {
 public:
  Factor(i64 cols, i64 depth, i64 taps, sx::DType dtype = sx::kFloat32)
      : by_column_(taps > 1 || pick(2)),
        spread_(pick(8) ? 1 : 2),
        values_(by_column_ ? cols : depth, (by_column_ ? depth * taps : cols) * spread_, pick(3)),
        scale_(1, cols),
        weights_{values_.data,
                 cols,
                 depth,
                 by_column_ ? values_.stride : spread_,
                 by_column_ ? taps * spread_ : values_.stride,
                 taps,
                 pick(2) ? scale_.data : nullptr} {
    values_.randomize();
    scale_.randomize(0.5f, 1);
    if (dtype == sx::kFloat16) narrow();
  }

  double operator()(i64 col, i64 k, i64 tap) const {
    return double{values_[col * weights_.col_stride + k * weights_.depth_stride + tap]} *
           (weights_.scale ? scale_[col] : 1);
  }

  Weights columns(i64 first, i64 count) const {
    Weights part = weights_;
    part.data =
        static_cast<const char*>(part.data) + first * part.col_stride * (halves_.empty() ? 4 : 2);
    part.cols = count;
    if (part.scale) part.scale += first;
    return part;
  }

 private:
  // Each weight becomes one that a float16 holds exactly, from 1/16 to 1 in size.
  void narrow() {
    halves_.resize(values_.rows * values_.stride);
    for (i64 row = 0; row < values_.rows; ++row) {
      for (i64 col = 0; col < values_.cols; ++col) {
        const i64 negative = pick(2), exponent = 11 + pick(4), fraction = pick(1024);
        halves_[row * values_.stride + col] = negative << 15 | exponent << 10 | fraction;
        values_(row, col) = std::ldexp((negative ? -1.f : 1.f) * (1024 + fraction), exponent - 25);
      }
    }
    weights_.data = halves_.data();
    weights_.scale = nullptr;
  }

  std::vector<std::uint16_t> halves_;
  bool by_column_;
  i64 spread_;
  Matrix values_, scale_;
  Weights weights_;
};

// Room for packed weights, which ends where they do.
Matrix panel_for(const Types& types, i64 rows, i64 padded) {
  return Matrix(rows, padded * sx::size_of(types.weights) / 4);
}

// Without segments the rows lie one stride apart. With them, both come in reverse order.
struct Left {
  Matrix values;
  i64 offsets[kMaxRows], segment_offsets[kMaxSegments];
  Rows rows;

  Left(i64 count, i64 depth, i64 segments, i64 percent_nonzero)
      : values(count * (segments ? segments : 1), depth, pick(3)),
        rows{values.data, count, depth, values.stride} {
    for (i64 row = 0; row < values.rows; ++row) {
      for (i64 k = 0; k < depth; ++k) values(row, k) = pick(100) < percent_nonzero ? uniform() : 0;
    }
    if (!pick(8)) values(pick(values.rows), pick(depth)) = pick(2) ? kNan : kInfinity;
    if (!segments) return;
    for (i64 row = 0; row < count; ++row) offsets[row] = (count - 1 - row) * values.stride;
    for (i64 s = 0; s < segments; ++s)
      segment_offsets[s] = (segments - 1 - s) * count * values.stride;
    rows = {values.data, count, depth, 0, offsets, segment_offsets, segments};
  }

  float operator()(i64 row, i64 segment, i64 k) const {
    return rows.offsets ? values[offsets[row] + segment_offsets[segment] + k] : values(row, k);
  }
};

void compare(const Left& a, const Factor& b, const RandomFinish& finish, const Matrix& c) {
  for (i64 row = 0; row < c.rows; ++row) {
    for (i64 col = 0; col < c.cols; ++col) {
      double sum = 0, size = 2;
      for (i64 segment = 0; segment < a.rows.segments; ++segment) {
        for (i64 k = 0; k < a.rows.depth; ++k) {
          const double term = a(row, segment, k) * b(col, k, segment);
          sum += term;
          size += std::isfinite(term) ? std::fabs(term) : 0;
        }
      }
      expect_near(c(row, col), finish.apply(sum, row, col), kRounding * size, row, col);
    }
  }
}

void test_gemm(const Kernel<Gemm>& kernel, i64 rows, i64 cols, i64 depth, i64 segments) {
  start_case("gemm", "%ld rows, %ld columns, depth %ld, %ld segments", rows, cols, depth, segments);
  const Left a(rows, depth, segments, 100);
  const Factor b(cols, depth, a.rows.segments, kernel.types.weights);
  const Matrix panel =
      panel_for(kernel.types, a.rows.segments * depth, round_up(cols, kernel.tile.col_step));
  kernel.pack(b.columns(0, cols), panel.data);
  for (i64 row = 0; row < panel.rows; ++row) {
    const char* const bytes = reinterpret_cast<const char*>(&panel(row, 0));
    for (i64 at = cols * sx::size_of(kernel.types.weights); at < 4 * panel.cols; ++at)
      expect(!bytes[at], "the padding is not zero");
  }
  const Matrix c(rows, cols, pick(3));
  const RandomFinish finish(c, kernel.tile.col_step, false, true);
  const Ahead next = pick(2) ? Ahead{panel.data, 1000} : Ahead{};
  kernel.run({a.rows, panel.data, {c.data, cols, c.stride}, finish.finish, next});
  compare(a, b, finish, c);
}

void test_thin(const Kernel<Gemm>& kernel, i64 rows, i64 cols, i64 depth) {
  start_case("thin_gemm", "%ld rows, %ld columns, depth %ld", rows, cols, depth);
  const Left a(rows, depth, 0, 100);
  const Factor b(cols, depth, 1, kernel.types.weights);
  const Matrix panel = panel_for(kernel.types, depth, round_up(cols, kernel.tile.col_step));
  const Matrix c(rows, cols, pick(3));
  kernel.pack(b.columns(0, cols), panel.data);
  RandomFinish finish(c, kernel.tile.col_step, false, false);
  finish.finish.clamp = false;
  kernel.run({a.rows, panel.data, {c.data, cols, c.stride}, finish.finish});
  compare(a, b, finish, c);
}

void test_sparse(const SparseKernel& kernel, i64 rows, i64 cols, i64 depth, i64 segments) {
  start_case("sparse_gemm", "%ld rows, %ld columns, depth %ld, %ld segments", rows, cols, depth,
             segments);
  const Left a(rows, depth, segments, 50 * pick(3));
  const Factor b(cols, depth, a.rows.segments);
  const i64 width = kernel.tile.col_step, pieces = (depth - 1) / kernel.mask_depth + 1;
  const Matrix panels(cols / width, a.rows.segments * depth * width, pick(3));
  for (i64 panel = 0; panel < panels.rows; ++panel)
    kernel.pack(b.columns(panel * width, width), &panels(panel, 0));
  const Matrix mask_memory(rows * a.rows.segments * pieces, 2);
  auto* masks = reinterpret_cast<std::uint64_t*>(mask_memory.data);
  for (i64 step : {3, 1}) {
    i64 nonzeros = 0;
    for (i64 row = 0; row < rows; row += step) {
      for (i64 at = 0; at < a.rows.segments * depth; ++at)
        nonzeros += a(row, at / depth, at % depth) != 0;
    }
    expect(kernel.mark(a.rows, step, masks) == nonzeros, "a wrong count of non-zeros");
  }
  const Matrix c(rows, cols, pick(3));
  const RandomFinish finish(c, width, false, true);
  kernel.run(
      {{a.rows, panels.data, {c.data, cols, c.stride}, finish.finish}, panels.stride, masks});
  compare(a, b, finish, c);
}

void test_gemv(const Kernel<Gemv>& kernel, i64 count, i64 panels, i64 cols) {
  start_case("gemv", "%ld rows, %ld panels of %ld columns", count, panels, cols);
  const i64 depth = pick(2) ? 2 * count + 1 : 70, width = round_up(cols, kernel.tile.col_step);
  const Factor b(panels * cols, depth, 1, kernel.types.weights);
  const Matrix packed = panel_for(kernel.types, panels, depth * width);
  const Matrix values(1, count), y(panels, width), before(panels, width), row_memory(1, count);
  for (i64 panel = 0; panel < panels; ++panel)
    kernel.pack(b.columns(panel * cols, cols), &packed(panel, 0));
  auto* rows = reinterpret_cast<std::int32_t*>(row_memory.data);
  for (i64 i = 0; i < count; ++i) rows[i] = static_cast<std::int32_t>(pick(depth));
  values.randomize();
  before.randomize();
  y.copy(before);
  kernel.run({values.data, rows, count, packed.data, panels, width, depth * width, y.data});
  for (i64 panel = 0; panel < panels; ++panel) {
    for (i64 col = 0; col < width; ++col) {
      double sum = before(panel, col);
      for (i64 i = 0; i < count && col < cols; ++i)
        sum += values[i] * b(panel * cols + col, rows[i], 0);
      expect_near(y(panel, col), sum, kRounding * (1 + count / 2), panel, col);
    }
  }
}

void test_row(const Products& table) {
  const TileSize tile = table.gemm.tile;
  for (i64 rows = 1; rows <= 3 * tile.rows + 1; ++rows) {
    for (i64 cols = 1; cols <= tile.cols; ++cols) {
      for (i64 depth : {1, 2, 5}) {
        test_gemm(table.gemm, rows, cols, depth, 0);
        test_gemm(table.gemm, rows, cols, depth, 1 + pick(kMaxSegments));
      }
    }
  }
  for (i64 depth : {63, 64, 65, 130}) {
    for (i64 segments = 0; segments <= kMaxSegments; ++segments)
      test_gemm(table.gemm, tile.rows + 1, tile.cols - pick(2), depth, segments);
  }
  for (i64 rows = 1; rows <= table.thin_gemm.tile.rows; ++rows) {
    for (i64 cols = 1; cols <= table.thin_gemm.tile.cols; ++cols) {
      for (i64 depth : {1, 2, 3, 4, 5, 23}) test_thin(table.thin_gemm, rows, cols, depth);
    }
  }
  if (const SparseKernel* sparse = table.sparse_gemm) {
    const i64 mask = sparse->mask_depth;
    for (i64 cols = sparse->tile.col_step; cols <= sparse->tile.cols;
         cols += sparse->tile.col_step) {
      for (i64 depth : Sizes{1, 7, 9, mask - 1, mask, mask + 1, 2 * mask, 2 * mask + 13}) {
        for (i64 segments = 0; segments <= kMaxSegments; ++segments) {
          for (i64 rows : {1, 2, 7}) test_sparse(*sparse, rows, cols, depth, segments);
        }
      }
    }
  }
  for (i64 count : {0, 1, 2, 7, 16, 17, 33, 140}) {
    for (i64 panels : {1, 2, 3, 4, 5, 9}) {
      for (i64 cols = tile.col_step; cols <= tile.cols; cols += tile.col_step)
        test_gemv(table.gemv, count, panels, cols - pick(2));
    }
  }
}

}  // namespace

void test_products(const Table& table) {
  test_row(table);
  for (const Products& row : table.narrow_products) {
    start_case("narrow_products", "%s", sx::dtype_name(row.gemm.types.weights));
    test_row(row);
  }
}
