// F(2x2, 3x3) in integers. The weights' transform is doubled along each axis, so that it has no
// halves; the sums at the points may wrap, since four times the result still fits 32 bits.
#pragma once

#include "kernels/i8/api.h"
#include "kernels/simd_integers.h"

namespace sx::kernels {
namespace {

SX_INLINE void taps_at_points(int a, int b, int c, int (&out)[4]) {
  out[0] = 2 * a, out[1] = a + b + c, out[2] = a - b + c, out[3] = 2 * c;
}

void integer_weights(const std::int8_t* taps, i64 count, std::int16_t* points, i64 point_stride) {
  for (i64 i = 0; i < count; ++i) {
    int half[3][4], out[4];
    for (int y = 0; y < 3; ++y) {
      const std::int8_t* row = taps + 3 * y * count + i;
      taps_at_points(row[0], row[count], row[2 * count], half[y]);
    }
    for (int x = 0; x < 4; ++x) {
      taps_at_points(half[0][x], half[1][x], half[2][x], out);
      for (int y = 0; y < 4; ++y)
        points[(4 * y + x) * point_stride + i] = static_cast<std::int16_t>(out[y]);
    }
  }
}

SX_INLINE void pixels_at_points(Shorts a, Shorts b, Shorts c, Shorts d, Shorts (&out)[4]) {
  out[0] = a - c, out[1] = b + c, out[2] = c - b, out[3] = b - d;
}

void integer_input(const Byte* corner, i64 row_stride, i64 pixel_stride, i64 channels,
                   std::int16_t* points, i64 point_stride) {
  for (i64 c = 0; c < channels; c += kShortLanes) {
    Shorts half[4][4], out[4];
    SX_UNROLL
    for (int y = 0; y < 4; ++y) {
      const auto pixel = [&](int x) SX_LAMBDA {
        return load_shorts(corner + y * row_stride + x * pixel_stride + c, channels - c);
      };
      pixels_at_points(pixel(0), pixel(1), pixel(2), pixel(3), half[y]);
    }
    SX_UNROLL
    for (int x = 0; x < 4; ++x) {
      pixels_at_points(half[0][x], half[1][x], half[2][x], half[3][x], out);
      SX_UNROLL
      for (int y = 0; y < 4; ++y) store_as(points + (4 * y + x) * point_stride + c, out[y]);
    }
  }
}

void integer_output(const std::int32_t* points, i64 point_stride, i64 cols,
                    std::int32_t* const* pixels) {
  for (i64 c = 0; c < cols; c += kLanes) {
    Words half[4][2];
    SX_UNROLL
    for (int y = 0; y < 4; ++y) {
      const auto at = [&](int x) SX_LAMBDA {
        return load_as<Words>(points + (4 * y + x) * point_stride + c);
      };
      half[y][0] = at(0) + at(1) + at(2), half[y][1] = at(1) - at(2) - at(3);
    }
    SX_UNROLL
    for (int x = 0; x < 2; ++x) {
      const Words top = half[0][x] + half[1][x] + half[2][x];
      const Words bottom = half[1][x] - half[2][x] - half[3][x];
      if (pixels[x]) store_as(pixels[x] + c, (Ints)top >> 2);
      if (pixels[2 + x]) store_as(pixels[2 + x] + c, (Ints)bottom >> 2);
    }
  }
}

}  // namespace
}  // namespace sx::kernels
