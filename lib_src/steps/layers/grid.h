// How a layer's result is cut into cells for any number of threads.
#pragma once

#include <functional>

#include "platform/threads.h"

namespace sx {

// Stripes of columns, each cut into the same blocks of rows. Cells are counted stripe by stripe, so
// a thread's run of cells uses few weights. Neither number need divide the number of threads.
struct Grid {
  i64 stripes = 1, blocks = 1;
  double cost = 0;  // of the busiest thread

  i64 cells() const { return stripes * blocks; }
};

// The busiest thread's part: `rows` in all, in `blocks` cells, each one of `stripes` wide.
struct Load {
  double rows, blocks;
  i64 stripes;
};

struct GridLimits {
  i64 rows, most_blocks, most_stripes;
  std::function<i64(i64 stripes)> fewest_blocks;
};

Grid choose_grid(i64 threads, const GridLimits& limits, const std::function<double(Load)>& cost);

// Slices of `channels`, in whole cache lines, enough that `rows` times them keep `threads` busy.
class ChannelSlices {
 public:
  ChannelSlices(i64 channels, i64 rows, i64 threads);
  i64 count() const { return count_; }
  // The channels of a run of slices.
  Range operator[](Range slices) const;

 private:
  i64 channels_, count_;
};

// Calls visit(outer, inner range) for tasks that count `inner` things for each outer one.
template <class Visit>
void each_run(Range tasks, i64 inner, const Visit& visit) {
  for (i64 task = tasks.begin; task < tasks.end;) {
    const i64 first = task % inner, count = std::min(inner - first, tasks.end - task);
    visit(task / inner, Range{first, first + count});
    task += count;
  }
}

// The part of `whole` that a run of its `parts` even parts covers.
inline Range covered(Range whole, i64 parts, Range run) {
  return {whole.begin + whole.size() * run.begin / parts,
          whole.begin + whole.size() * run.end / parts};
}

}  // namespace sx
