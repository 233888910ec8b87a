// Between sums, floats and bytes.
#pragma once

#include "kernels/i8/api.h"
#include "kernels/simd_integers.h"

namespace sx::kernels {
namespace {

SX_INLINE Vec load(const std::int32_t* sums, i64) { return to_floats(load_as<Words>(sums)); }

SX_INLINE void store(float* p, const Vec (&v)[4]) {
  SX_UNROLL
  for (int i = 0; i < 4; ++i) store(p + i * kLanes, v[i]);
}

// Some vectors of one row. Only the last may be short.
template <int Vectors>
SX_INLINE void round_sums(const Rounding& r, i64 row, i64 col, i64 count, Vec (&x)[Vectors]) {
  const auto lanes = [&](int v) SX_LAMBDA { return v + 1 < Vectors ? kLanes : count - v * kLanes; };
  SX_UNROLL
  for (int v = 0; v < Vectors; ++v)
    x[v] = x[v] * load(r.scale + col + v * kLanes) + load(r.bias + col + v * kLanes);
  if (r.addend) {
    const Byte* const addend = r.addend + row * r.addend_stride + col;
    SX_UNROLL
    for (int v = 0; v < Vectors; ++v)
      x[v] += load(addend + v * kLanes, lanes(v)) * load(r.addend_scale + col + v * kLanes);
  }
  Byte* const to = r.to + row * r.stride + col;
  if constexpr (Vectors == 4) {
    if (count >= 4 * kLanes) return store(to, x);
  }
  SX_UNROLL
  for (int v = 0; v < Vectors; ++v) store(to + v * kLanes, x[v], lanes(v));
}

// What is done to a row beside scaling it.
enum class Extra { nothing, float_addend, byte_addend, code };

template <class From, class To, Extra With>
void requantize_rows(const Requantize& arguments) {
  using Addend = std::conditional_t<With == Extra::byte_addend, Byte, float>;
  constexpr bool kAdds = With == Extra::float_addend || With == Extra::byte_addend;
  const Requantize r = arguments;
  const Vec low = splat(r.low), high = splat(r.high);
  struct Column {
    Vec scale, bias, extra;
  };
  const auto column = [&](i64 col) SX_LAMBDA {
    const float* const extra = kAdds ? r.addend_scale : r.weight_sums;
    return Column{load(r.scale + col), load(r.bias + col),
                  With == Extra::nothing ? Vec{} : load(extra + col)};
  };
  const auto converted = [&](i64 row, i64 col, i64 count, const Column& c) SX_LAMBDA {
    Vec x = load(static_cast<const From*>(r.from.data) + row * r.from.stride + col, count);
    if constexpr (With == Extra::code) x = (x - r.codes[row].zero * c.extra) * r.codes[row].scale;
    x = x * c.scale + c.bias;
    if constexpr (kAdds) {
      const Addend* const addend = static_cast<const Addend*>(r.addend.data);
      x += load(addend + row * r.addend.stride + col, count) * c.extra;
    }
    return sizeof(To) == 1 ? x : clamp(x, low, high);
  };
  // Some rows stay in cache while the columns' vectors stay in registers.
  constexpr i64 kRowsAtOnce = 48;
  for (i64 first = 0; first < r.rows; first += kRowsAtOnce) {
    const i64 end = lesser(first + kRowsAtOnce, r.rows);
    i64 col = 0;
    for (; col + 4 * kLanes <= r.cols; col += 4 * kLanes) {
      const Column columns[] = {column(col), column(col + kLanes), column(col + 2 * kLanes),
                                column(col + 3 * kLanes)};
      for (i64 row = first; row < end; ++row) {
        Vec x[4];
        SX_UNROLL
        for (int v = 0; v < 4; ++v) x[v] = converted(row, col + v * kLanes, kLanes, columns[v]);
        store(static_cast<To*>(r.to.data) + row * r.to.stride + col, x);
      }
    }
    const auto one_vector = [&](i64 count) SX_LAMBDA {
      const Column own = column(col);
      To* const to = static_cast<To*>(r.to.data) + col;
      for (i64 row = first; row < end; ++row)
        store(to + row * r.to.stride, converted(row, col, count, own), count);
    };
    for (; col + kLanes <= r.cols; col += kLanes) one_vector(kLanes);
    if (col < r.cols) one_vector(r.cols - col);
  }
}

template <class From, class To>
void requantize_to(const Requantize& r) {
  if (!r.addend.data) return requantize_rows<From, To, Extra::nothing>(r);
  r.addend.dtype == kUint8 ? requantize_rows<From, To, Extra::byte_addend>(r)
                           : requantize_rows<From, To, Extra::float_addend>(r);
}

template <class From>
void requantize_from(const Requantize& r) {
  r.to.dtype == kUint8 ? requantize_to<From, Byte>(r) : requantize_to<From, float>(r);
}

void requantize(const Requantize& r) {
  if (r.codes) return requantize_rows<std::int32_t, float, Extra::code>(r);
  if (r.from.dtype == kInt32) return requantize_from<std::int32_t>(r);
  r.from.dtype == kUint8 ? requantize_from<Byte>(r) : requantize_from<float>(r);
}

void quantize_planes(const float* data, i64 plane_stride, i64 planes, i64 count, const float* scale,
                     const float* bias, Byte* pixels) {
  constexpr i64 kRun = 16 * kLanes;
  std::uint32_t words[kRun];
  for (i64 first = 0; first < count; first += kRun) {
    const i64 run = lesser(kRun, count - first);
    for (i64 i = 0; i < run; i += kLanes) {
      Words joined{};
      for (i64 plane = planes - 1; plane >= 0; --plane) {
        const Vec x = load(data + plane * plane_stride + first + i, run - i);
        joined = joined << 8 | rounded_bytes(x * scale[plane] + bias[plane]);
      }
      store_as(words + i, joined);
    }
    // Each pixel's spare bytes are overwritten by the next.
    i64 i = 0;
    for (const i64 whole = run - 4 / planes; i < whole; ++i, pixels += planes)
      store_as(pixels, words[i]);
    for (; i < run; ++i) {
      for (i64 plane = 0; plane < planes; ++plane)
        *pixels++ = static_cast<Byte>(words[i] >> 8 * plane);
    }
  }
}

// Values `apart` places from each other become their sum and their difference: within a vector,
// then between vectors.
void mix_blocks(const float* from, float* to, i64 count) {
  constexpr int kVectors = kMixedBlock / kLanes;
  const Ints lane = lane_numbers();
  for (i64 at = 0; at < count; at += kMixedBlock) {
    Vec x[kVectors];
    SX_UNROLL
    for (int v = 0; v < kVectors; ++v) x[v] = load(from + at + v * kLanes) * (1.f / 16);
    SX_UNROLL
    for (int level = 0; level < 4; ++level) {
      const int apart = 4 << level;
      SX_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if (apart < kLanes) {
          x[v] = permute(x[v], lane ^ apart) + (lane & apart ? splat(-1) : splat(1)) * x[v];
        } else if (const int other = v | apart / kLanes; other != v) {
          const Vec sum = x[v] + x[other];
          x[other] = x[v] - x[other];
          x[v] = sum;
        }
      }
    }
    SX_UNROLL
    for (int v = 0; v < kVectors; ++v) store(to + at + v * kLanes, x[v]);
  }
}

RowCode quantize_row(const FloatRow& given, Byte* bytes) {
  const float* const row = given.data;
  const i64 count = given.count;
  constexpr float kLeastScale = 1e-37f;  // its reciprocal is finite
  Vec low{}, high{}, spoilt{};
  for (i64 i = 0; i < count; i += kLanes) {
    const Vec x = load(row + i, count - i);
    low = at_most(low, x), high = at_least(high, x), spoilt += x * 0.f;
  }
  const float least = across_lanes(low, at_most), most = across_lanes(high, at_least);
  const float step = most / 255 - least / 255, scale = step < kLeastScale ? kLeastScale : step;
  const float inverse = 1 / scale, zero = (-least * inverse + 0x1p23f) - 0x1p23f;
  for (i64 i = 0; i < count; i += kLanes)
    store(bytes + i, load(row + i, count - i) * inverse + zero, count - i);
  return {scale + lane_sum(spoilt), zero};
}

}  // namespace
}  // namespace sx::kernels
