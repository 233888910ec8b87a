// The inputs of many steps are multiplied at once. Only the state's product is left to each step,
// and the gates follow it while its sums are in the first-level cache.
#include "steps/recurrent/sweep.h"

#include "steps/layers/grid.h"
#include "steps/recurrent/schedule.h"

namespace sx {
namespace {

constexpr i64 kMostRows = 96, kRelayPieces = 4;
constexpr i64 kSpanFloats = 1 << 20;  // of input products, which wait in the last-level cache
constexpr i64 kGroupFloats = 2048;    // of state products, which wait in the first

// Some steps of a sweep. A step is counted in its direction's own order.
class Span {
 public:
  struct Buffers {
    Place products;
    Place sums;          // with bands: each direction's state products, for this step and the next
    Tensor unprojected;  // without a place where there is no projection
  };

  Span(const Sweep& sweep, const Schedule& schedule, const Buffers& buffers, Range steps)
      : sweep_(sweep),
        schedule_(schedule),
        products_(buffers.products),
        sums_(buffers.sums),
        unprojected_(buffers.unprojected),
        steps_(steps),
        batch_(sweep.input.dims[1]),
        input_stride_(*row_stride(sweep.input, plain_order(3))),
        output_stride_(*row_stride(sweep.output, plain_order(3))),
        width_(sweep.from_state.depth) {}

  // Rows a large power of two apart would compete for a few cache sets.
  static i64 product_stride(const Sweep& sweep) { return round_up(sweep.from_input.cols, 32) + 16; }

  void emit(Builder& builder) const {
    emit_input_products(builder, leg(0));
    if (legs() > 1) return emit_relay(builder);
    if (schedule_.by_sequences) return emit_sequences(builder);
    sums_ ? emit_bands(builder) : emit_units(builder);
  }

 private:
  i64 legs() const { return divide_up(steps_.size(), schedule_.leg_steps); }
  Range leg(i64 index) const {
    const i64 first = steps_.begin + index * schedule_.leg_steps;
    return {first, std::min(first + schedule_.leg_steps, steps_.end)};
  }
  i64 block_cols() const { return sweep_.from_state.gates * sweep_.from_state.block_units; }
  i64 bands() const { return divide_up(sweep_.from_state.blocks, schedule_.band_blocks); }

  // For the share of a step's work that `weights` stand for in each direction.
  Operation step_operation(const char* name, double weights) const {
    Operation operation(text(name, ' ', cpu_kernels().name));
    operation.flops(2 * sweep_.directions * batch_ * weights);
    operation.cost(sweep_.directions * schedule_.nanoseconds * weights / sweep_.state_weights());
    operation.scratch(4 * std::max(kGroupFloats, kMostRows * block_cols()));
    operation.reads(sweep_.weights, products_, sweep_.initial).writes(sweep_.output);
    return operation.writes(sweep_.memory.place).writes(unprojected_.place).writes(sums_);
  }

  void emit_input_products(Builder& builder, Range steps) const {
    const GateMatrix& matrix = sweep_.from_input;
    const i64 rows = steps.size() * batch_, parts = divide_up(rows, kMostRows);
    const double weights = 1.0 * sweep_.directions * matrix.plain_floats();
    builder.emit(Operation(text("recurrent input ", cpu_kernels().name))
                     .flops(2 * rows * weights)
                     .cost(weights * (rows / 40.0 + 0.1))
                     .tasks(sweep_.directions * parts * matrix.blocks)
                     .reads(sweep_.input, sweep_.weights)
                     .writes(products_),
                 [span = *this, steps, parts](const Frame& frame, Range tasks) {
                   each_run(tasks, span.sweep_.from_input.blocks, [&](i64 at, Range blocks) {
                     const Range rows = span.rows_of(at / parts, steps);
                     span.multiply_input(frame, at / parts,
                                         covered(rows, parts, {at % parts, at % parts + 1}),
                                         blocks);
                   });
                 });
  }

  // While some threads step through one leg, the others multiply the inputs of the next. Each
  // sequence is the only work in a share of its own, so that it stays with the same thread.
  void emit_relay(Builder& builder) const {
    const i64 slices = schedule_.parts, runners = sweep_.directions * slices;
    const i64 blocks = sweep_.directions * sweep_.from_input.blocks;
    Operation operation =
        step_operation(sums_ ? "recurrent relay in bands" : "recurrent relay",
                       (steps_.size() * sweep_.state_weights() +
                        (steps_.end - leg(0).end) * sweep_.from_input.plain_floats()) /
                           legs());
    const i64 others = std::max<i64>(
        1, width_for(operation.nanoseconds(), runners + blocks, builder.threads()) - runners);
    const i64 each = std::min(divide_up(blocks, others), kRelayPieces);
    builder.begin_loop(legs());
    builder.emit(
        operation.tasks((runners + others) * each).reads(sweep_.input).writes(products_),
        [=, span = *this](const Frame& frame, Range tasks) {
          for (i64 runner = divide_up(tasks.begin, each);
               runner < runners && runner * each < tasks.end; ++runner)
            span.run_steps(frame, runner / slices, split(span.batch_, slices, runner % slices),
                           span.leg(frame.round()));
          const Range next = span.leg(frame.round() + 1);
          const Range pieces{std::max<i64>(tasks.begin - runners * each, 0),
                             tasks.end - runners * each};
          if (next.size() <= 0 || pieces.size() <= 0) return;
          each_run(covered({0, blocks}, others * each, pieces), span.sweep_.from_input.blocks,
                   [&](i64 direction, Range some) {
                     span.multiply_input(frame, direction, span.rows_of(direction, next), some);
                   });
        });
    builder.end_loop();
  }

  void emit_sequences(Builder& builder) const {
    const i64 slices = schedule_.parts;
    builder.emit(step_operation(sums_ ? "recurrent sequences in bands" : "recurrent sequences",
                                steps_.size() * sweep_.state_weights())
                     .tasks(sweep_.directions * slices),
                 [span = *this, slices](const Frame& frame, Range tasks) {
                   for (i64 task = tasks.begin; task < tasks.end; ++task)
                     span.run_steps(frame, task / slices, split(span.batch_, slices, task % slices),
                                    span.steps_);
                 });
  }

  void emit_units(Builder& builder) const {
    using Part = void (Span::*)(const Frame&, i64, i64, Range, Range) const;
    const auto emit = [&](const char* name, const GateMatrix& matrix, Part part) {
      const i64 blocks = matrix.blocks, count = sweep_.directions * blocks, width = schedule_.parts;
      builder.emit(step_operation(name, matrix.plain_floats()).tasks(count),
                   [=, span = *this](const Frame& frame, Range tasks) {
                     const i64 step = span.steps_.begin + frame.round();
                     const auto run = [&](i64 direction, Range some) {
                       (span.*part)(frame, direction, step, {0, span.batch_}, some);
                     };
                     if (step % 2 == 0) return each_run(tasks, blocks, run);
                     for (i64 share = 0; share < width; ++share)
                       each_run(mirrored(tasks, split(count, width, share)), blocks, run);
                   });
    };
    builder.begin_loop(steps_.size());
    emit("recurrent units", sweep_.from_state, &Span::advance);
    if (unprojected_.place) emit("recurrent projection", sweep_.projection, &Span::project);
    builder.end_loop();
  }

  void emit_bands(Builder& builder) const {
    builder.begin_loop(steps_.size() * bands());
    builder.emit(step_operation("recurrent units in bands", sweep_.state_weights() / bands())
                     .tasks(sweep_.directions * schedule_.band_blocks),
                 [span = *this, bands = bands()](const Frame& frame, Range tasks) {
                   each_run(tasks, span.schedule_.band_blocks, [&](i64 direction, Range some) {
                     span.advance_band(frame, direction, span.steps_.begin + frame.round() / bands,
                                       frame.round() % bands, some);
                   });
                 });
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
  Range rows_of(i64 direction, Range steps) const {
    const i64 earlier = direction ? steps_.end - steps.end : steps.begin - steps_.begin;
    return {earlier * batch_, (earlier + steps.size()) * batch_};
  }
  float* output_at(const Frame& frame, i64 direction, i64 step, i64 row) const {
    return frame.write(sweep_.output) + (time_of(direction, step) * batch_ + row) * output_stride_ +
           direction * width_;
  }

  const float* products_at(const Frame& frame, i64 direction, i64 step, i64 row) const {
    const i64 earlier = (time_of(direction, step) - first_time(direction)) * batch_;
    return frame.read(products_) + product_offset(direction, earlier + row);
  }
  kernels::Rows state_before(const Frame& frame, i64 direction, i64 step, Range rows) const {
    if (step)
      return {output_at(frame, direction, step - 1, rows.begin), rows.size(), width_,
              output_stride_};
    return {frame.read(sweep_.initial) + (direction * batch_ + rows.begin) * width_, rows.size(),
            width_, width_};
  }

  void multiply_input(const Frame& frame, i64 direction, Range rows, Range blocks) const {
    const GateMatrix& matrix = sweep_.from_input;
    const i64 first = first_time(direction) * batch_ + rows.begin;
    const kernels::Rows input{frame.read(sweep_.input) + first * input_stride_, rows.size(),
                              matrix.depth, input_stride_};
    float* const products = frame.write(products_) + product_offset(direction, rows.begin);
    matrix.multiply(weights(frame, direction), blocks,
                    {input, products + matrix.cols_of(blocks).begin, product_stride(sweep_)});
  }

  void run_steps(const Frame& frame, i64 direction, Range rows, Range steps) const {
    for (i64 step = steps.begin; step < steps.end; ++step) {
      if (sums_) {
        for (i64 turn = 0; turn < bands(); ++turn)
          advance_band(frame, direction, step, turn, {0, schedule_.band_blocks});
        continue;
      }
      advance(frame, direction, step, rows, {0, sweep_.from_state.blocks});
      if (unprojected_.place) project(frame, direction, step, rows, {0, sweep_.projection.blocks});
    }
  }

  // Odd steps go through the weights backwards, and so begin with those that are still in cache.
  void advance(const Frame& frame, i64 direction, i64 step, Range all_rows, Range blocks) const {
    const float* const packed = weights(frame, direction) + sweep_.from_input.packed_floats();
    const i64 parts = divide_up(all_rows.size(), kMostRows);
    for (i64 part = 0; part < parts; ++part) {
      const Range rows = covered(all_rows, parts, {part, part + 1});
      const i64 group = std::max<i64>(1, kGroupFloats / (rows.size() * block_cols()));
      GateMatrix::Product product{state_before(frame, direction, step, rows), frame.scratch(),
                                  group * block_cols()};
      product.streams = schedule_.streams;
      product.backwards = step % 2;
      for (i64 begin = blocks.begin; begin < blocks.end; begin += group) {
        Range some{begin, std::min(begin + group, blocks.end)};
        if (product.backwards) some = mirrored(some, blocks);
        fetch_products(frame, direction, step, rows, some);
        sweep_.from_state.multiply(packed, some, product);
        apply_gates(frame, direction, step, rows, some, product.sums, product.stride);
      }
    }
  }

  // A step goes through its units band by band, so the earlier bands' new state is ready. The
  // weights from those bands are therefore multiplied by the old state and the new at once, and
  // the next step, which takes the bands in the other order, needs only the remaining weights.
  void advance_band(const Frame& frame, i64 direction, i64 step, i64 turn, Range within) const {
    const GateMatrix& matrix = sweep_.from_state;
    const bool is_first = step == steps_.begin, descends = (step - steps_.begin) % 2;
    const i64 first = (descends ? bands() - 1 - turn : turn) * schedule_.band_blocks;
    const Range blocks{first + within.begin, std::min(first + within.end, matrix.blocks)};
    if (blocks.size() <= 0) return;
    const Range own = matrix.units_of({first, first + schedule_.band_blocks});
    const Range ready = descends ? Range{own.end, width_} : Range{0, own.begin};

    // Both steps' sums lie in the order of time, as their states do.
    const Range rows{0, batch_}, cols = matrix.cols_of(blocks);
    const i64 stride = product_stride(sweep_), slot = batch_ * stride;
    float* const both = frame.write(sums_) + 2 * direction * slot + cols.begin;
    float *const now = both + direction * slot, *const next = both + (1 - direction) * slot;
    for (i64 at = 0; at < slot; at += stride) {
      if (!is_first) std::copy_n(next + at, cols.size(), now + at);
      std::fill_n(next + at, cols.size(), 0.f);
    }
    fetch_products(frame, direction, step, rows, blocks);

    const float* const packed = weights(frame, direction) + sweep_.from_input.packed_floats();
    const kernels::Rows before = state_before(frame, direction, step, rows);
    const kernels::Rows after = state_before(frame, direction, step + 1, rows);
    const kernels::Rows pair{direction ? after.data : before.data, 2 * batch_, width_,
                             output_stride_};
    for (i64 block = blocks.begin; block < blocks.end; ++block) {
      const auto multiply = [&](kernels::Rows state, Range depth, float* sums, bool with_bias) {
        if (!depth.size()) return;
        state.data += depth.begin, state.depth = depth.size();
        matrix.multiply(packed, {block, block + 1},
                        {state, sums + (block - blocks.begin) * block_cols(), stride, depth.begin,
                         with_bias, !is_first, schedule_.streams});
      };
      if (is_first) {
        multiply(before, {0, width_}, now, true);
        multiply(after, ready, next, false);
        continue;
      }
      if (descends) multiply(before, own, now, true);  // in the order of memory
      multiply(pair, ready, both, false);
      if (!descends) multiply(before, own, now, true);
    }
    apply_gates(frame, direction, step, rows, blocks, now, stride);
  }

  // They arrive while the state is multiplied.
  void fetch_products(const Frame& frame, i64 direction, i64 step, Range rows, Range blocks) const {
    const Range cols = sweep_.from_state.cols_of(blocks);
    const float* row = products_at(frame, direction, step, rows.begin);
    for (i64 done = 0; done < rows.size(); ++done, row += product_stride(sweep_)) {
      for (i64 col = cols.begin; col < cols.end; col += 16) __builtin_prefetch(row + col, 0, 2);
    }
  }

  void apply_gates(const Frame& frame, i64 direction, i64 step, Range rows, Range blocks,
                   const float* sums, i64 stride) const {
    const GateMatrix& matrix = sweep_.from_state;
    const Range units = matrix.units_of(blocks);
    const i64 in_state = (direction * batch_ + rows.begin) * matrix.units + units.begin;
    kernels::CellStep cells{
        sweep_.cell,
        {products_at(frame, direction, step, rows.begin) + matrix.cols_of(blocks).begin,
         product_stride(sweep_), GateMatrix::kGateUnits},
        {sums, stride, GateMatrix::kGateUnits},
        {nullptr, 0, nullptr, output_stride_, rows.size(), units.size(), 0, 0},
        {nullptr, units.size(), matrix.units}};
    if (unprojected_.place) {
      cells.hidden.dst = frame.write(unprojected_) + in_state;
      cells.hidden.dst_stride = matrix.units;
    } else {
      const kernels::Rows before = state_before(frame, direction, step, rows);
      cells.hidden.src = before.data + units.begin;
      cells.hidden.src_stride = before.stride;
      cells.hidden.dst = output_at(frame, direction, step, rows.begin) + units.begin;
    }
    if (sweep_.memory.place) cells.memory.data = frame.write(sweep_.memory) + in_state;
    cpu_kernels().cell_step(cells);
  }

  void project(const Frame& frame, i64 direction, i64 step, Range rows, Range blocks) const {
    const GateMatrix& matrix = sweep_.projection;
    const kernels::Rows hidden{
        frame.read(unprojected_) + (direction * batch_ + rows.begin) * matrix.depth, rows.size(),
        matrix.depth, matrix.depth};
    float* const output = output_at(frame, direction, step, rows.begin);
    matrix.multiply(weights(frame, direction + 1) - matrix.packed_floats(), blocks,
                    {hidden, output + matrix.cols_of(blocks).begin, output_stride_});
  }

  Sweep sweep_;
  Schedule schedule_;
  Place products_, sums_;
  Tensor unprojected_;
  Range steps_;
  i64 batch_, input_stride_, output_stride_, width_;
};

}  // namespace

void emit_sweep(Builder& builder, const Sweep& sweep) {
  const i64 steps = sweep.input.dims[0], batch = sweep.input.dims[1];
  const i64 row_floats = sweep.directions * Span::product_stride(sweep);
  const i64 spans =
      divide_up(steps, divide_up(std::max(2 * kMostRows, kSpanFloats / row_floats), batch));
  const Schedule schedule = schedule_of(sweep, builder.threads());
  const bool has_bands = schedule.band_blocks < sweep.from_state.blocks;
  const Span::Buffers buffers{
      builder.buffer(4 * elements({divide_up(steps, spans), batch, row_floats})),
      has_bands ? builder.buffer(4 * elements({2, batch, row_floats})) : Place{},
      sweep.projection.units ? builder.fresh(sweep.memory.dims, plain_order(3)) : Tensor{}};
  for (i64 index = 0; index < spans; ++index)
    Span(sweep, schedule, buffers, split(steps, spans, index)).emit(builder);
}

}  // namespace sx
