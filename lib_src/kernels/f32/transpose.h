// Transposition, in squares of four, or of the widest vectors.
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

void transpose_by_quads(const Tile& tile) {
  const i64 from = tile.src_stride, to = tile.dst_stride;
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

// Each round exchanges one bit of the row's number with that bit of the lane's.
SX_INLINE void transpose_square(const float* src, i64 from, float* dst, i64 to) {
  const Ints lane = lane_numbers();
  Vec v[kLanes];
  SX_UNROLL
  for (int i = 0; i < kLanes; ++i) v[i] = load(src + i * from);
  SX_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    const int bit = 1 << round;
    const Ints lower = lane & bit ? lane - bit + kLanes : lane;
    SX_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i & bit) continue;
      const Vec first = permute(v[i], v[i | bit], lower);
      v[i | bit] = permute(v[i], v[i | bit], lower + bit);
      v[i] = first;
    }
  }
  SX_UNROLL
  for (int i = 0; i < kLanes; ++i) store(dst + i * to, v[i]);
}

void transpose(const Tile& tile) {
  const i64 from = tile.src_stride, to = tile.dst_stride;
  if (tile.cols == 3 && to == 3) return interleave_three(tile);
  // Narrower vectors have no one instruction that picks lanes from two.
  if (kLanes < 16 || tile.rows < kLanes || tile.cols < kLanes) return transpose_by_quads(tile);
  // The last squares overlap those before them.
  for (i64 r = 0; r < tile.rows; r += kLanes) {
    for (i64 c = 0; c < tile.cols; c += kLanes) {
      const i64 row = lesser(r, tile.rows - kLanes), col = lesser(c, tile.cols - kLanes);
      transpose_square(tile.src + col * from + row, from, tile.dst + row * to + col, to);
    }
  }
}

}  // namespace
}  // namespace sx::kernels
