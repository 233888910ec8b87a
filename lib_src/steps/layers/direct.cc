// A layer as one matrix product whose rows are read in place from the channels-last input.
#include <algorithm>

#include "steps/layers/algorithms.h"
#include "steps/layers/grid.h"
#include "steps/layers/multiplier.h"
#include "steps/layers/packing.h"
#include "steps/layers/pixel_rows.h"

namespace sx {
namespace {

constexpr i64 kChunkDepth = 512, kBlockRows = 96;
constexpr i64 kMaxBlockRows = 2 * kBlockRows;  // after rounding to whole tiles
// The fewest that a task takes. Zeros are then skipped alike, however tasks are run together.
constexpr i64 kRunPanels = 4;

// A part of the reduction, small enough for its rows and a panel to share the second-level cache.
struct Chunk {
  i64 begin, depth;  // depth of each segment
  Dims offsets;      // of each segment, within a row

  i64 size() const { return depth * static_cast<i64>(offsets.size()); }
};

std::vector<Chunk> cut_reduction(const Layer& layer, const PixelRows& source, i64 group_in) {
  const Dims taps = source.tap_offsets(layer);
  // Where pixels touch, a whole row of the kernel is one segment.
  const i64 joined = layer.axes() > 0 && source.stride * layer.dilation.back() == group_in
                         ? layer.kernel.back()
                         : 1;
  const i64 length = joined * group_in, pieces = divide_up(length, kChunkDepth);
  std::vector<Chunk> chunks;
  for (i64 tap = 0; tap < layer.taps(); tap += joined) {
    for (i64 piece = 0; piece < pieces; ++piece) {
      const Range range = split(length, pieces, piece);
      if (chunks.empty() || pieces > 1 || chunks.back().size() + length > kChunkDepth) {
        chunks.push_back({tap * group_in + range.begin, range.size(), {}});
      }
      chunks.back().offsets.push_back(taps[tap] + range.begin);
    }
  }
  return chunks;
}

// A thread reads the weights of its stripe and the input of its rows, so the best grid is even and
// repeats the smaller of the two. Input counts for more: another core has just written it.
Grid plan_grid(i64 rows, const Panels& panels, i64 threads) {
  constexpr double kPerWeight = 4, kPerInput = 24, kPerBlock = 1;
  const GridLimits limits{rows, divide_up(rows, cpu_kernels().gemm.tile.rows), panels.size(),
                          [=](i64) { return divide_up(rows, kBlockRows); }};
  return choose_grid(threads, limits, [&](Load load) {
    const double cols = panels.widest(load.stripes);
    return cols * (load.rows + kPerWeight + kPerBlock * load.blocks) + kPerInput * load.rows;
  });
}

class Product {
 public:
  Product(Builder& builder, const Layer& layer)
      : rows_(layer.rows()),
        groups_(layer.groups),
        group_in_(layer.in_channels / groups_),
        group_out_(layer.out_channels / groups_),
        source_(builder, layer),
        chunks_(cut_reduction(layer, source_, group_in_)),
        weights_(builder, layer),
        bias_(packed_bias(builder, layer)),
        epilogue_(builder, layer.post, layer.out_order, true),
        grid_(plan_grid(rows_, weights_.panels, builder.width(layer.nanoseconds()))),
        // A prologue would be computed again for each run.
        runs_(source_.prologue.empty()
                  ? std::max<i64>(1, weights_.panels.size() / grid_.stripes / kRunPanels)
                  : 1) {}

  const Epilogue& epilogue() const { return epilogue_; }

  void declare(Operation& operation) const {
    operation.tasks(grid_.cells() * runs_).reads(source_, weights_, bias_, epilogue_);
    operation.writes(epilogue_.result).in_place(epilogue_.addend, epilogue_.result);
    if (source_.prologue.empty()) return;
    const i64 rows = divide_up(rows_, grid_.blocks) + cpu_kernels().gemm.tile.rows;
    operation.scratch(4 * rows * round_up(std::min(weights_.depth, kChunkDepth), 16));
  }

  // Tasks count the runs of panels within a cell, then the cells.
  void perform(const Frame& frame, Range tasks) const {
    each_run(tasks, runs_, [&](i64 cell, Range runs) {
      const i64 block = cell % grid_.blocks;
      const Range stripe = split(weights_.panels.size(), grid_.stripes, cell / grid_.blocks);
      const Range panels = covered(stripe, runs_, runs);
      multiply(frame, {first_row(block), first_row(block + 1)}, panels,
               panels.end < stripe.end ? panels.end : stripe.begin);
    });
  }

 private:
  // Large blocks are whole tiles, which are the most efficient; small ones are better even.
  i64 first_row(i64 block) const {
    const i64 tile = cpu_kernels().gemm.tile.rows, row = rows_ * block / grid_.blocks;
    const bool exact = block == grid_.blocks || rows_ < kBlockRows / 2 * grid_.blocks + tile;
    return exact ? row : (row + tile / 2) / tile * tile;
  }

  kernels::Rows left_side(const Frame& frame, Range rows, const Chunk& chunk,
                          const i64* offsets) const {
    const float* input = frame.read(source_.input);
    if (!source_.by_stride) {
      return {input,
              rows.size(),
              chunk.depth,
              0,
              offsets,
              chunk.offsets.data(),
              static_cast<i64>(chunk.offsets.size())};
    }
    input += rows.begin * source_.stride + chunk.begin;
    if (source_.prologue.empty()) return {input, rows.size(), chunk.depth, source_.stride};
    const i64 stride = round_up(chunk.depth, 16);
    source_.apply_prologue(frame, rows, {chunk.begin, chunk.begin + chunk.depth}, frame.scratch(),
                           stride);
    return {frame.scratch(), rows.size(), chunk.depth, stride};
  }

  // `then` is the panel that this thread will probably need next.
  void multiply(const Frame& frame, Range rows, Range run, i64 then) const {
    const Panels& panels = weights_.panels;
    const PackedPanels::View weights = weights_.view(frame);
    const kernels::Chain chain = epilogue_.chain.resolve(frame);
    const kernels::Finish whole = epilogue_.finish(frame, frame.read(bias_));
    const i64 stride = epilogue_.stride;
    float* const result = frame.write(epilogue_.result) + rows.begin * stride;
    i64 offsets[kMaxBlockRows];
    if (!source_.by_stride) source_.locate(rows, offsets);
    for (const Chunk& chunk : chunks_) {
      const bool first = &chunk == &chunks_.front(), last = &chunk == &chunks_.back();
      const kernels::Rows a = left_side(frame, rows, chunk, offsets);
      const Multiplier multiplier(weights.products, a, run.size(), groups_ == 1 && weights.finite);
      for (i64 index = run.begin, group; index < run.end; index += group) {
        const Panel& panel = panels[index];
        group = multiplier.group(panels, {index, run.end});
        float* const c = result + panel.col;
        kernels::Gemm gemm{a,
                           weights.at(panel, chunk.begin),
                           {c, panel.cols * group, stride},
                           moved(whole, rows.begin, panel.col)};
        gemm.a.data += panel.col / group_out_ * group_in_;
        if (!first) gemm.finish = {nullptr, c, stride, whole.clamp, whole.low, whole.high};
        gemm.finish.clamp &= last;
        const bool wraps = index + group == run.end;
        const Panel& next_panel = panels[!wraps ? index + group : last ? then : run.begin];
        const Chunk& next_chunk = !wraps ? chunk : last ? chunks_.front() : *(&chunk + 1);
        gemm.next = {weights.at(next_panel, next_chunk.begin),
                     next_chunk.size() * next_panel.padded};
        multiplier.run(gemm, weights.depth);
        if (last && chain.count)
          BoundChain::apply(chain,
                            {c, stride, c, stride, a.count, gemm.c.cols, rows.begin, panel.col});
      }
    }
  }

  i64 rows_, groups_, group_in_, group_out_;
  PixelRows source_;
  std::vector<Chunk> chunks_;
  PackedPanels weights_;
  Place bias_;
  Epilogue epilogue_;
  Grid grid_;
  i64 runs_;  // of panels, in each cell
};

}  // namespace

bool direct_applies(const Builder& builder, const Layer& layer) {
  return can_pack(builder, layer, cpu_kernels().gemm.types);
}

double direct_cost(const Layer& layer) {
  const i64 step = cpu_kernels().gemm.tile.col_step;
  // Each group takes whole vectors of columns.
  const i64 cols = round_up(layer.out_channels / layer.groups, step);
  return cycles_for_weight(static_cast<double>(layer.rows())) * layer.taps() * layer.in_channels *
         cols;
}

Tensor build_direct(Builder& builder, const Layer& layer) {
  const Product product(builder, layer);
  Operation operation(text("direct ", cpu_kernels().name));
  product.declare(operation.flops(layer.flops()).cost(layer.nanoseconds()));
  builder.emit(operation, [=](const Frame& frame, Range tasks) { product.perform(frame, tasks); });
  return apply_ops(builder, product.epilogue().result, product.epilogue().rest);
}

}  // namespace sx
