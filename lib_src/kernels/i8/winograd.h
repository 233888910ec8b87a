// F(2x2, 3x3) and F(4x4, 3x3) in integers. The weights' transform is scaled so that it has no
// fractions. The sums at the points may wrap: the scaled result is still right modulo 2^32.
#pragma once

#include "kernels/i8/api.h"
#include "kernels/simd_integers.h"

namespace sx::kernels {
namespace {

// Each gives the three transforms along one axis.
struct TwoPixels {
  static constexpr int kTile = 2, kSide = 4;

  static SX_INLINE void weights(int a, int b, int c, int (&out)[4]) {
    out[0] = 2 * a, out[1] = a + b + c, out[2] = a - b + c, out[3] = 2 * c;
  }
  static SX_INLINE void input(const Shorts (&x)[4], Shorts (&out)[4]) {
    out[0] = x[0] - x[2], out[1] = x[1] + x[2], out[2] = x[2] - x[1], out[3] = x[1] - x[3];
  }
  static SX_INLINE void output(const Words (&m)[4], Words (&out)[2]) {
    out[0] = m[0] + m[1] + m[2], out[1] = m[1] - m[2] - m[3];
  }
  static SX_INLINE Ints unscaled(Words sum) { return (Ints)sum >> 2; }
};

// The scale is 24 along each axis. The last point gets a quarter of it, so that it fits 16 bits.
struct FourPixels {
  static constexpr int kTile = 4, kSide = 6;

  static SX_INLINE void weights(int a, int b, int c, int (&out)[6]) {
    out[0] = 6 * a, out[1] = -4 * (a + b + c), out[2] = -4 * (a - b + c);
    out[3] = a + 2 * b + 4 * c, out[4] = a - 2 * b + 4 * c, out[5] = 6 * c;
  }
  static SX_INLINE void input(const Shorts (&x)[6], Shorts (&out)[6]) {
    const Shorts even = x[4] - x[2], odd = x[3] - x[1];
    const Shorts near_even = x[4] - x[2] * 4, near_odd = x[3] - x[1] * 4;
    out[0] = (x[0] - x[2]) * 4 + even, out[5] = x[5] - x[3] - odd * 4;
    out[1] = near_even + near_odd, out[2] = near_even - near_odd;
    out[3] = even + odd * 2, out[4] = even - odd * 2;
  }
  static SX_INLINE void output(const Words (&m)[6], Words (&out)[4]) {
    const Words near_sum = m[1] + m[2], near_difference = m[1] - m[2];
    const Words far_sum = m[3] + m[4], far_difference = (m[3] - m[4]) * 2;
    out[0] = m[0] + near_sum + far_sum, out[1] = near_difference + far_difference;
    out[2] = near_sum + far_sum * 4, out[3] = near_difference + (far_difference + m[5]) * 4;
  }
  // 24 * 24 is 9 * 64, and 9 has an inverse modulo 2^32.
  static SX_INLINE Ints unscaled(Words sum) { return (Ints)(sum * 0x38e38e39u) >> 6; }
};

template <class F>
void integer_weights(const std::int8_t* taps, i64 count, std::int16_t* points, i64 point_stride) {
  for (i64 i = 0; i < count; ++i) {
    int half[3][F::kSide], out[F::kSide];
    for (int y = 0; y < 3; ++y) {
      const std::int8_t* row = taps + 3 * y * count + i;
      F::weights(row[0], row[count], row[2 * count], half[y]);
    }
    for (int x = 0; x < F::kSide; ++x) {
      F::weights(half[0][x], half[1][x], half[2][x], out);
      for (int y = 0; y < F::kSide; ++y)
        points[(F::kSide * y + x) * point_stride + i] = static_cast<std::int16_t>(out[y]);
    }
  }
}

template <class F>
void integer_input(const Byte* corner, i64 row_stride, i64 pixel_stride, i64 channels,
                   std::int16_t* points, i64 point_stride) {
  constexpr int kSide = F::kSide;
  const auto transform = [&](i64 c, i64 count) SX_LAMBDA {
    Shorts half[kSide][kSide], in[kSide], out[kSide];
    const Byte* row = corner + c;
    SX_UNROLL
    for (int y = 0; y < kSide; ++y, row += row_stride) {
      SX_UNROLL
      for (int x = 0; x < kSide; ++x) in[x] = load_shorts(row + x * pixel_stride, count);
      F::input(in, half[y]);
    }
    std::int16_t* to = points + c;
    SX_UNROLL
    for (int x = 0; x < kSide; ++x, to += point_stride) {
      SX_UNROLL
      for (int y = 0; y < kSide; ++y) in[y] = half[y][x];
      F::input(in, out);
      SX_UNROLL
      for (int y = 0; y < kSide; ++y) store_as(to + kSide * y * point_stride, out[y]);
    }
  };
  i64 c = 0;
  for (; c + kShortLanes <= channels; c += kShortLanes) transform(c, kShortLanes);
  if (c < channels) transform(c, channels - c);
}

template <class F>
void integer_output(const std::int32_t* points, i64 point_stride, i64 cols, std::int32_t* sums,
                    i64 row_stride) {
  constexpr int kSide = F::kSide, kTile = F::kTile;
  for (i64 c = 0; c < cols; c += kLanes) {
    Words half[kSide][kTile], in[kSide], out[kTile];
    const std::int32_t* from = points + c;
    SX_UNROLL
    for (int y = 0; y < kSide; ++y) {
      SX_UNROLL
      for (int x = 0; x < kSide; ++x, from += point_stride) in[x] = load_as<Words>(from);
      F::output(in, half[y]);
    }
    SX_UNROLL
    for (int x = 0; x < kTile; ++x) {
      SX_UNROLL
      for (int y = 0; y < kSide; ++y) in[y] = half[y][x];
      F::output(in, out);
      SX_UNROLL
      for (int y = 0; y < kTile; ++y)
        store_as(sums + y * row_stride + x * kIntegerPanel + c, F::unscaled(out[y]));
    }
  }
}

template <class F>
constexpr IntegerWinograd kIntegerWinograd{F::kTile, integer_weights<F>, integer_input<F>,
                                           integer_output<F>};

}  // namespace
}  // namespace sx::kernels
