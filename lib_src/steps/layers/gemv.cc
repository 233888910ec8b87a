// A dense layer for one row. Memory bandwidth bounds it, so it skips the weights of inputs that
// are zero, as most are after a ReLU.
#include <algorithm>
#include <new>

#include "steps/layers/algorithms.h"
#include "steps/layers/grid.h"
#include "steps/layers/packing.h"

namespace sx {
namespace {

constexpr i64 kPickedRows = 1024;  // looked through at once
constexpr i64 kMinSliceRows = 64, kTasksForBalance = 4;

// The inputs that count, among up to `kPickedRows`.
struct Picked {
  float values[kPickedRows];
  std::int32_t rows[kPickedRows];
  i64 count = 0, first;

  // A hardware prefetcher that saw the rows in order would fetch the skipped ones too. An odd step
  // of about 0.38 of a power of two visits each row once, and far from the one before.
  Picked(const float* input, Range some, bool keep_zeros, bool scatter) : first(some.begin) {
    const float* const x = input + first;
    const int size = static_cast<int>(some.size());
    int zeros = 0;
#pragma omp simd reduction(+ : zeros)
    for (int row = 0; row < size; ++row) {
      zeros += x[row] == 0;
      values[row] = x[row], rows[row] = row;
    }
    if (keep_zeros || 4 * zeros <= size) {
      count = size;
      return;
    }
    i64 period = 1;
    while (period < size) period *= 2;
    const i64 step = scatter ? period * 49 / 128 | 1 : 1;
    for (i64 turn = 0; turn < period; ++turn) {
      const i64 row = turn * step & (period - 1);
      if (row >= size) continue;
      values[count] = x[row];
      rows[count] = static_cast<std::int32_t>(row);
      count += x[row] != 0;
    }
  }
};

// Threads take stripes of the panels, and slices of the input too where those are few. Each slice
// has a row of `sums`.
struct Slices {
  Tensor input;
  PackedPanels weights;
  i64 count = 1, stripes = 1, stripe_panels = 1;
  Tensor sums = {};

  // `picked` is what this thread picked last, if anything.
  void multiply(const Frame& frame, i64 slice, Range some, Picked*& picked) const {
    const Panels& panels = weights.panels;
    const PackedPanels::View view = weights.view(frame);
    const i64 begin = some.begin * stripe_panels;
    const i64 end = std::min(some.end * stripe_panels, panels.size());
    float* const y = frame.write(sums) + slice * sums.dims[1];
    std::fill(y + panels[begin].col, y + panels[end - 1].col + panels[end - 1].padded, 0.f);
    // Memory gives lines in pairs, so rows of one line are better read in order.
    const bool scatter = panels[0].padded * view.element_bytes > 64;
    const Range own = split(view.depth, count, slice);
    for (i64 first = own.begin; first < own.end; first += kPickedRows) {
      if (!picked || picked->first != first) {
        const Range rows{first, std::min(first + kPickedRows, own.end)};
        picked =
            new (frame.scratch<Picked>()) Picked(frame.read(input), rows, !view.finite, scatter);
      }
      for (i64 index = begin, alike; index < end; index += alike) {
        const Panel& panel = panels[index];
        for (alike = 1; index + alike < end && panels[index + alike].padded == panel.padded;)
          ++alike;
        view.products.gemv.run({picked->values, picked->rows, picked->count, view.at(panel, first),
                                alike, panel.padded, panel.padded * view.depth, y + panel.col});
      }
    }
  }
};

bool is_even(i64 tasks, i64 threads) { return 16 * round_up(tasks, threads) <= 17 * tasks; }

void emit_total(Builder& builder, const Tensor& sums, Place bias, const Epilogue& epilogue,
                i64 cols) {
  const ChannelSlices slices(cols, 1, builder.threads());
  builder.emit(
      Operation("total").tasks(slices.count()).reads(sums, bias, epilogue).writes(epilogue.result),
      [=](const Frame& frame, Range tasks) {
        const Range some = slices[tasks];
        float* y = frame.write(epilogue.result) + some.begin;
        cpu_kernels().reduce(kernels::Reduction::sum, frame.read(sums) + some.begin, sums.dims[0],
                             sums.dims[1], some.size(), y);
        const kernels::Chain finish{
            1 + epilogue.clamp,
            {{kernels::Fn::add, 0, 0, frame.read(bias), 0, 1},
             {kernels::Fn::clip, epilogue.low, epilogue.high, nullptr, 0, 0}}};
        const kernels::Tile tile{y, 0, y, 0, 1, some.size(), 0, some.begin};
        BoundChain::apply(finish, tile);
        BoundChain::apply(epilogue.chain.resolve(frame), tile);
      });
}

}  // namespace

bool gemv_applies(const Builder& builder, const Layer& layer) {
  return can_pack(builder, layer, cpu_kernels().gemv.types) && layer.rows() == 1 &&
         layer.groups == 1 && layer.pointwise();
}

// About half of the weights are skipped.
double gemv_cost(const Layer& layer) {
  return kCyclesToFetchWeight / 2 * layer.in_channels * layer.out_channels;
}

Tensor build_gemv(Builder& builder, const Layer& layer) {
  const i64 threads = builder.width(layer.nanoseconds());
  const i64 tasks = threads == 1 ? 1 : kTasksForBalance * threads;
  Slices slices{input_rows(builder, layer), {builder, layer}};
  const Panels& panels = slices.weights.panels;
  slices.stripe_panels = cpu_kernels().gemv.tile.cols / cpu_kernels().gemm.tile.cols;
  slices.stripes = divide_up(panels.size(), slices.stripe_panels);
  slices.count =
      std::min(divide_up(tasks, slices.stripes), divide_up(layer.in_channels, kMinSliceRows));
  // As many tasks for each thread, if a few more slices give that.
  const i64 most = std::min(slices.count + threads, divide_up(layer.in_channels, kMinSliceRows));
  while (slices.count < most && !is_even(slices.count * slices.stripes, threads)) ++slices.count;
  slices.sums = builder.fresh({slices.count, panels.padded_cols()}, {0, 1});
  builder.emit(Operation(text("gemv ", cpu_kernels().name))
                   .flops(layer.flops())
                   .cost(layer.nanoseconds())
                   .tasks(slices.count * slices.stripes)
                   .scratch(sizeof(Picked))
                   .reads(slices.input, slices.weights)
                   .writes(slices.sums),
               [=](const Frame& frame, Range some) {
                 Picked* picked = frame.previous().size() ? frame.scratch<Picked>() : nullptr;
                 each_run(some, slices.stripes, [&](i64 slice, Range stripes) {
                   slices.multiply(frame, slice, stripes, picked);
                 });
               });
  const Epilogue epilogue(builder, layer.post, layer.out_order, false);
  emit_total(builder, slices.sums, packed_bias(builder, layer), epilogue, layer.out_channels);
  return apply_ops(builder, epilogue.result, epilogue.rest);
}

}  // namespace sx
