#include "steps/layers/grid.h"

#include <algorithm>
#include <cmath>

#include "plan/tensor.h"

namespace sx {
namespace {

constexpr i64 kLineFloats = 16;
constexpr i64 kTasksForBalance = 8;  // for each thread

}  // namespace

Grid choose_grid(i64 threads, const GridLimits& limits, const std::function<double(Load)>& cost) {
  // A few more cells for each thread than the cache asks for may come out even.
  constexpr i64 kExtraRounds = 3;
  Grid best;
  for (i64 stripes = 1; stripes <= std::min(threads, limits.most_stripes); ++stripes) {
    const i64 fewest = divide_up(limits.fewest_blocks(stripes) * stripes, threads);
    for (i64 rounds = fewest; rounds <= fewest + kExtraRounds; ++rounds) {
      const i64 blocks = std::min(limits.most_blocks, rounds * threads / stripes);
      const i64 each = divide_up(blocks * stripes, threads);
      const double rows = std::ceil(static_cast<double>(limits.rows) * each / blocks);
      const double time = cost({rows, static_cast<double>(each), stripes});
      if (best.cost == 0 || time < best.cost) best = {stripes, blocks, time};
    }
  }
  return best;
}

ChannelSlices::ChannelSlices(i64 channels, i64 rows, i64 threads)
    : channels_(channels),
      count_(threads == 1 ? 1
                          : std::min(divide_up(kTasksForBalance * threads, rows),
                                     divide_up(channels, 2 * kLineFloats))) {}

Range ChannelSlices::operator[](Range slices) const {
  const Range lines = covered({0, divide_up(channels_, kLineFloats)}, count_, slices);
  return {lines.begin * kLineFloats, std::min(channels_, lines.end * kLineFloats)};
}

}  // namespace sx
