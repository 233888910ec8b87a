// Kernels that slide a window over a channels-last image.
#include <cfloat>
#include <cmath>

#include "harness.h"

namespace {

constexpr i64 kMaxWidth = 16;

// The input transform, a product at each point, and the output transform of each tile make a
// convolution. Channels are kept apart, so that the image's are the result's.
void test_winograd(const Table& table, const WinogradKernel& kernel, i64 channels) {
  const i64 *filter = kernel.filter, *tile = kernel.tile, taps = filter[0] * filter[1];
  const i64 points = (filter[0] + tile[0] - 1) * (filter[1] + tile[1] - 1);
  const i64 height = 1 + pick(3 * tile[0]), width = 1 + pick(3 * tile[1]);
  const i64 pad[2] = {pick(filter[0]) / 2, pick(filter[1] + 1) / 2};
  const i64 in_height = height + filter[0] - 1 - 2 * pad[0],
            in_width = width + filter[1] - 1 - 2 * pad[1];
  if (in_width < 1) return;
  start_case("winograd", "filter %ldx%ld, tile %ldx%ld, result %ldx%ldx%ld, padding %ld and %ld",
             filter[0], filter[1], tile[0], tile[1], height, width, channels, pad[0], pad[1]);
  const i64 padded = round_up(channels, table.gemm.tile.col_step);
  const Matrix image(in_height * in_width, channels, pick(3)), weights(channels, taps);
  const Matrix panel(taps, padded), factors(points, padded, pick(3));
  const Matrix result(height * width, channels, pick(3));
  image.randomize();
  weights.randomize();
  table.gemm.pack({weights.data, channels, 1, taps, taps, taps}, panel.data);
  kernel.pack({panel.data, padded, {factors.data, factors.stride}});
  const RandomFinish finish(result, table.gemm.tile.col_step, true, true);
  for (i64 top = 0; top < height; top += tile[0]) {
    for (i64 left = 0; left < width; left += tile[1]) {
      const Matrix values(points, padded, pick(3));
      const Points at{values.data, values.stride};
      kernel.input({{image.data, in_height, in_width, channels, image.stride},
                    top - pad[0],
                    left - pad[1],
                    at});
      for (i64 point = 0; point < points; ++point) {
        for (i64 c = 0; c < padded; ++c) values(point, c) *= factors(point, c);
      }
      kernel.output(
          {{result.data, height, width, channels, result.stride}, top, left, at, finish.finish});
    }
  }
  for (i64 pixel = 0; pixel < result.rows; ++pixel) {
    for (i64 c = 0; c < channels; ++c) {
      double sum = 0;
      for (i64 tap = 0; tap < taps; ++tap) {
        const i64 y = pixel / width + tap / filter[1] - pad[0],
                  x = pixel % width + tap % filter[1] - pad[1];
        if (y >= 0 && y < in_height && x >= 0 && x < in_width)
          sum += double{image(y * in_width + x, c)} * weights(c, tap);
      }
      expect_near(result(pixel, c), finish.apply(sum, pixel, c), 2e-5, pixel, c);
    }
  }
}

// The guard's quick test must never pass a tile in which the energies find a spoilt output.
void test_guard(const Table& table, const WinogradKernel& kernel, i64 channels) {
  constexpr float kShare = 1.f / 64;
  const i64 *filter = kernel.filter, *tile = kernel.tile, taps = filter[0] * filter[1];
  const i64 height = 1 + pick(8), width = 1 + pick(8);
  const i64 top = pick(height + 1) - 1, left = pick(width + 1) - 1;
  const i64 rows = 1 + pick(tile[0]), cols = 1 + pick(tile[1]);
  start_case("winograd", "guard of filter %ldx%ld, image %ldx%ldx%ld, at %ld and %ld", filter[0],
             filter[1], height, width, channels, top, left);
  const Matrix image(height * width, channels, pick(3)), by_tap(1, taps);
  const Matrix by_channel(1, round_up(channels, table.gemm.tile.col_step));
  image.randomize();
  by_channel.randomize(0.4f, 0.5f);
  by_tap.randomize(0.25f, 0.75f);
  const i64 zeros = pick(3) ? 0 : pick(image.rows + 1);
  for (i64 at = 0; at < zeros * channels; ++at) image(at / channels, at % channels) = 0;
  const float odd[] = {1, 10, 30, 1e4f, 3e38f, kInfinity, kNan};
  image(pick(image.rows), pick(channels)) *= odd[pick(7)];
  const SpoiltOutputs spoilt = kernel.guard({{image.data, height, width, channels, image.stride},
                                             top,
                                             left,
                                             rows,
                                             cols,
                                             by_channel.data,
                                             by_tap.data,
                                             0.5f,
                                             kShare});
  const auto energy = [&](i64 y, i64 x) {
    double sum = 0;
    for (i64 c = 0; y >= 0 && y < height && x >= 0 && x < width && c < channels; ++c)
      sum += by_channel[c] * std::pow(image(y * width + x, c), 2);
    return sum;
  };
  double whole = 0;
  for (i64 y = 0; y < tile[0] + filter[0] - 1; ++y) {
    for (i64 x = 0; x < tile[1] + filter[1] - 1; ++x) whole += energy(top + y, left + x);
  }
  for (i64 y = 0; y < rows; ++y) {
    for (i64 x = 0; x < cols; ++x) {
      double own = 0;
      for (i64 tap = 0; tap < taps; ++tap)
        own += by_tap[tap] * energy(top + y + tap / filter[1], left + x + tap % filter[1]);
      const bool zero = spoilt.zero >> (y * tile[1] + x) & 1,
                 direct = spoilt.direct >> (y * tile[1] + x) & 1;
      expect(zero == (own == 0), "a window of zeros");
      if (own == 0 || std::isnan(own) || std::fabs(own / (whole * kShare) - 1) < 1e-4) continue;
      expect(direct == !(whole < FLT_MAX && own >= whole * kShare), "a window far below its tile");
    }
  }
}

void test_dots(const Table& table, i64 depth) {
  const Matrix a(1 + pick(9), depth, pick(3)), b(1 + pick(7), depth, pick(3));
  const Matrix c(a.rows, b.rows, pick(3)), peaks(1, depth);
  start_case("dots", "%ld by %ld rows of %ld", a.rows, b.rows, depth);
  a.randomize();
  b.randomize();
  const Rows left{a.data, a.rows, depth, a.stride};
  const RandomFinish finish(c, 1, false, true);
  table.dots({left, b.data, b.stride, {c.data, c.cols, c.stride}, finish.finish});
  for (i64 i = 0; i < a.rows; ++i) {
    for (i64 j = 0; j < b.rows; ++j) {
      double sum = 0;
      for (i64 k = 0; k < depth; ++k) sum += double{a(i, k)} * b(j, k);
      expect_near(c(i, j), finish.apply(sum, i, j), 3e-7 * (depth + 2), i, j);
    }
  }
  start_case("relative_peaks", "%ld rows of %ld", a.rows, depth);
  peaks.randomize(0);
  expect(table.relative_peaks(left, peaks.data), "finite rows");
  for (i64 k = 0; k < depth; ++k) {
    double peak = 0;
    for (i64 i = 0; i < a.rows; ++i) {
      double largest = 0;
      for (i64 at = 0; at < depth; ++at) largest = std::fmax(largest, std::fabs(a(i, at)));
      peak = std::fmax(peak, std::fabs(a(i, k)) / largest);
    }
    expect_near(peaks[k], peak, 3e-7, 0, k);
  }
  a(pick(a.rows), pick(depth)) = pick(2) ? kNan : -kInfinity;
  expect(!table.relative_peaks(left, peaks.data), "a row that is not finite");
}

// Each pixel has its groups' inputs side by side, and the taps come in reverse order.
void test_grouped(const Kernel<GroupedGemm>& kernel, i64 inputs, i64 outputs) {
  constexpr i64 kMaxRows = 20, kMaxTaps = 3;
  const i64 groups = 1 + pick(kernel.tile.cols / (inputs > outputs ? inputs : outputs));
  const i64 rows = 1 + pick(kMaxRows), taps = 1 + pick(kMaxTaps), cols = groups * outputs;
  start_case("grouped_gemm", "%ld groups of %ld to %ld, %ld rows", groups, inputs, outputs, rows);
  const Matrix image(taps * rows, groups * inputs, pick(3)), weights(cols, inputs * taps);
  const Matrix panel(taps * inputs, kernel.tile.cols), result(rows, cols, pick(3));
  image.randomize();
  image(pick(image.rows), pick(image.cols)) = pick(2) ? kNan : kInfinity;
  weights.randomize();
  kernel.pack({weights.data, cols, inputs, weights.stride, taps, taps}, panel.data);
  i64 offsets[kMaxRows], tap_offsets[kMaxTaps];
  for (i64 row = 0; row < rows; ++row) offsets[row] = row * image.stride;
  for (i64 tap = 0; tap < taps; ++tap) tap_offsets[tap] = (taps - 1 - tap) * rows * image.stride;
  const RandomFinish finish(result, kernel.tile.col_step, true, true);
  kernel.run({{{image.data, rows, inputs, 0, offsets, tap_offsets, taps},
               panel.data,
               {result.data, cols, result.stride},
               finish.finish},
              outputs});
  for (i64 row = 0; row < rows; ++row) {
    for (i64 col = 0; col < cols; ++col) {
      double sum = 0;
      for (i64 at = 0; at < weights.cols; ++at) {
        sum += double{weights(col, at)} *
               image[offsets[row] + tap_offsets[at % taps] + col / outputs * inputs + at / taps];
      }
      expect_near(result(row, col), finish.apply(sum, row, col), 5e-6, row, col);
    }
  }
}

// Bit r of `present` is clear where row r lies in the padding.
void test_depthwise(const Kernel<DepthwiseRow>& kernel, DepthwiseRow::Filter f, i64 pad_end,
                    i64 width, i64 channels, i64 present) {
  const i64 room = width + f.pad + pad_end - (f.width - 1) * f.dilation - 1;
  if (room < 0) return;
  start_case("depthwise", "filter %ldx%ld/%ld, dilation %ld, pad %ld+%ld, row %ldx%ld, rows %#lx",
             f.height, f.width, f.stride, f.dilation, f.pad, pad_end, width, channels, present);
  const i64 taps = f.height * f.width;
  const Matrix image(f.height * width, channels, pick(3)), weights(channels, taps);
  const Matrix result(room / f.stride + 1, channels, pick(3));
  // At times these are the first channels of a wider layer.
  const i64 padded = round_up(channels, kernel.tile.col_step);
  const Matrix packed(taps, padded), wider(taps, padded, pick(2) * kernel.tile.col_step);
  image.randomize();
  if (!pick(8)) image(pick(image.rows), pick(channels)) = kNan;
  weights.randomize();
  // With few digits the sums are exact, so a large filter's rounding is not taken for a fault.
  for (const Matrix* each : {&image, &weights}) {
    for (i64 row = 0; row < each->rows; ++row) {
      for (i64 col = 0; col < each->cols; ++col)
        (*each)(row, col) = std::round((*each)(row, col) * 256) / 256;
    }
  }
  kernel.pack({weights.data, channels, 1, taps, taps, taps}, packed.data);
  wider.copy(packed);
  f.weights = wider.data;
  f.tap_stride = wider.stride;
  const float* rows[8];
  for (i64 r = 0; r < f.height; ++r) rows[r] = present >> r & 1 ? &image(r * width, 0) : nullptr;
  const RandomFinish finish(result, kernel.tile.col_step, true, false);
  kernel.run({f,
              {rows, width, image.stride},
              {result.data, result.rows, result.stride},
              channels,
              finish.finish});
  for (i64 x = 0; x < result.rows; ++x) {
    for (i64 c = 0; c < channels; ++c) {
      double sum = 0;
      for (i64 tap = 0; tap < taps; ++tap) {
        const i64 r = tap / f.width, column = x * f.stride + tap % f.width * f.dilation - f.pad;
        if (rows[r] && column >= 0 && column < width)
          sum += double{image(r * width + column, c)} * weights(c, tap);
      }
      expect_near(result(x, c), finish.apply(sum, x, c), 2e-6, x, c);
    }
  }
}

Window random_window(i64 size) {
  const i64 begin = pick(size), end = pick(12) ? begin + 1 + pick(size - begin) : begin;
  return {begin, end, static_cast<float>(1 + pick(4))};
}

void test_pool(const Table& table, i64 channels, bool maximum) {
  const i64 depth = 1 + pick(2), height = 1 + pick(3), width = 1 + pick(5);
  start_case("pool", "%s of %ldx%ldx%ldx%ld", maximum ? "maximum" : "mean", depth, height, width,
             channels);
  const Matrix image(depth * height * width, channels, pick(3)), result(3, channels, pick(3));
  image.randomize(1, -0.5f);
  for (float special : {kNan, kInfinity, -kInfinity})
    image(pick(image.rows), pick(channels)) = special;
  Window columns[kMaxWidth];
  for (i64 x = 0; x < result.rows; ++x) columns[x] = random_window(width);
  const Window zs = random_window(depth), ys = random_window(height);
  table.pool({image.data,
              {height * width * image.stride, width * image.stride, image.stride},
              zs,
              ys,
              columns,
              result.data,
              result.rows,
              result.stride,
              channels,
              maximum});
  for (i64 x = 0; x < result.rows; ++x) {
    for (i64 c = 0; c < channels; ++c) {
      double sum = 0, peak = -kInfinity;
      i64 count = 0;
      for (i64 z = zs.begin; z < zs.end; ++z) {
        for (i64 y = ys.begin; y < ys.end; ++y) {
          for (i64 column = columns[x].begin; column < columns[x].end; ++column, ++count) {
            const double value = image((z * height + y) * width + column, c);
            sum += value;
            if (value > peak || std::isnan(value)) peak = value;
          }
        }
      }
      if (maximum) {
        expect_near(result(x, c), count ? peak : -FLT_MAX, 0, x, c);
      } else {
        expect_near(result(x, c), sum / (zs.divisor * ys.divisor * columns[x].divisor),
                    3e-7 * count, x, c);
      }
    }
  }
}

void test_blend(const Table& table, i64 channels) {
  start_case("blend", "%ld channels", channels);
  const Matrix pixels(4, channels, pick(3)), weights(1, 4), result(1, channels);
  pixels.randomize();
  weights.randomize();
  const float* sources[] = {&pixels(0, 0), &pixels(1, 0), &pixels(2, 0), &pixels(3, 0)};
  table.blend(sources, weights.data, result.data, channels);
  for (i64 c = 0; c < channels; ++c) {
    double sum = 0;
    for (i64 i = 0; i < 4; ++i) sum += double{weights[i]} * pixels(i, c);
    expect_near(result[c], sum, 1e-6, 0, c);
  }
  start_case("bilinear", "%ld channels", channels);
  const float down = std::fabs(weights[0]), across = std::fabs(weights[1]);
  table.bilinear(sources, down, across, result.data, channels);
  const auto between = [](double a, double b, double share) { return a + share * (b - a); };
  for (i64 c = 0; c < channels; ++c) {
    expect_near(result[c],
                between(between(pixels(0, c), pixels(1, c), across),
                        between(pixels(2, c), pixels(3, c), across), down),
                1e-6, 0, c);
  }
}

}  // namespace

void test_windows(const Table& table) {
  const i64 lanes = table.depthwise.tile.col_step;
  for (const WinogradKernel& kernel : table.winograd) {
    for (i64 channels = 1; channels <= 2 * lanes + 1; ++channels) {
      for (int repeat = 0; repeat < 8; ++repeat) test_winograd(table, kernel, channels);
      for (int repeat = 0; repeat < 32; ++repeat) test_guard(table, kernel, channels);
    }
  }
  for (i64 inputs = 1; inputs <= lanes / 2; ++inputs) {
    for (i64 outputs = 1; outputs <= lanes / 2; ++outputs) {
      for (int repeat = 0; repeat < 12; ++repeat) test_grouped(table.grouped_gemm, inputs, outputs);
    }
  }
  for (i64 channels :
       Sizes{1, lanes - 1, lanes, lanes + 1, 4 * lanes - 1, 4 * lanes, 9 * lanes + 2}) {
    for (i64 width = 1; width <= 7; ++width) {
      for (i64 present = 0; present < 8; ++present) {
        for (i64 stride = 1; stride <= 3; ++stride) {
          for (i64 pad_end : {0, 1, 2})
            test_depthwise(table.depthwise, {nullptr, 0, 3, 3, stride, 1, 1}, pad_end, width,
                           channels, present);
        }
        const DepthwiseRow::Filter any{nullptr,     0,           1 + pick(5), 1 + pick(5),
                                       1 + pick(3), 1 + pick(2), pick(3)};
        test_depthwise(table.depthwise, any, pick(3), width, channels, pick(2) ? 31 : pick(32));
        test_depthwise(table.depthwise, {nullptr, 0, 3, 3, 1, 1 + pick(2), pick(3)}, pick(4), width,
                       channels, 7);
      }
    }
  }
  for (i64 width = 1; width <= 36; ++width) {
    for (i64 size : {3, 5, 7}) {
      for (i64 stride : {1, 2}) {
        test_depthwise(table.depthwise, {nullptr, 0, 1 + pick(7), size, stride, 1, pick(size)},
                       pick(size), width, 1 + pick(3 * lanes), pick(2) ? 127 : pick(128));
      }
    }
  }
  for (i64 channels = 1; channels <= 9 * lanes; ++channels) {
    for (int repeat = 0; repeat < 8; ++repeat) test_pool(table, channels, repeat % 2);
    test_blend(table, channels);
    test_dots(table, channels);
  }
}
