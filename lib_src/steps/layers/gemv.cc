// A dense layer for one row. Memory bandwidth bounds it, so it skips the weights of inputs that
// are zero, as most are after a ReLU.
#include <atomic>
#include <cmath>

#include "platform/cpu.h"
#include "steps/layers/layer.h"

namespace sx {
namespace {

constexpr i64 kPackTile = 64, kColumnBlock = 4096;
constexpr double kNanosecondsPerWeight = 0.1;

// A row of weights for each input. One float follows: non-zero if some weight is not finite, so
// that zero times it must be computed after all.
Place pack_weights(Builder& builder, const Layer& layer, i64 width) {
  const i64 depth = layer.in_channels, cols = layer.out_channels;
  return builder.packed(layer.key("gemv"), depth * width + 1, [&](float* packed) {
    const Builder::Constant weights = builder.constant(layer.weight);
    const ChannelValues scale(builder, layer.scale, 1);
    std::vector<float> factors(cols);
    for (i64 col = 0; col < cols; ++col) factors[col] = scale[col];
    std::atomic<bool> finite{true};
    parallel_for(builder.threads(), depth, [&](Range mine) {
      int suspect = 0;
      for (i64 row = mine.begin; row < mine.end; row += kPackTile) {
        for (i64 col = 0; col < cols; col += kPackTile) {
          const i64 height = std::min(kPackTile, mine.end - row),
                    count = std::min(kPackTile, cols - col);
          float* tile = packed + row * width + col;
          copy_matrix(weights.data + col * depth + row, 1, depth, tile, width, height, count);
          for (i64 r = 0; r < height; ++r, tile += width) {
            for (i64 c = 0; c < count; ++c) suspect |= !std::isfinite(tile[c] *= factors[col + c]);
          }
        }
      }
      if (suspect) finite = false;
    });
    packed[depth * width] = !finite;
  });
}

}  // namespace

std::optional<Tensor> build_gemv(Builder& builder, const Layer& layer) {
  if (layer.rows() != 1 || layer.groups != 1 || !layer.pointwise() ||
      layer.in_channels > Json::kLimit)
    return std::nullopt;
  const i64 depth = layer.in_channels, cols = layer.out_channels, width = round_up(cols, 16);
  const Tensor input = input_rows(builder, layer);
  const Place weights = pack_weights(builder, layer, width), bias = packed_bias(builder, layer);
  const Epilogue epilogue(builder, layer.post, layer.out_order, false);
  const double cost = kNanosecondsPerWeight * static_cast<double>(depth * width);
  const i64 parts = builder.width(cost);
  const Place partial = builder.buffer(4 * parts * width);
  builder.emit(
      Operation(text("gemv ", cpu_kernels().name))
          .flops(layer.flops())
          .cost(cost)
          .tasks(parts)
          .scratch(8 * depth)
          .reads(input, weights)
          .writes(partial),
      [=](const Frame& frame, Range some) {
        float* values = frame.scratch();
        auto* rows = reinterpret_cast<std::int32_t*>(values + depth);
        const float *x = frame.read(input), *b = frame.read(weights);
        const bool keep_zeros = b[depth * width] != 0;
        i64 count = 0;
        for (i64 row = 0; row < depth; ++row) {
          values[count] = x[row];
          rows[count] = static_cast<std::int32_t>(row);
          count += x[row] != 0 || keep_zeros;
        }
        for (i64 part = some.begin; part < some.end; ++part) {
          const Range mine = split(count, parts, part);
          float* sums = frame.write(partial) + part * width;
          std::fill_n(sums, width, 0.f);
          for (i64 col = 0; col < width; col += kColumnBlock) {
            cpu_kernels().sparse_gemv({values + mine.begin, rows + mine.begin, mine.size(), b + col,
                                       width, sums + col, std::min(kColumnBlock, width - col)});
          }
        }
      });
  builder.emit(
      Operation("partial sums").reads(bias, epilogue).writes(partial).writes(epilogue.result),
      [=](const Frame& frame, Range) {
        float *sums = frame.write(partial), *y = frame.write(epilogue.result);
        for (i64 part = 1; part < parts; ++part) {
          for (i64 col = 0; col < cols; ++col) sums[col] += sums[part * width + col];
        }
        const kernels::Chain finish{
            1 + epilogue.clamp,
            {{kernels::Fn::add, 0, 0, frame.read(bias), 0, 1},
             {kernels::Fn::clip, epilogue.low, epilogue.high, nullptr, 0, 0}}};
        BoundChain::apply(finish, {sums, 0, y, 0, 1, cols, 0, 0});
        BoundChain::apply(epilogue.chain.resolve(frame), {y, 0, y, 0, 1, cols, 0, 0});
      });
  return apply_links(builder, epilogue.result, epilogue.rest);
}

}  // namespace sx
