// Matrix products, each through its own packing.
#include <cmath>
#include <cstdint>

#include "harness.h"

namespace {

constexpr double kRounding = 1e-6;  // of the sum of a product's absolute terms
constexpr i64 kMaxRows = 64, kMaxSegments = 3;

// Weights for `taps` segments, held in one of the ways that layers and attention hold them.
class Factor {
 public:
  Factor(i64 cols, i64 depth, i64 taps)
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
  }

  double operator()(i64 col, i64 k, i64 tap) const {
    return double{values_[col * weights_.col_stride + k * weights_.depth_stride + tap]} *
           (weights_.scale ? scale_[col] : 1);
  }

  Weights columns(i64 first, i64 count) const {
    Weights part = weights_;
    part.data += first * part.col_stride;
    part.cols = count;
    if (part.scale) part.scale += first;
    return part;
  }

 private:
  bool by_column_;
  i64 spread_;
  Matrix values_, scale_;
  Weights weights_;
};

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
  const Factor b(cols, depth, a.rows.segments);
  const Matrix panel(a.rows.segments * depth, round_up(cols, kernel.tile.col_step));
  kernel.pack(b.columns(0, cols), panel.data);
  for (i64 row = 0; row < panel.rows; ++row) {
    for (i64 col = cols; col < panel.cols; ++col) expect_near(panel(row, col), 0, 0, row, col);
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
  const Factor b(cols, depth, 1);
  const Matrix panel(depth, round_up(cols, kernel.tile.col_step)), c(rows, cols, pick(3));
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

void test_gemv(const Kernel<Gemv>& kernel, i64 count, i64 cols) {
  start_case("gemv", "%ld rows, %ld columns", count, cols);
  const i64 depth = pick(2) ? 2 * count + 1 : 70, width = round_up(cols, kernel.tile.col_step);
  const Factor b(cols, depth, 1);
  const Matrix packed(depth, width), values(1, count), y(1, width), before(1, width);
  const Matrix row_memory(1, count);
  kernel.pack(b.columns(0, cols), packed.data);
  auto* rows = reinterpret_cast<std::int32_t*>(row_memory.data);
  for (i64 i = 0; i < count; ++i) rows[i] = static_cast<std::int32_t>(pick(depth));
  values.randomize();
  before.randomize();
  y.copy(before);
  kernel.run({values.data, rows, count, packed.data, width, y.data, width});
  for (i64 col = 0; col < width; ++col) {
    double sum = before[col];
    for (i64 i = 0; i < count && col < cols; ++i) sum += values[i] * b(col, rows[i], 0);
    expect_near(y[col], sum, kRounding * (1 + count / 2), 0, col);
  }
}

}  // namespace

void test_products(const Table& table) {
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
    for (i64 cols = sparse->fewest_cols; cols <= sparse->tile.cols; cols += sparse->tile.col_step) {
      for (i64 depth : Sizes{1, 7, 9, mask - 1, mask, mask + 1, 2 * mask, 2 * mask + 13}) {
        for (i64 segments = 0; segments <= kMaxSegments; ++segments) {
          for (i64 rows : {1, 2, 7}) test_sparse(*sparse, rows, cols, depth, segments);
        }
      }
    }
  }
  const i64 step = table.gemv.tile.col_step;
  for (i64 count = 0; count <= 13; ++count) {
    for (i64 cols : Sizes{1, 3, step - 1, step, step + 1, 63, 64, 65, 131})
      test_gemv(table.gemv, count, cols);
  }
}
