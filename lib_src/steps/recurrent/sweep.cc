// The inputs of many steps are multiplied at once. Only the state's product is left to each step,
// and the gates follow it while its sums are in the first-level cache.
#include "steps/recurrent/sweep.h"

#include "steps/layers/grid.h"

namespace sx {
namespace {

constexpr i64 kBlockRows = 96;
constexpr i64 kSpanFloats = 1 << 20;  // of input products, which wait in the last-level cache
constexpr i64 kGroupFloats = 2048;    // of state products, which wait in the first

// Some steps of a sweep. A step is counted in its direction's own order.
class Span {
 public:
  Span(const Sweep& sweep, Place products, Tensor unprojected, Range steps)
      : sweep_(sweep),
        products_(products),
        unprojected_(std::move(unprojected)),
        steps_(steps),
        batch_(sweep.input.dims[1]),
        input_stride_(*row_stride(sweep.input, plain_order(3))),
        output_stride_(*row_stride(sweep.output, plain_order(3))),
        width_(sweep.from_state.depth) {}

  // Rows a large power of two apart would compete for a few cache sets.
  static i64 product_stride(const Sweep& sweep) {
    return sweep.from_input.gates * sweep.from_input.panels.padded_cols() + 16;
  }

  void emit_input_products(Builder& builder) const {
    const GateMatrix& matrix = sweep_.from_input;
    const i64 rows = steps_.size() * batch_, blocks = divide_up(rows, kBlockRows);
    const double weights = 1.0 * sweep_.directions * matrix.plain_floats();
    builder.emit(Operation(text("recurrent input ", cpu_kernels().name))
                     .flops(2 * rows * weights)
                     .cost(weights * (rows / 40.0 + 0.1))
                     .tasks(sweep_.directions * blocks * matrix.panels.size())
                     .reads(sweep_.input, sweep_.weights)
                     .writes(products_),
                 [span = *this, rows, blocks](const Frame& frame, Range tasks) {
                   each_run(tasks, span.sweep_.from_input.panels.size(), [&](i64 at, Range panels) {
                     span.multiply_input(frame, at / blocks, split(rows, blocks, at % blocks),
                                         panels);
                   });
                 });
  }

  // Threads that take whole sequences never wait for each other, but each reads all the weights.
  void emit_steps(Builder& builder) const {
    constexpr double kMeeting = 1200;  // nanoseconds, with the state's way to the other cores
    const i64 directions = sweep_.directions, threads = builder.threads();
    const i64 slices = std::clamp<i64>(threads / directions, 1, batch_);
    const double apart =
        step_nanoseconds(divide_up(batch_, slices), 1) * divide_up(directions * slices, threads);
    const i64 width = width_for(directions * step_nanoseconds(batch_, 1),
                                directions * sweep_.from_state.panels.size(), threads);
    const double together = step_nanoseconds(batch_, 1.0 * directions / width) +
                            kMeeting * (unprojected_.place ? 2 : 1);
    // A thread that falls behind can be helped only where they meet.
    apart <= 1.05 * together ? emit_sequences(builder, slices) : emit_units(builder, width);
  }

 private:
  double state_weights() const {
    return 1.0 * sweep_.from_state.plain_floats() + sweep_.projection.plain_floats();
  }

  // One core's time for a `share` of one direction's units.
  double step_nanoseconds(i64 rows, double share) const {
    constexpr double kFloatsInCache = 100e3;
    const double weights = share * state_weights();
    return weights * std::max(rows / 45.0, weights <= kFloatsInCache ? 0.04 : 0.06) +
           share * rows * sweep_.from_state.gates * sweep_.from_state.units / 2;
  }

  i64 group_panels(i64 rows) const {
    const i64 each = rows * sweep_.from_state.gates * cpu_kernels().gemm.tile.cols;
    return std::max<i64>(1, kGroupFloats / each);
  }

  Operation step_operation(const char* name) const {
    const i64 block = kBlockRows * sweep_.from_state.gates * cpu_kernels().gemm.tile.cols;
    Operation operation(text(name, ' ', cpu_kernels().name));
    operation.scratch(4 * std::max(kGroupFloats, block));
    operation.reads(sweep_.weights, products_, sweep_.initial).writes(sweep_.output);
    return operation.writes(sweep_.memory.place).writes(unprojected_.place);
  }

  void emit_sequences(Builder& builder, i64 slices) const {
    const double steps = 1.0 * sweep_.directions * steps_.size();
    builder.emit(step_operation("recurrent sequences")
                     .flops(2 * steps * batch_ * state_weights())
                     .cost(steps * step_nanoseconds(batch_, 1))
                     .tasks(sweep_.directions * slices),
                 [span = *this, slices](const Frame& frame, Range tasks) {
                   for (i64 task = tasks.begin; task < tasks.end; ++task)
                     span.run_steps(frame, task / slices,
                                    split(span.batch_, slices, task % slices));
                 });
  }

  void emit_units(Builder& builder, i64 width) const {
    using Part = void (Span::*)(const Frame&, i64, i64, Range, Range) const;
    const auto emit = [&](const char* name, const GateMatrix& matrix, Part part) {
      const i64 panels = matrix.panels.size(), count = sweep_.directions * panels;
      const double weights = 1.0 * sweep_.directions * matrix.plain_floats();
      builder.emit(step_operation(name)
                       .flops(2 * batch_ * weights)
                       .cost(step_nanoseconds(batch_, 1) * weights / state_weights())
                       .tasks(count),
                   [=, span = *this](const Frame& frame, Range tasks) {
                     const i64 step = span.steps_.begin + frame.round();
                     const auto run = [&](i64 direction, Range some) {
                       (span.*part)(frame, direction, step, {0, span.batch_}, some);
                     };
                     if (step % 2 == 0) return each_run(tasks, panels, run);
                     for (i64 share = 0; share < width; ++share)
                       each_run(mirrored(tasks, split(count, width, share)), panels, run);
                   });
    };
    builder.begin_loop(steps_.size());
    emit("recurrent units", sweep_.from_state, &Span::advance);
    if (unprojected_.place) emit("recurrent projection", sweep_.projection, &Span::project);
    builder.end_loop();
  }

  // The tasks within a thread's share, counted from its other end.
  static Range mirrored(Range tasks, Range share) {
    const i64 ends = share.begin + share.end;
    return {ends - std::min(tasks.end, share.end), ends - std::max(tasks.begin, share.begin)};
  }

  const float* weights(const Frame& frame, i64 direction) const {
    return frame.read(sweep_.weights) + direction * sweep_.direction_floats();
  }
  i64 time_of(i64 direction, i64 step) const {
    return direction ? sweep_.input.dims[0] - 1 - step : step;
  }
  i64 first_time(i64 direction) const {
    return time_of(direction, direction ? steps_.end - 1 : steps_.begin);
  }
  // In the input products, which lie in the order of time.
  i64 product_offset(i64 direction, i64 row) const {
    return (direction * steps_.size() * batch_ + row) * product_stride(sweep_);
  }
  float* output_at(const Frame& frame, i64 direction, i64 step, i64 row) const {
    return frame.write(sweep_.output) + (time_of(direction, step) * batch_ + row) * output_stride_ +
           direction * width_;
  }

  void multiply_input(const Frame& frame, i64 direction, Range rows, Range panels) const {
    const GateMatrix& matrix = sweep_.from_input;
    const i64 first = first_time(direction) * batch_ + rows.begin;
    const kernels::Rows input{frame.read(sweep_.input) + first * input_stride_, rows.size(),
                              matrix.depth, input_stride_};
    float* const products = frame.write(products_) + product_offset(direction, rows.begin);
    for (i64 index = panels.begin; index < panels.end; ++index) {
      const Panel& panel = matrix.panels[index];
      matrix.multiply(weights(frame, direction), input, index, (index + 1) % matrix.panels.size(),
                      {products + panel.col, panel.padded, product_stride(sweep_)},
                      matrix.panels.padded_cols());
    }
  }

  void run_steps(const Frame& frame, i64 direction, Range rows) const {
    for (i64 step = steps_.begin; step < steps_.end; ++step) {
      advance(frame, direction, step, rows, {0, sweep_.from_state.panels.size()});
      if (unprojected_.place)
        project(frame, direction, step, rows, {0, sweep_.projection.panels.size()});
    }
  }

  // Odd steps go through the weights backwards, and so begin with those that are still in cache.
  void advance(const Frame& frame, i64 direction, i64 step, Range rows, Range panels) const {
    const i64 blocks = divide_up(rows.size(), kBlockRows);
    const i64 group = group_panels(divide_up(rows.size(), blocks));
    for (i64 block = 0; block < blocks; ++block) {
      for (i64 done = 0; done < panels.size(); done += group) {
        const Range some{panels.begin + done, std::min(panels.begin + done + group, panels.end)};
        advance_group(frame, direction, step, covered(rows, blocks, {block, block + 1}),
                      step % 2 ? mirrored(some, panels) : some);
      }
    }
  }

  void advance_group(const Frame& frame, i64 direction, i64 step, Range rows, Range panels) const {
    const GateMatrix& matrix = sweep_.from_state;
    const i64 state_row = direction * batch_ + rows.begin, units = matrix.units;
    const kernels::Rows before{step ? output_at(frame, direction, step - 1, rows.begin)
                                    : frame.read(sweep_.initial) + state_row * width_,
                               rows.size(), width_, step ? output_stride_ : width_};
    const Range cols = matrix.panels.cols_of(panels);
    const i64 padded = round_up(cols.size(), cpu_kernels().gemm.tile.col_step);
    const float* const packed = weights(frame, direction) + sweep_.from_input.packed_floats();
    for (i64 done = 0; done < panels.size(); ++done) {
      const i64 index = step % 2 ? panels.end - 1 - done : panels.begin + done;
      const i64 then = std::clamp<i64>(index + (step % 2 ? -1 : 1), 0, matrix.panels.size() - 1);
      const Panel& panel = matrix.panels[index];
      matrix.multiply(
          packed, before, index, then,
          {frame.scratch() + panel.col - cols.begin, panel.padded, matrix.gates * padded}, padded);
    }

    const i64 row = (time_of(direction, step) - first_time(direction)) * batch_ + rows.begin;
    kernels::CellStep cells{
        sweep_.cell,
        {frame.read(products_) + product_offset(direction, row) + cols.begin,
         product_stride(sweep_), matrix.panels.padded_cols()},
        {frame.scratch(), matrix.gates * padded, padded},
        {nullptr, before.stride, nullptr, output_stride_, rows.size(), cols.size(), 0, 0},
        {nullptr, cols.size(), units}};
    if (unprojected_.place) {
      cells.hidden.dst = frame.write(unprojected_) + state_row * units + cols.begin;
      cells.hidden.dst_stride = units;
    } else {
      cells.hidden.src = before.data + cols.begin;
      cells.hidden.dst = output_at(frame, direction, step, rows.begin) + cols.begin;
    }
    if (sweep_.memory.place)
      cells.memory.data = frame.write(sweep_.memory) + state_row * units + cols.begin;
    cpu_kernels().cell_step(cells);
  }

  void project(const Frame& frame, i64 direction, i64 step, Range rows, Range panels) const {
    const GateMatrix& matrix = sweep_.projection;
    const float* const packed = weights(frame, direction + 1) - matrix.packed_floats();
    const kernels::Rows hidden{
        frame.read(unprojected_) + (direction * batch_ + rows.begin) * matrix.depth, rows.size(),
        matrix.depth, matrix.depth};
    for (i64 index = panels.begin; index < panels.end; ++index) {
      const Panel& panel = matrix.panels[index];
      float* const output = output_at(frame, direction, step, rows.begin) + panel.col;
      matrix.multiply(packed, hidden, index, std::min(index + 1, panels.end - 1),
                      {output, panel.cols, output_stride_}, 0);
    }
  }

  Sweep sweep_;
  Place products_;
  Tensor unprojected_;  // without a place where there is no projection
  Range steps_;
  i64 batch_, input_stride_, output_stride_, width_;
};

}  // namespace

void emit_sweep(Builder& builder, const Sweep& sweep) {
  const i64 steps = sweep.input.dims[0], batch = sweep.input.dims[1];
  const i64 row_floats = sweep.directions * Span::product_stride(sweep);
  const i64 spans =
      divide_up(steps, divide_up(std::max(2 * kBlockRows, kSpanFloats / row_floats), batch));
  const Place products = builder.buffer(4 * elements({divide_up(steps, spans), batch, row_floats}));
  const Tensor unprojected =
      sweep.projection.units ? builder.fresh(sweep.memory.dims, plain_order(3)) : Tensor{};
  for (i64 index = 0; index < spans; ++index) {
    const Span span(sweep, products, unprojected, split(steps, spans, index));
    span.emit_input_products(builder);
    span.emit_steps(builder);
  }
}

}  // namespace sx
