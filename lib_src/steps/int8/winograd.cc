// A 3x3 int8 convolution as 16 products of 16-bit numbers for each 2x2 pixels. Its sums are exact.
#include "steps/int8/finisher.h"
#include "steps/layers/grid.h"

namespace sx {
namespace {

using kernels::kIntegerPanel;

constexpr i64 kPoints = 16;
// A block is whole lines of tiles, and about this many tiles.
constexpr i64 kBlockTiles = 56, kMostAcross = 512;

// An odd number of cache lines between points spreads a tile over all cache sets.
i64 point_bytes(i64 bytes) { return (divide_up(bytes, 64) | 1) * 64; }

class IntegerWinograd {
 public:
  IntegerWinograd(Builder& builder, const IntegerLayer& layer)
      : height_(layer.out[0]),
        width_(layer.out[1]),
        down_(divide_up(height_, 2)),
        across_(divide_up(width_, 2)),
        lines_(layer.batch * down_),
        channels_(layer.group_bytes()),
        input_(integer_input(builder, layer, {height_ % 2, width_ % 2}).bytes),
        finisher_(builder, layer),
        panels_(integer_panels(layer)) {
    pack(builder, layer);
    const i64 fewest = divide_up(lines_, std::max<i64>(1, kBlockTiles / across_));
    const GridLimits limits{lines_, lines_, panel_count(), [=](i64) { return fewest; }};
    grid_ = choose_grid(builder.width(layer.nanoseconds()), limits, [&](Load load) {
      constexpr double kPerWeight = 6, kPerInput = 12;
      const double cols = 1.0 * divide_up(panel_count(), load.stripes) * kIntegerPanel;
      return cols * (load.rows * across_ + kPerWeight * load.blocks) +
             kPerInput * load.rows * across_;
    });
    runs_ = std::max<i64>(1, panel_count() / grid_.stripes);
    const i64 tiles = divide_up(lines_, grid_.blocks) * across_;
    const i64 tile_bytes = point_bytes(2 * channels_);
    for (i64 tile = 0; tile < tiles; ++tile) offsets_.push_back(tile * tile_bytes);
    input_bytes_ = point_bytes(tiles * tile_bytes);
    product_bytes_ = point_bytes(4 * tiles * kIntegerPanel);
  }

  const Finisher& finisher() const { return finisher_; }

  void declare(Operation& operation) const {
    operation.tasks(grid_.cells() * runs_).reads(input_, weights_, finisher_);
    operation.scratch(kPoints * (input_bytes_ + product_bytes_) + 4 * 2 * width_ * kIntegerPanel);
  }

  // Tasks count the runs of panels within a cell, then the cells.
  void perform(const Frame& frame, Range tasks) const {
    // The scratch still holds the input of the cell that this thread worked on last.
    i64 ready = frame.previous().size() ? (frame.previous().end - 1) / runs_ % grid_.blocks : -1;
    each_run(tasks, runs_, [&](i64 cell, Range runs) {
      const i64 block = cell % grid_.blocks;
      const Range lines = split(lines_, grid_.blocks, block);
      const Range stripe = split(panel_count(), grid_.stripes, cell / grid_.blocks);
      if (block != ready) transform_input(frame, lines);
      ready = block;
      const Range run = covered(stripe, runs_, runs);
      for (i64 index = run.begin; index < run.end; ++index) {
        multiply(frame, lines.size() * across_, index,
                 index + 1 < stripe.end ? index + 1 : stripe.begin);
        transform_output(frame, lines, panels_[index]);
      }
    });
  }

 private:
  i64 panel_count() const { return static_cast<i64>(panels_.size()); }
  i64 matrix_bytes(i64 panel) const {
    return 2 * channels_ *
           round_up(panels_[panel].size(), integer_kernels().short_gemm.tile.col_step);
  }
  i64 matrix_offset(i64 panel, i64 point) const {
    return panel * kPoints * matrix_bytes(0) + point * matrix_bytes(panel);
  }

  void pack(Builder& builder, const IntegerLayer& layer) {
    const kernels::IntegerTable& table = integer_kernels();
    const i64 bytes = matrix_offset(panel_count() - 1, kPoints);
    weights_ = builder.packed_from<char>({layer.weight}, "int8 winograd", bytes, [&](char* packed) {
      IntegerWeights(builder, layer).each(panels_, [&](size_t index, const std::int8_t* rows) {
        const i64 cols = panels_[index].size(), matrix = cols * channels_;
        std::vector<std::int16_t> points(kPoints * (matrix + 32));
        for (i64 col = 0; col < cols; ++col) {
          table.winograd.weights(rows + 9 * col * channels_, channels_, &points[col * channels_],
                                 matrix + 32);
        }
        for (i64 point = 0; point < kPoints; ++point) {
          table.short_gemm.pack(&points[point * (matrix + 32)], cols, 2 * channels_,
                                packed + matrix_offset(static_cast<i64>(index), point));
        }
      });
    });
  }

  void transform_input(const Frame& frame, Range lines) const {
    const auto* const images = frame.read<std::uint8_t>(input_);
    const Dims& strides = input_.strides;
    for (i64 line = lines.begin, tile = 0; line < lines.end; ++line) {
      const std::uint8_t* corner =
          images + line / down_ * strides[0] + line % down_ * 2 * strides[2];
      for (i64 x = 0; x < across_; ++x, ++tile) {
        integer_kernels().winograd.input(
            corner + 2 * x * strides[3], strides[2], strides[3], channels_,
            frame.scratch<std::int16_t>() + offsets_[tile] / 2, input_bytes_ / 2);
      }
    }
  }

  std::int32_t* products(const Frame& frame, i64 point) const {
    return frame.scratch<std::int32_t>() + (kPoints * input_bytes_ + point * product_bytes_) / 4;
  }

  void multiply(const Frame& frame, i64 tiles, i64 panel, i64 then) const {
    static constexpr i64 kOneSegment[] = {0};
    const char* const weights = frame.read<char>(weights_);
    for (i64 point = 0; point < kPoints; ++point) {
      const i64 next = point + 1 < kPoints ? panel : then;
      integer_kernels().short_gemm.run({{frame.scratch<std::uint8_t>() + point * input_bytes_,
                                         tiles, 2 * channels_, offsets_.data(), kOneSegment, 1},
                                        weights + matrix_offset(panel, point),
                                        panels_[panel].size(),
                                        products(frame, point),
                                        weights + matrix_offset(next, (point + 1) % kPoints),
                                        matrix_bytes(next)});
    }
  }

  void transform_output(const Frame& frame, Range lines, Range cols) const {
    std::int32_t* const sums = products(frame, kPoints);
    const std::int32_t* tile = products(frame, 0);
    for (i64 line = lines.begin; line < lines.end; ++line) {
      const i64 top = line % down_ * 2, rows = std::min<i64>(2, height_ - top);
      for (i64 left = 0; left < width_; left += 2, tile += kIntegerPanel) {
        const auto pixel = [&](i64 y, i64 x) {
          return y < rows && x < width_ ? sums + (y * width_ + x) * kIntegerPanel : nullptr;
        };
        std::int32_t* const pixels[] = {pixel(0, left), pixel(0, left + 1), pixel(1, left),
                                        pixel(1, left + 1)};
        integer_kernels().winograd.output(tile, product_bytes_ / 4, cols.size(), pixels);
      }
      const i64 first = (line / down_ * height_ + top) * width_;
      finisher_.apply(frame, {sums, kIntegerPanel, kInt32}, {first, first + rows * width_}, cols);
    }
  }

  i64 height_, width_, down_, across_, lines_, channels_;
  Tensor input_;
  Finisher finisher_;
  std::vector<Range> panels_;
  Place weights_;
  Grid grid_;
  i64 runs_ = 1;                             // of panels, in each cell
  Dims offsets_;                             // of each tile, within a point
  i64 input_bytes_ = 0, product_bytes_ = 0;  // of a point
};

}  // namespace

bool integer_winograd_applies(const Builder& builder, const IntegerLayer& layer) {
  return builder.request.plan.winograd && layer.kernel == Dims{3, 3} && layer.groups == 1 &&
         !layer.joins_rows() && Layer::unit(layer.stride) && Layer::unit(layer.dilation) &&
         layer.out[1] <= 2 * kMostAcross;
}

double integer_winograd_cost(const IntegerLayer& layer) {
  // In products: the transforms of one value, and the tiles that hide the fetching of a weight.
  constexpr double kTransforms = 10, kTilesPerFetch = 5;
  const double tiles = 1.0 * layer.batch * divide_up(layer.out[0], 2) * divide_up(layer.out[1], 2);
  const double in = static_cast<double>(layer.in_channels),
               out = static_cast<double>(layer.out_channels);
  return kPoints * ((tiles + kTilesPerFetch) * in * out + kTransforms * tiles * (in + out)) /
         integer_set().products.shorts;
}

Tensor build_integer_winograd(Builder& builder, const IntegerLayer& layer) {
  const IntegerWinograd winograd(builder, layer);
  Operation operation(text("int8 winograd2 ", integer_kernels().name));
  winograd.declare(operation.flops(layer.flops()).cost(layer.nanoseconds()));
  builder.emit(operation, [=](const Frame& frame, Range tasks) { winograd.perform(frame, tasks); });
  return winograd.finisher().finished(builder);
}

}  // namespace sx
