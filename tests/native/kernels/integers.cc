// The int8 kernels against scalar integers. Sums must be equal, not near.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "harness.h"

namespace {

using Byte = std::uint8_t;
using Bytes = std::vector<std::int8_t>;

// Elements that end where a matrix does, and so mostly at a page that faults.
template <class T>
class Guarded {
 public:
  explicit Guarded(i64 count)
      : count(count),
        floats_(1, round_up(count * sizeof(T), 4) / 4),
        data(reinterpret_cast<T*>(floats_.data + floats_.cols) - count) {}
  T& operator[](i64 index) const { return data[index]; }
  // A third of the cases are all extremes, where a sum would saturate first.
  void randomize(int low, int high) const {
    const bool extreme = !pick(3);
    for (i64 i = 0; i < count; ++i)
      data[i] = static_cast<T>(!extreme ? low + pick(high - low + 1) : pick(8) ? high : low);
  }

  const i64 count;

 private:
  Matrix floats_;

 public:
  T* const data;
};

// Each four that are added in 16 bits stay within the limit, and often reach it.
Bytes bounded_weights(i64 count) {
  Bytes weights(count);
  for (i64 first = 0; first < count; first += first % 8 ? 6 : 2) {
    int room[] = {128, 128};
    for (int at : {0, 1, 4, 5}) {
      const bool negative = pick(2);
      const int most = std::min(room[negative], 127 + negative);
      const int size = pick(3) ? static_cast<int>(pick(most + 1)) : most;
      room[negative] -= size;
      weights[first + at] = static_cast<std::int8_t>(negative ? -size : size);
    }
  }
  return weights;
}

void expect_byte(Byte actual, double wanted) {
  const double saturated = std::isnan(wanted) ? 0 : std::clamp(wanted, 0.0, 255.0);
  expect(std::fabs(actual - saturated) <= 0.501, "a byte is not the nearest");
}

// A kernel's sums as bytes, perhaps with an addend.
class Rounded {
 public:
  Rounded(i64 rows, i64 cols)
      : cols_(cols), to_(rows * cols), addend_(rows * cols), vectors_(3, round_up(cols, 16)) {
    addend_.randomize(0, 255), vectors_.randomize();
    for (i64 col = 0; col < cols; ++col) vector(0)[col] /= 256, vector(1)[col] *= 100;
    rounding = {to_.data, cols,     vector(0), vector(1), pick(2) ? addend_.data : nullptr,
                cols,     vector(2)};
  }
  void check(i64 at, i64 sum) const {
    const i64 col = at % cols_;
    const double added = rounding.addend ? 1.0 * addend_[at] * vector(2)[col] : 0;
    expect_byte(to_[at], 1.0 * sum * vector(0)[col] + vector(1)[col] + added);
  }

  Rounding rounding;

 private:
  float* vector(i64 row) const { return vectors_.data + row * vectors_.stride; }

  i64 cols_;
  Guarded<Byte> to_, addend_;
  Matrix vectors_;
};

void test_limit(const Table& table) {
  start_case("cannot_saturate", "at and past the limit");
  Bytes weights = bounded_weights(64);
  expect(table.cannot_saturate(weights.data(), 64), "weights within the limit are refused");
  const i64 first = 8 * pick(8) + 2 * pick(2), sign = pick(2) ? 1 : -1;
  for (int at : {0, 1, 4, 5}) weights[first + at] = static_cast<std::int8_t>(sign * (32 + !at));
  if (!table.cannot_saturate(weights.data(), 64)) return;
  // They may be accepted only where their sum is exact.
  const std::vector<Byte> bytes(64, 255);
  std::vector<char> panel(64 * table.byte_gemm.tile.col_step);
  std::int32_t sums[kIntegerPanel];
  const i64 zero = 0;
  table.byte_gemm.pack({weights.data(), 1, 64, 64, 1}, panel.data());
  table.byte_gemm.run({{bytes.data(), 1, 64, &zero, &zero, 1}, panel.data(), 1, sums});
  expect(sums[0] == 255 * std::accumulate(weights.begin(), weights.end(), 0),
         "weights past the limit are accepted");
}

template <class Input, class Weight>
void test_product(const Kernel<IntegerGemm>& product, const char* name, i64 rows, i64 cols) {
  const i64 segments = 1 + pick(3), bytes = kDepthStep * (1 + pick(4)), run = bytes / sizeof(Input);
  start_case(name, "%ld x %ld, %ld runs of %ld bytes", rows, cols, segments, bytes);
  const i64 depth = segments * run, padded = round_up(cols, product.tile.col_step);
  const Guarded<Input> input(rows * depth);
  std::vector<Weight> weights(cols * depth);
  if constexpr (sizeof(Input) == 1) {
    input.randomize(0, 255);
    weights = bounded_weights(cols * depth);
  } else {
    input.randomize(-1020, 1020);
    for (Weight& each : weights) each = static_cast<Weight>(pick(2305) - 1152);
  }
  std::vector<i64> offsets, starts;
  for (i64 row = 0; row < rows; ++row) offsets.push_back((rows - 1 - row) * bytes);
  for (i64 segment = 0; segment < segments; ++segment) starts.push_back(segment * rows * bytes);
  const Guarded<char> panel(padded * segments * bytes);
  const Guarded<std::int32_t> sums((rows - 1) * kIntegerPanel + padded);
  product.pack({weights.data(), cols, depth, depth, 1}, panel.data);
  const auto* const data = reinterpret_cast<const Byte*>(input.data);
  IntegerGemm gemm{
      {data, rows, bytes, offsets.data(), starts.data(), segments}, panel.data, cols, sums.data};
  const Rounded rounded(rows, cols);
  if (sizeof(Input) == 1) {
    IntegerGemm rounding = gemm;
    rounding.rounding = rounded.rounding;
    product.run(rounding);
  }
  product.run(gemm);
  for (i64 at = 0; at < rows * cols; ++at) {
    const i64 row = at / cols, col = at % cols;
    i64 sum = 0;
    for (i64 k = 0; k < depth; ++k)
      sum += input[(offsets[row] + starts[k / run]) / sizeof(Input) + k % run] *
             weights[col * depth + k];
    expect(sums[row * kIntegerPanel + col] == sum, "a sum differs");
    if (sizeof(Input) == 1) rounded.check(at, sum);
  }
}

// The three transforms, round a scalar product, give a plain convolution of one tile. Repeating
// the product stands for many input channels, and takes the sums to the edge of what is exact.
void test_winograd(const IntegerWinograd& winograd, i64 channels) {
  const i64 tile = winograd.tile, side = tile + 2, points = side * side;
  start_case("integer_winograd", "%ld channels, tiles of %ld", channels, tile);
  const i64 stride = round_up(channels, 32), row_stride = (tile + 1) * kIntegerPanel;
  const i64 cols = std::min(channels, kIntegerPanel),
            repeats = kLargestWinogradSum / (9 * 255 * 128);
  const Guarded<Byte> pixels(points * channels);
  const Guarded<std::int8_t> taps(9 * channels);
  const Guarded<std::int16_t> inputs(points * stride), weights(points * channels);
  const Guarded<std::int32_t> products(points * stride), sums(tile * row_stride);
  pixels.randomize(0, 255), taps.randomize(-128, 127);
  for (i64 at = 0; at < points * channels; at += channels)
    pixels[at] = 255 * (channels % 2 || pick(2));
  for (i64 at = 0; at < 9 * channels; at += channels) taps[at] = channels % 3 ? -128 : 127;
  winograd.weights(taps.data, channels, weights.data, channels);
  winograd.input(pixels.data, side * channels, channels, channels, inputs.data, stride);
  for (i64 at = 0; at < points * channels; ++at) {
    const i64 place = at / channels * stride + at % channels;
    products[place] = static_cast<std::int32_t>(repeats * inputs[place] * weights[at]);
  }
  for (i64 first = 0; first < channels; first += cols) {
    const i64 count = std::min(cols, channels - first);
    winograd.output(&products[first], stride, count, sums.data, row_stride);
    for (i64 at = 0; at < tile * tile * count; ++at) {
      const i64 y = at / count / tile, x = at / count % tile, c = first + at % count;
      i64 sum = 0;
      for (i64 tap = 0; tap < 9; ++tap)
        sum +=
            pixels[((y + tap / 3) * side + x + tap % 3) * channels + c] * taps[tap * channels + c];
      expect(sums[y * row_stride + x * kIntegerPanel + c - first] == repeats * sum,
             "a sum differs");
    }
  }
}

void test_depthwise(const Table& table, i64 channels, i64 height, i64 width) {
  const i64 stride = 1 + pick(3), dilation = pick(4) ? 1 : 2, pad = pick(3),
            in_width = 1 + pick(20);
  const i64 first = pick(3), count = 1 + pick(16), tap_stride = round_up(channels, 16);
  start_case("byte_depthwise", "%ld channels, %ld x %ld, stride %ld", channels, height, width,
             stride);
  const Guarded<Byte> image(height * in_width * channels), padding(channels);
  const Guarded<std::int8_t> taps(channels * height * width);
  const Guarded<float> packed((height + 1) * width * tap_stride);
  const Guarded<float> sums(round_up(count, kDepthwisePixels) * tap_stride);
  image.randomize(0, 255), padding.randomize(0, 255), taps.randomize(-128, 127);
  packed.randomize(0, 0);
  const DepthwiseRow::Filter filter{packed.data, tap_stride, height, width, stride, dilation, pad};
  table.byte_depthwise.pack({taps.data, channels, height, height * width, width, width},
                            packed.data);
  std::vector<const Byte*> rows;
  for (i64 r = 0; r < height; ++r)
    rows.push_back(pick(5) ? &image[r * in_width * channels] : nullptr);
  const Rounded rounded(count, channels);
  for (const Rounding& rounding : {rounded.rounding, Rounding{}})
    table.byte_depthwise.run({filter, rows.data(), padding.data, in_width, channels, channels,
                              first, count, sums.data, rounding});
  for (i64 at = 0; at < count * channels; ++at) {
    const i64 x = at / channels, c = at % channels;
    i64 sum = 0;
    for (i64 tap = 0; tap < height * width; ++tap) {
      const i64 column = (first + x) * stride + tap % width * dilation - pad;
      const Byte* const row = column >= 0 && column < in_width ? rows[tap / width] : nullptr;
      sum += (row ? row[column * channels + c] : padding[c]) * taps[c * height * width + tap];
    }
    expect(sums[x * tap_stride + c] == static_cast<float>(sum), "a sum differs");
    rounded.check(at, sum);
  }
}

void test_pool(const Table& table, i64 channels, bool maximum) {
  start_case("byte_pool", "%ld channels", channels);
  const Guarded<Byte> image(3 * 4 * channels), result(2 * channels);
  const Guarded<float> zero(channels);
  image.randomize(0, 255), zero.randomize(0, 255);
  const Window rows{pick(2), 3, 3}, columns[] = {{0, 2, 3}, {1, 4, 3}};
  table.byte_pool({{nullptr,
                    {0, 4 * channels, channels},
                    {0, 1, 1},
                    rows,
                    columns,
                    nullptr,
                    2,
                    channels,
                    channels,
                    maximum},
                   image.data,
                   result.data,
                   zero.data});
  for (i64 at = 0; at < 2 * channels; ++at) {
    const i64 c = at % channels;
    double most = 0, mean = zero[c];
    for (i64 y = rows.begin; y < rows.end; ++y) {
      for (i64 x = columns[at / channels].begin; x < columns[at / channels].end; ++x) {
        const double value = image[(4 * y + x) * channels + c];
        most = std::max(most, value), mean += (value - zero[c]) / 9;
      }
    }
    expect_byte(result[at], maximum ? most : mean);
  }
}

template <class T>
constexpr sx::DType kDTypeOf = sizeof(T) == 1             ? sx::kUint8
                               : std::is_same_v<T, float> ? sx::kFloat32
                                                          : sx::kInt32;

template <class From, class Addend, class To>
void test_requantize(const Table& table, i64 rows, i64 cols) {
  start_case("requantize", "%ld x %ld, %d to %d", rows, cols, kDTypeOf<From>, kDTypeOf<To>);
  const i64 padded = round_up(cols, 16), stride = kDTypeOf<From> == sx::kInt32 ? padded : cols;
  const Guarded<From> from(rows * stride);
  const Guarded<Addend> addend(rows * cols);
  const Guarded<To> to(rows * cols);
  const Matrix scale(1, padded), bias(1, padded), extra(1, padded);
  from.randomize(0, 255), addend.randomize(0, 255);
  scale.randomize(), bias.randomize(100, 100), extra.randomize();
  const float odd[] = {1e30f, -1e30f, kInfinity, -kInfinity, kNan};
  bias[pick(cols)] = odd[pick(5)];
  Requantize r{
      rows,       cols,     {from.data, stride, kDTypeOf<From>}, {to.data, cols, kDTypeOf<To>},
      scale.data, bias.data};
  std::vector<RowCode> codes;
  for (i64 row = 0; row < rows; ++row) codes.push_back({uniform(), 1.f * pick(256)});
  if (kDTypeOf<From> == sx::kInt32 && sizeof(To) == 4 && pick(2)) {
    r.codes = codes.data(), r.weight_sums = extra.data;
  } else if (pick(2)) {
    r.addend = {addend.data, cols, kDTypeOf<Addend>}, r.addend_scale = extra.data;
  }
  if (sizeof(To) == 4 && pick(2)) r.low = 0, r.high = 200;
  table.requantize(r);
  for (i64 at = 0; at < rows * cols; ++at) {
    const i64 row = at / cols, col = at % cols;
    double x = from[row * stride + col];
    if (r.codes) x = (x - 1.0 * codes[row].zero * extra[col]) * codes[row].scale;
    x = x * scale[col] + bias[col] + (r.addend.data ? 1.0 * addend[at] * extra[col] : 0);
    if constexpr (sizeof(To) == 1) {
      expect_byte(to[at], x);
    } else {
      expect_near(to[at],
                  x < r.low    ? r.low
                  : x > r.high ? r.high
                               : x,
                  1e-4 + 1e-6 * std::fabs(x), row, col);
    }
  }
}

void test_planes(const Table& table, i64 planes, i64 count) {
  start_case("quantize_planes", "%ld of %ld values", planes, count);
  const Matrix image(planes, count), scale(1, planes), bias(1, planes);
  const Guarded<Byte> pixels(count * planes);
  image.randomize(), scale.randomize(200), bias.randomize(100, 100);
  table.quantize_planes(image.data, image.stride, planes, count, scale.data, bias.data,
                        pixels.data);
  for (i64 at = 0; at < pixels.count; ++at) {
    const i64 plane = at % planes;
    expect_byte(pixels[at],
                1.0 * image.data[plane * image.stride + at / planes] * scale[plane] + bias[plane]);
  }
}

void test_row(const Table& table, i64 count) {
  start_case("quantize_row", "%ld values", count);
  const Matrix row(1, count);
  const Guarded<Byte> bytes(count);
  const float sizes[] = {0, 1e-20f, 1, 1e38f}, size = sizes[pick(4)];
  row.randomize(size, size * uniform());
  const RowCode code = table.quantize_row({row.data, count}, bytes.data);
  expect(code.scale <= 4.0 * size / 255 + 1e-36, "the code is too coarse");
  for (i64 i = 0; i < count; ++i)
    expect(std::fabs(bytes[i] - code.zero - 1.0 * row[i] / code.scale) <= 0.501,
           "a byte is not the nearest");
  row[pick(count)] = pick(2) ? kNan : -kInfinity;
  expect(std::isnan(table.quantize_row({row.data, count}, bytes.data).scale), "a NaN is lost");
}

void test_mix(const Table& table, i64 blocks) {
  start_case("mix_blocks", "%ld blocks", blocks);
  const Matrix from(blocks, kMixedBlock), to(blocks, kMixedBlock);
  from.randomize();
  to.copy(from);
  table.mix_blocks(pick(2) ? from.data : to.data, to.data, blocks * kMixedBlock);
  for (i64 block = 0; block < blocks; ++block) {
    for (i64 at = 0; at < kMixedBlock; ++at) {
      double sum = 0;
      for (i64 other = 0; other < 16; ++other)
        sum += (__builtin_parityl(other & at / 4) ? -1 : 1) * from(block, 4 * other + at % 4) / 16;
      expect_near(to(block, at), sum, 2e-7, block, at);
    }
  }
}

}  // namespace

void test_integers(const Table& table) {
  for (i64 blocks = 1; blocks <= 6; ++blocks) test_mix(table, blocks);
  for (i64 cols : {1, 3, 8, 15, 16, 17, 24, 32, 33, 48, 49, 63, 64}) {
    for (i64 rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 19}) {
      test_product<Byte, std::int8_t>(table.byte_gemm, "byte_gemm", rows, cols);
      test_product<std::int16_t, std::int16_t>(table.short_gemm, "short_gemm", rows, cols);
    }
  }
  for (i64 cols : {1, 3, 8, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 96, 130}) {
    for (int round = 0; round < 6; ++round) {
      test_limit(table);
      for (const IntegerWinograd& winograd : table.integer_winograd) test_winograd(winograd, cols);
      for (i64 width : {3, 5}) test_depthwise(table, cols, width, width);
      test_depthwise(table, cols, 1 + pick(5), 1 + pick(7));
      test_pool(table, cols, round % 2);
      test_row(table, cols);
      test_planes(table, 1 + round % kMostPlanes, cols * (1 + round));
      const i64 rows = round ? round : 50;
      test_requantize<std::int32_t, Byte, Byte>(table, rows, cols);
      test_requantize<std::int32_t, float, Byte>(table, rows, cols);
      test_requantize<std::int32_t, float, float>(table, rows, cols);
      test_requantize<std::int32_t, Byte, float>(table, rows, cols);
      test_requantize<float, Byte, Byte>(table, rows, cols);
      test_requantize<float, float, float>(table, rows, cols);
      test_requantize<Byte, float, Byte>(table, rows, cols);
      test_requantize<Byte, Byte, float>(table, rows, cols);
    }
  }
}
