// Winograd (Toom-Cook) transforms, derived at compile time from the interpolation points.
//
// The points are ordered 0, +p1, -p1, +p2, -p2, ..., infinity. Rows for +p and -p share their even
// and odd halves.
#pragma once

#include "kernels/simd.h"

namespace sx::kernels {
namespace {

// The positive points of sets of 4, 6 and 8. Pairs whose product is near 1 round the least.
constexpr float kWinogradRoots[3][3] = {{1.f}, {0.6875f, 1.5f}, {1.f, 0.5f, 2.f}};

struct Coefficients {
  float of[4];
};

// The product of (y - p * p) over the roots p of `points`, leaving out root `skipped`.
constexpr Coefficients root_product(int points, int skipped) {
  Coefficients product{{1.f}};
  for (int k = 0; k < points / 2 - 1; ++k) {
    if (k == skipped) continue;
    const float root = kWinogradRoots[points / 2 - 2][k];
    for (int i = 3; i >= 0; --i) {
      product.of[i] = (i > 0 ? product.of[i - 1] : 0.f) - root * root * product.of[i];
    }
  }
  return product;
}

template <int Points, int Skipped>
SX_INLINE Vec combine_alternate(const Vec* values) {
  constexpr Coefficients kFactors = root_product(Points, Skipped);
  constexpr int kDegree = Points / 2 - (Skipped < 0 ? 1 : 2);
  Vec sum = values[2 * kDegree];
  SX_UNROLL
  for (int i = 0; i < kDegree; ++i) sum += kFactors.of[i] * values[2 * i];
  return sum;
}

template <int Points, int Root = 0>
SX_INLINE void to_points(const Vec* in, Vec* out) {
  if constexpr (Points == 1) {
    out[0] = in[0];
  } else if constexpr (Root < Points / 2 - 1) {
    constexpr float kRoot = kWinogradRoots[Points / 2 - 2][Root];
    const Vec even = combine_alternate<Points, Root>(in + 2);
    const Vec odd = combine_alternate<Points, Root>(in + 1);
    out[2 * Root + 1] = even + kRoot * odd;
    out[2 * Root + 2] = even - kRoot * odd;
    to_points<Points, Root + 1>(in, out);
  } else {
    out[0] = combine_alternate<Points, -1>(in);
    out[Points - 1] = combine_alternate<Points, -1>(in + 1);
  }
}

template <int Points, int Outputs>
SX_INLINE void from_points(const Vec* in, Vec* out) {
  out[0] = in[0];
  if constexpr (Points > 1) {
    out[Outputs - 1] = in[Points - 1];
    SX_UNROLL
    for (int k = 0; k < Points / 2 - 1; ++k) {
      const Vec halves[2] = {in[2 * k + 1] + in[2 * k + 2], in[2 * k + 1] - in[2 * k + 2]};
      float power = 1.f;
      SX_UNROLL
      for (int i = 0; i < Outputs; ++i) {
        const bool started = k > 0 || i == 0 || i == Outputs - 1;
        out[i] = started ? out[i] + power * halves[i % 2] : power * halves[i % 2];
        power *= kWinogradRoots[Points / 2 - 2][k];
      }
    }
  }
}

// One over the product of the distances from root `index` (from 0 if negative) to the other points.
constexpr float lagrange_weight(int points, int index) {
  const float* roots = kWinogradRoots[points / 2 - 2];
  const double square = index < 0 ? 0 : double{roots[index]} * roots[index];
  double product = index < 0 ? 1 : 2 * square;
  for (int k = 0; k < points / 2 - 1; ++k)
    product *= k == index ? 1 : square - double{roots[k]} * roots[k];
  return static_cast<float>(1 / product);
}

template <int Points, int Taps, int Root = 0>
SX_INLINE void taps_to_points(const Vec* in, Vec* out) {
  if constexpr (Points == 1) {
    out[0] = in[0];
  } else if constexpr (Root < Points / 2 - 1) {
    constexpr float kRoot = kWinogradRoots[Points / 2 - 2][Root],
                    kWeight = lagrange_weight(Points, Root);
    Vec even = kWeight * in[0], odd = in[1];
    float power = 1.f;
    SX_UNROLL
    for (int tap = 2; tap < Taps; tap += 2) {
      power *= kRoot * kRoot;
      even += kWeight * power * in[tap];
      if (tap + 1 < Taps) odd += power * in[tap + 1];
    }
    out[2 * Root + 1] = even + kWeight * kRoot * odd;
    out[2 * Root + 2] = even - kWeight * kRoot * odd;
    taps_to_points<Points, Taps, Root + 1>(in, out);
  } else {
    constexpr float kWeight = lagrange_weight(Points, -1);
    out[0] = kWeight * in[0];
    out[Points - 1] = in[Taps - 1];
  }
}

template <int High, int Wide, int KernelH, int KernelW>
void winograd_weights(const WinogradWeights& weights) {
  const WinogradWeights w = weights;
  for (i64 at = 0; at < w.floats; at += kLanes) {
    Vec half[High][KernelW];
    SX_UNROLL
    for (int x = 0; x < KernelW; ++x) {
      Vec in[KernelH], out[High];
      SX_UNROLL
      for (int y = 0; y < KernelH; ++y)
        in[y] = load(w.taps + (y * KernelW + x) * w.tap_stride + at);
      taps_to_points<High, KernelH>(in, out);
      SX_UNROLL
      for (int y = 0; y < High; ++y) half[y][x] = out[y];
    }
    float* points = w.points + at;
    SX_UNROLL
    for (int y = 0; y < High; ++y) {
      Vec out[Wide];
      taps_to_points<Wide, KernelW>(half[y], out);
      SX_UNROLL
      for (int x = 0; x < Wide; ++x, points += w.point_stride) store(points, out[x]);
    }
  }
}

template <int High, int Wide, bool Inside>
SX_INLINE void input_vector(const WinogradTile& t, i64 channel, i64 count) {
  Vec half[High][Wide];
  const i64 row_stride = t.width * t.pixel_stride;
  SX_UNROLL
  for (int x = 0; x < Wide; ++x) {
    Vec in[High], out[High];
    const bool column = Inside || (t.left + x >= 0 && t.left + x < t.width);
    const i64 offset = t.top * row_stride + (t.left + x) * t.pixel_stride + channel;
    SX_UNROLL
    for (int y = 0; y < High; ++y) {
      const bool present = Inside || (column && t.top + y >= 0 && t.top + y < t.height);
      in[y] = present ? load(t.image + offset + y * row_stride, count) : Vec{};
    }
    to_points<High>(in, out);
    SX_UNROLL
    for (int y = 0; y < High; ++y) half[y][x] = out[y];
  }
  float* points = t.points + channel;
  SX_UNROLL
  for (int y = 0; y < High; ++y) {
    Vec out[Wide];
    to_points<Wide>(half[y], out);
    SX_UNROLL
    for (int x = 0; x < Wide; ++x, points += t.point_stride) store(points, out[x]);
  }
}

template <int High, int Wide>
void winograd_input(const WinogradTile& tile) {
  const WinogradTile t = tile;
  i64 c = 0;
  if (t.top >= 0 && t.left >= 0 && t.top + High <= t.height && t.left + Wide <= t.width) {
    for (; c + kLanes <= t.channels; c += kLanes) input_vector<High, Wide, true>(t, c, kLanes);
  }
  for (; c + kLanes <= t.channels; c += kLanes) input_vector<High, Wide, false>(t, c, kLanes);
  if (c < t.channels) input_vector<High, Wide, false>(t, c, t.channels - c);
}

template <int High, int Wide, int Rows, int Cols, bool Inside>
SX_INLINE void output_vector(const WinogradTile& t, i64 channel, i64 count) {
  Vec half[High][Cols];
  const float* points = t.points + channel;
  SX_UNROLL
  for (int y = 0; y < High; ++y) {
    Vec in[Wide];
    SX_UNROLL
    for (int x = 0; x < Wide; ++x, points += t.point_stride) in[x] = load(points);
    from_points<Wide, Cols>(in, half[y]);
  }
  const Finish& finish = t.finish;
  const Vec bias = load(finish.bias + channel);
  const Vec low = lower_bound(finish), high = upper_bound(finish);
  SX_UNROLL
  for (int x = 0; x < Cols; ++x) {
    Vec in[High], out[Rows];
    SX_UNROLL
    for (int y = 0; y < High; ++y) in[y] = half[y][x];
    from_points<High, Rows>(in, out);
    SX_UNROLL
    for (int y = 0; y < Rows; ++y) {
      if (!Inside && (t.top + y >= t.height || t.left + x >= t.width)) continue;
      const i64 pixel = (t.top + y) * t.width + t.left + x;
      Vec sum = out[y] + bias;
      if (finish.addend) sum += load(finish.addend + pixel * finish.addend_stride + channel, count);
      store(t.image + pixel * t.pixel_stride + channel, clamp(sum, low, high), count);
    }
  }
}

template <int High, int Wide, int Rows, int Cols>
void winograd_output(const WinogradTile& tile) {
  const WinogradTile t = tile;
  i64 c = 0;
  if (t.top + Rows <= t.height && t.left + Cols <= t.width) {
    for (; c + kLanes <= t.channels; c += kLanes) {
      output_vector<High, Wide, Rows, Cols, true>(t, c, kLanes);
    }
  }
  for (; c < t.channels; c += kLanes) {
    output_vector<High, Wide, Rows, Cols, false>(t, c, t.channels - c);
  }
}

template <int KernelH, int KernelW, int Tile>
void offer(int kernel_h, int kernel_w, int tile, WinogradTransforms& found) {
  constexpr int kRows = KernelH > 1 ? Tile : 1, kCols = KernelW > 1 ? Tile : 1;
  constexpr int kHigh = kRows + KernelH - 1, kWide = kCols + KernelW - 1;
  if (kernel_h != KernelH || kernel_w != KernelW || tile != Tile) return;
  found = {winograd_input<kHigh, kWide>, winograd_weights<kHigh, kWide, KernelH, KernelW>,
           winograd_output<kHigh, kWide, kRows, kCols>};
}

// Null transforms where we have none for this kernel and tile size.
WinogradTransforms find_winograd(int kernel_h, int kernel_w, int tile) {
  WinogradTransforms found{};
  offer<3, 3, 4>(kernel_h, kernel_w, tile, found);
  offer<3, 3, 2>(kernel_h, kernel_w, tile, found);
  offer<5, 5, 2>(kernel_h, kernel_w, tile, found);
  offer<1, 3, 4>(kernel_h, kernel_w, tile, found);
  offer<3, 1, 4>(kernel_h, kernel_w, tile, found);
  offer<1, 7, 2>(kernel_h, kernel_w, tile, found);
  offer<7, 1, 2>(kernel_h, kernel_w, tile, found);
  return found;
}

}  // namespace
}  // namespace sx::kernels
