// Transposition, four by four.
#pragma once

#include "kernels/simd.h"

namespace sx::kernels {
namespace {

// Planes of red, green and blue into pixels. Each store's fourth float is overwritten by the next.
void interleave_three(const Tile& tile) {
  i64 r = 0;
  for (; r + 4 < tile.rows; r += 4) {
    Quad v[4] = {};
    for (int i = 0; i < 3; ++i) v[i] = load_quad(tile.src + i * tile.src_stride + r);
    transpose_quads(v);
    for (int i = 0; i < 4; ++i) store_quad(tile.dst + (r + i) * 3, v[i]);
  }
  for (; r < tile.rows; ++r) {
    for (int i = 0; i < 3; ++i) tile.dst[r * 3 + i] = tile.src[i * tile.src_stride + r];
  }
}

void transpose(const Tile& tile) {
  const i64 from = tile.src_stride, to = tile.dst_stride;
  if (tile.cols == 3 && to == 3) return interleave_three(tile);
  const i64 rows = tile.rows & ~i64{3}, cols = tile.cols & ~i64{3};
  for (i64 r = 0; r < rows; r += 4) {
    for (i64 c = 0; c < cols; c += 4) {
      Quad v[4];
      for (int i = 0; i < 4; ++i) v[i] = load_quad(tile.src + (c + i) * from + r);
      transpose_quads(v);
      for (int i = 0; i < 4; ++i) store_quad(tile.dst + (r + i) * to + c, v[i]);
    }
  }
  for (i64 c = cols; c < tile.cols; ++c) {
    for (i64 r = 0; r < rows; ++r) tile.dst[r * to + c] = tile.src[c * from + r];
  }
  for (i64 r = rows; r < tile.rows; ++r) {
    for (i64 c = 0; c < tile.cols; ++c) tile.dst[r * to + c] = tile.src[c * from + r];
  }
}

}  // namespace
}  // namespace sx::kernels
