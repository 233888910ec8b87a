// Times each kernel on one core, on data that fits its caches, in turn with a loop of nothing but
// multiply-adds. Usage: kernels LIBRARY [INSTRUCTION SET]; the default is the CPU's best.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "native/kernels/library.h"

namespace {

using namespace sx::kernels;
using Work = std::function<void()>;

constexpr int kPeakSums = 12, kPeakRounds = 4096;
constexpr float kInfinity = __builtin_inff();

using Vec4 = float __attribute__((vector_size(16)));
using Vec8 = float __attribute__((vector_size(32)));
using Vec16 = float __attribute__((vector_size(64)));

template <class Vec>
inline __attribute__((always_inline)) double multiply_adds() {
  static volatile float source = 0.5f;
  const Vec half = source - Vec{};
  Vec sums[kPeakSums];
  for (Vec& sum : sums) sum = source - Vec{};
  for (int round = 0; round < kPeakRounds; ++round) {
#pragma GCC unroll 12
    for (Vec& sum : sums) sum = sum * half + half;
  }
  Vec total{};
  for (const Vec& sum : sums) total += sum;
  source = total[0] / (2 * kPeakSums);
  return 2.0 * sizeof(Vec) / sizeof(float) * kPeakSums * kPeakRounds;
}

// Each returns the operations that it did.
__attribute__((target("avx512f"))) double peak_avx512() { return multiply_adds<Vec16>(); }
__attribute__((target("avx2,fma"))) double peak_avx2() { return multiply_adds<Vec8>(); }
double peak_baseline() { return multiply_adds<Vec4>(); }

double seconds_each(const Work& work) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  std::chrono::duration<double> spent{};
  int calls = 0;
  for (; spent.count() < 2e-3; calls += 8, spent = Clock::now() - start) {
    for (int i = 0; i < 8; ++i) work();
  }
  return spent.count() / calls;
}

class Bench {
 public:
  explicit Bench(double (*peak)()) : peak_(peak) {}

  // Random, and aligned like the arena.
  float* floats(i64 count, double share_of_zeros = 0) {
    std::vector<float>& block = blocks_.emplace_back(count + 16);
    std::uniform_real_distribution<float> uniform;
    for (float& x : block) x = uniform(random_) < share_of_zeros ? 0 : uniform(random_) + 0.01f;
    return block.data() + (-reinterpret_cast<std::uintptr_t>(block.data()) & 63) / 4;
  }

  // `flops` counts the plain algorithm's operations, and `moved` the floats read and written.
  void report(const std::string& name, double flops, double moved, const Work& work) {
    constexpr int kRounds = 15;
    const double peak_flops = peak_();
    double best = 1, best_peak = 1;
    for (int round = 0; round < kRounds; ++round) {
      best = std::min(best, seconds_each(work));
      best_peak = std::min(best_peak, seconds_each(peak_));
    }
    const double rate = flops / best, peak = peak_flops / best_peak;
    std::printf("| %s | %.2f | %.1f | %.0f%% of %.0f | %.0f |\n", name.c_str(), best * 1e6,
                rate / 1e9, 100 * rate / peak, peak / 1e9, 4 * moved / best / 1e9);
  }

 private:
  double (*peak_)();
  std::mt19937 random_;
  std::vector<std::vector<float>> blocks_;
};

std::string by(i64 a, i64 b) { return std::to_string(a) + "×" + std::to_string(b); }

void time_products(const Table& table, Bench& bench) {
  constexpr i64 kRows = 96;
  const i64 panel = table.gemm.tile.cols, cols = 6 * panel;
  float *b = bench.floats(512 * cols), *c = bench.floats(kRows * cols);
  const Finish relu{bench.floats(cols), nullptr, 0, true, 0, kInfinity};
  for (i64 depth : {16, 64, 512}) {
    const Rows a{bench.floats(kRows * (depth + 16)), kRows, depth, depth + 16};
    bench.report("gemm, " + by(kRows, depth) + " by " + by(depth, cols), 2.0 * kRows * depth * cols,
                 kRows * (depth + cols) + depth * cols, [&] {
                   for (i64 col = 0; col < cols; col += panel)
                     table.gemm.run({a, b + col * depth, {c + col, panel, cols}, relu});
                 });
  }
  if (const SparseKernel* sparse = table.sparse_gemm) {
    constexpr i64 kDepth = 256;
    std::vector<std::uint64_t> masks(kRows * kDepth / sparse->mask_depth);
    const Rows a{bench.floats(kRows * (kDepth + 16), 0.5), kRows, kDepth, kDepth + 16};
    bench.report("sparse_gemm, " + by(kRows, kDepth) + " by " + by(kDepth, cols) + ", half zeros",
                 2.0 * kRows * kDepth * cols, kRows * (kDepth + cols) + kDepth * cols, [&] {
                   sparse->mark(a, 1, masks.data());
                   for (i64 col = 0; col < cols; col += sparse->tile.cols) {
                     sparse->run({{a, b + col * kDepth, {c + col, sparse->tile.cols, cols}, relu},
                                  kDepth * panel,
                                  masks.data()});
                   }
                 });
  }
  constexpr i64 kDepth = 64, kCols = 1024;
  std::vector<std::int32_t> rows;
  for (int row = 0; row < kDepth; ++row) rows.push_back(row);
  const float* matrix = bench.floats(kDepth * kCols);
  bench.report("gemv, " + by(kDepth, kCols), 2.0 * kDepth * kCols, kDepth * kCols, [&] {
    table.gemv.run({b, rows.data(), kDepth, matrix, kCols / panel, panel, kDepth * panel, c});
  });
}

void time_windows(const Table& table, Bench& bench) {
  constexpr i64 kWidth = 56, kChannels = 96, kLine = kWidth * kChannels;
  float *image = bench.floats(8 * kLine), *result = bench.floats(8 * kLine);
  const float *weights = bench.floats(25 * kChannels), *lines[5];
  for (int r = 0; r < 5; ++r) lines[r] = image + r * kLine;
  const Finish relu{bench.floats(kChannels), nullptr, 0, true, 0, kInfinity};
  for (auto [size, stride] : {std::pair<i64, i64>{3, 1}, {3, 2}, {5, 1}}) {
    const DepthwiseRow row{{weights, kChannels, size, size, stride, 1, size / 2},
                           {lines, kWidth, kChannels},
                           {result, kWidth / stride, kChannels},
                           kChannels,
                           relu};
    bench.report("depthwise " + by(size, size) + ", stride " + std::to_string(stride),
                 2.0 * size * size * kLine / stride, size * kLine + kLine / stride,
                 [&] { table.depthwise.run(row); });
  }
  // A whole block of tiles, so that the transforms count against the products that they save.
  constexpr i64 kTiles = 12, kPoint = kTiles * kChannels + 16, kDepth = 32;
  const i64 panel = table.gemm.tile.cols, cols = kChannels / panel * panel;
  float *in = bench.floats(64 * kPoint), *out = bench.floats(64 * kPoint);
  const float* factors = bench.floats(64 * kDepth * kChannels);
  for (const WinogradKernel& kernel : table.winograd) {
    const i64 *filter = kernel.filter, *tile = kernel.tile;
    const i64 points = (filter[0] + tile[0] - 1) * (filter[1] + tile[1] - 1);
    const i64 pixels = kTiles * tile[0] * tile[1];
    bench.report(
        "winograd " + by(filter[0], filter[1]) + " on " + by(tile[0], tile[1]) + " tiles",
        2.0 * pixels * filter[0] * filter[1] * kDepth * cols,
        pixels * (kDepth + cols) + points * kDepth * cols, [&] {
          for (i64 i = 0; i < kTiles; ++i)
            kernel.input(
                {{image, 8, kWidth, kDepth, kDepth}, 0, i * tile[1], {in + i * kDepth, kPoint}});
          for (i64 point = 0; point < points; ++point) {
            for (i64 col = 0; col < cols; col += panel) {
              table.gemm.run({{in + point * kPoint, kTiles, kDepth, kDepth},
                              factors + (point * cols + col) * kDepth,
                              {out + point * kPoint + col, panel, cols}});
            }
          }
          for (i64 i = 0; i < kTiles; ++i)
            kernel.output(
                {{result, 8, kWidth, cols, cols}, 0, i * tile[1], {out + i * cols, kPoint}, relu});
        });
  }
  std::vector<Window> columns;
  for (i64 x = 0; x + 3 <= kWidth; x += 2) columns.push_back({x, x + 3, 1});
  const i64 count = static_cast<i64>(columns.size());
  bench.report("pool, maximum of 3×3, stride 2", 9.0 * count * kChannels,
               3 * kLine + count * kChannels, [&] {
                 table.pool({image,
                             {0, kLine, kChannels},
                             {0, 1, 1},
                             {0, 3, 1},
                             columns.data(),
                             result,
                             count,
                             kChannels,
                             kChannels,
                             true});
               });
  bench.report("blend", 7.0 * 1024, 5 * 1024, [&] { table.blend(lines, weights, result, 1024); });
}

// A transcendental function counts as one operation.
void time_rows(const Table& table, Bench& bench) {
  constexpr i64 kRows = 4, kCols = 768, kSize = kRows * kCols;
  const float *x = bench.floats(kSize), *y = bench.floats(kSize);
  float *result = bench.floats(kSize), *scratch = bench.floats(2 * kCols);
  const Tile tile{x, kCols, result, kCols, kRows, kCols, 0, 0};
  const auto report = [&](const char* name, double each, double passes, const Work& work) {
    bench.report(name, each * kSize, passes * kSize, work);
  };
  const Chain add{1, {{Fn::add, 0, 0, y, kCols, 1}}}, gelu{1, {{Fn::gelu, 0, 0, nullptr, 0, 0}}};
  report("chain, add", 1, 3, [&] { table.chain(add, tile); });
  report("chain, gelu", 1, 2, [&] { table.chain(gelu, tile); });
  report("batch_norm", 3, 2, [&] { table.batch_norm(tile, y, y, {y, nullptr, 0, true, 0, 6}); });
  report("softmax", 5, 2, [&] { table.scaled_softmax(tile, 1, false); });
  report("standardize", 6, 2, [&] { table.standardize(tile, 1e-5f); });
  report("lrn, size 5", 10, 2, [&] { table.lrn(tile, 5, 1e-4f, 0.75f, 2, scratch); });
  report("reduce, sum", 1, 1, [&] { table.reduce(Reduction::sum, x, 48, 64, 64, result); });
  report("dot", 2, 2, [&] { table.dot(x, y, kSize); });
  report("all_finite", 1, 1, [&] { table.all_finite(x, kSize); });
  report("transpose", 0, 2, [&] { table.transpose({x, 48, result, 64, 48, 64, 0, 0}); });
}

}  // namespace

int main(int count, char** arguments) {
  bool done = false;
  each_instruction_set(arguments[1], [&](const std::string& name, const Table* table) {
    if (done || !table || (count > 2 && name != arguments[2])) return;
    done = true;
    Bench bench(name == "avx512" ? peak_avx512 : name == "avx2" ? peak_avx2 : peak_baseline);
    std::printf("| Kernel, %s | µs | GFLOP/s | Share of the peak | GB/s |\n|---|--:|--:|--:|--:|\n",
                name.c_str());
    time_products(*table, bench);
    time_windows(*table, bench);
    time_rows(*table, bench);
  });
  if (!done) std::fprintf(stderr, "this CPU has no such instruction set\n");
  return !done;
}
