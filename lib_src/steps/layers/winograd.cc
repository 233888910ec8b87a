// Winograd convolution: tiles go to a few interpolation points, where the layer is one small
// matrix product for each point, and come back.
#include "steps/layers/layer.h"
#include "steps/layers/panels.h"

namespace sx {
namespace {

// One thread's transformed tiles should stay in its second-level cache.
constexpr i64 kBlockBytes = 400 << 10;
// Larger weights come from memory each time, and are worth blocks that spill to the shared cache.
constexpr i64 kCachedWeightBytes = 6 << 20, kMaxBlockTiles = 96;

constexpr i64 kChunkFloats = 2048;  // of one point's weights, when they are transformed on the fly

struct Winograd {
  kernels::WinogradTransforms transforms;
  i64 tile[2], points[2], tiles[2];
  std::vector<Panel> panels;
  Tensor input;
  i64 input_stride;
  Place weights, bias;
  i64 row_parts, column_parts;  // the grid of threads, over tiles and over output channels
  i64 blocks;                   // of tiles, for each thread
  i64 in_width, out_width, point_stride;

  bool on_the_fly;

  i64 point_count() const { return points[0] * points[1]; }
  // With stored weights, each point's products are written over the inputs of the point before.
  i64 inputs_offset() const { return point_stride * (on_the_fly ? point_count() : 1); }
  i64 chunk_offset() const { return inputs_offset() + point_stride * point_count(); }
  i64 scratch_floats() const {
    return chunk_offset() + (on_the_fly ? point_count() * (kChunkFloats + 16) : 0);
  }
  i64 chunk_depth() const { return kChunkFloats / cpu_kernels().panel; }
};

// A panel's weights for some input channels, as [tap][channel][column].
void gather_taps(const Layer& layer, const float* weights, const ChannelValues& scale,
                 const Panel& panel, Range channels, float* to) {
  const i64 taps = layer.taps();
  for (i64 col = 0; col < panel.cols; ++col) {
    const float factor = scale[panel.col + col];
    const float* from = weights + ((panel.col + col) * layer.in_channels + channels.begin) * taps;
    for (i64 channel = 0; channel < channels.size(); ++channel) {
      for (i64 tap = 0; tap < taps; ++tap)
        to[(tap * channels.size() + channel) * panel.padded + col] = *from++ * factor;
    }
  }
}

// Transformed, as [point][panel][channel][column]; or plain, as
// [panel][chunk][tap][channel][column].
Place pack_weights(Builder& builder, const Layer& layer, const Winograd& w) {
  const i64 depth = layer.in_channels, matrix = depth * padded_columns(w.panels),
            taps = layer.taps();
  const std::string format =
      text("winograd ", w.on_the_fly ? 0 : w.point_count(), ' ', w.panels.size());
  return builder.packed(
      layer.key(format), (w.on_the_fly ? taps : w.point_count()) * matrix, [&](float* packed) {
        const Builder::Constant weights = builder.constant(layer.weight);
        const ChannelValues scale(builder, layer.scale, 1);
        const i64 chunks = divide_up(depth, w.chunk_depth());
        parallel_for(builder.threads(), static_cast<i64>(w.panels.size()) * chunks,
                     [&](Range mine) {
                       std::vector<float> staging(w.on_the_fly ? 0 : taps * kChunkFloats);
                       for (i64 task = mine.begin; task < mine.end; ++task) {
                         const Panel& panel = w.panels[task / chunks];
                         const i64 first = task % chunks * w.chunk_depth(),
                                   start = panel.before * depth + first * panel.padded;
                         const Range channels{first, std::min(depth, first + w.chunk_depth())};
                         const i64 floats = channels.size() * panel.padded;
                         float* plain = w.on_the_fly ? packed + start * taps : staging.data();
                         gather_taps(layer, weights.data, scale, panel, channels, plain);
                         if (!w.on_the_fly)
                           w.transforms.weights({plain, floats, floats, packed + start, matrix});
                       }
                     });
      });
}

// Threads that divide the output channels each transform all of the input, but read only their
// share of the weights. No thread waits for another.
void plan_grid(const Layer& layer, i64 threads, Winograd& w) {
  constexpr double kTilesPerWeightFetch = 16, kPerInput = 24;
  const i64 tiles = layer.batch * w.tiles[0] * w.tiles[1], lanes = cpu_kernels().lanes;
  double best = 0;
  for (i64 parts = 1; parts <= threads; ++parts) {
    if (threads % parts != 0) continue;
    const double rows = static_cast<double>(divide_up(tiles, threads / parts));
    const double cols = static_cast<double>(divide_up(layer.out_channels, parts * lanes) * lanes);
    const double cost = cols * (std::max(rows, kTilesPerWeightFetch) + 4) + kPerInput * rows;
    if (parts == 1 || cost < best) best = cost, w.column_parts = parts;
  }
  w.row_parts = threads / w.column_parts;
  w.on_the_fly = transforms_on_the_fly(layer, tiles, w.point_count());
  add_panels(w.panels, 0, layer.out_channels, w.column_parts);
  w.in_width = round_up(layer.in_channels, 16);
  w.out_width = round_up(
      divide_up(static_cast<i64>(w.panels.size()), w.column_parts) * cpu_kernels().panel, 16);
  w.out_width = std::min(w.out_width, round_up(layer.out_channels, 16));
  const i64 width = std::max(w.in_width, w.out_width), own_tiles = divide_up(tiles, w.row_parts);
  const i64 weight_bytes = 4 * w.point_count() * layer.in_channels * w.out_width;
  const i64 fitting =
      kBlockBytes / (4 * w.point_count() * width) / kernels::kTileRows * kernels::kTileRows;
  const i64 size = std::clamp<i64>(fitting, weight_bytes > kBlockBytes * 2 ? 24 : 12, 48);
  w.blocks = divide_up(own_tiles,
                       w.on_the_fly || weight_bytes > kCachedWeightBytes ? kMaxBlockTiles : size);
  // An odd number of cache lines between points spreads a tile over all cache sets.
  w.point_stride = (divide_up(own_tiles, w.blocks) * width / 16 | 1) * 16;
}

void multiply_stored(const Layer& layer, const Winograd& w, const Frame& frame, i64 tiles,
                     Range panels, float* products) {
  const float* inputs = products + w.inputs_offset();
  const i64 depth = layer.in_channels, first_col = w.panels[panels.begin].col;
  const auto weights = [&](i64 point, const Panel& panel) {
    return frame.read(w.weights) +
           (point % w.point_count() * padded_columns(w.panels) + panel.before) * depth;
  };
  for (i64 point = 0; point < w.point_count(); ++point) {
    for (i64 index = panels.begin; index < panels.end; ++index) {
      const bool wraps = index + 1 == panels.end;
      const Panel &panel = w.panels[index], &next = w.panels[wraps ? panels.begin : index + 1];
      cpu_kernels().gemm({inputs + point * w.point_stride,
                          w.in_width,
                          nullptr,
                          nullptr,
                          1,
                          depth,
                          weights(point, panel),
                          products + point * w.point_stride + panel.col - first_col,
                          w.out_width,
                          tiles,
                          panel.padded,
                          {},
                          weights(point + wraps, next),
                          next.padded * depth});
    }
  }
}

void multiply_on_the_fly(const Layer& layer, const Winograd& w, const Frame& frame, i64 tiles,
                         Range panels, float* products) {
  const float* inputs = products + w.inputs_offset();
  float* transformed = products + w.chunk_offset();
  const i64 depth = layer.in_channels, taps = layer.taps(), first_col = w.panels[panels.begin].col;
  const float* plain = frame.read(w.weights) + w.panels[panels.begin].before * depth * taps;
  for (i64 index = panels.begin; index < panels.end; ++index) {
    const Panel& panel = w.panels[index];
    for (i64 first = 0; first < depth; first += w.chunk_depth()) {
      const i64 count = std::min(w.chunk_depth(), depth - first), floats = count * panel.padded;
      w.transforms.weights({plain, floats, floats, transformed, kChunkFloats + 16});
      plain += floats * taps;
      const i64 ahead =
          floats * taps / w.point_count();  // each product fetches its share of the next chunk
      for (i64 point = 0; point < w.point_count(); ++point) {
        float* sums = products + point * w.point_stride + panel.col - first_col;
        cpu_kernels().gemm({inputs + point * w.point_stride + first,
                            w.in_width,
                            nullptr,
                            nullptr,
                            1,
                            count,
                            transformed + point * (kChunkFloats + 16),
                            sums,
                            w.out_width,
                            tiles,
                            panel.padded,
                            {nullptr, first ? sums : nullptr, w.out_width, false, 0, 0},
                            plain + point * ahead,
                            ahead});
      }
    }
  }
}

void run_block(const Layer& layer, const Winograd& w, const Epilogue& epilogue, const Frame& frame,
               Range block, Range panels, float* products) {
  float* inputs = products + w.inputs_offset();
  const auto locate = [&](i64 index, kernels::WinogradTile& tile) {
    index += block.begin;
    tile.left = index % w.tiles[1] * w.tile[1];
    tile.top = index / w.tiles[1] % w.tiles[0] * w.tile[0];
    return index / (w.tiles[0] * w.tiles[1]);
  };
  for (i64 index = 0; index < block.size(); ++index) {
    kernels::WinogradTile tile{nullptr,
                               layer.in[0],
                               layer.in[1],
                               w.input_stride,
                               0,
                               0,
                               layer.in_channels,
                               inputs + index * w.in_width,
                               w.point_stride,
                               {}};
    tile.image = const_cast<float*>(frame.read(w.input)) +
                 locate(index, tile) * layer.in[0] * layer.in[1] * w.input_stride;
    tile.top -= layer.pad_begin[0];
    tile.left -= layer.pad_begin[1];
    w.transforms.input(tile);
  }

  (w.on_the_fly ? multiply_on_the_fly : multiply_stored)(layer, w, frame, block.size(), panels,
                                                         products);

  const i64 first_col = w.panels[panels.begin].col;
  const kernels::Chain chain = epilogue.chain.resolve(frame);
  const i64 cols = w.panels[panels.end - 1].col + w.panels[panels.end - 1].cols - first_col;
  for (i64 index = 0; index < block.size(); ++index) {
    kernels::WinogradTile tile{nullptr,
                               layer.out[0],
                               layer.out[1],
                               epilogue.stride,
                               0,
                               0,
                               cols,
                               products + index * w.out_width,
                               w.point_stride,
                               epilogue.finish(frame, frame.read(w.bias) + first_col)};
    const i64 first_pixel = locate(index, tile) * layer.out[0] * layer.out[1];
    tile.image = frame.write(epilogue.result) + first_pixel * epilogue.stride + first_col;
    if (tile.finish.addend) tile.finish.addend += first_pixel * epilogue.addend_stride + first_col;
    w.transforms.output(tile);
    for (i64 y = tile.top; chain.count && y < std::min(tile.top + w.tile[0], tile.height); ++y) {
      const i64 pixel = y * tile.width + tile.left;
      float* row = tile.image + pixel * epilogue.stride;
      BoundChain::apply(chain, {row, epilogue.stride, row, epilogue.stride,
                                std::min(w.tile[1], tile.width - tile.left), cols,
                                first_pixel + pixel, first_col});
    }
  }
}

}  // namespace

bool transforms_on_the_fly(const Layer& layer, i64 tiles, i64 points) {
  constexpr i64 kMaxAddedFloats = 1 << 20, kTilesWorthStoring = 40;
  return tiles < kTilesWorthStoring &&
         (points - layer.taps()) * layer.in_channels * layer.out_channels > kMaxAddedFloats;
}

std::optional<Tensor> build_winograd(Builder& builder, const Layer& layer, int tile) {
  if (layer.axes() != 2 || layer.groups != 1 || !layer.unit(layer.stride) ||
      !layer.unit(layer.dilation) || layer.taps() > 64) {
    return std::nullopt;
  }
  Winograd w;
  w.transforms = cpu_kernels().winograd(static_cast<int>(layer.kernel[0]),
                                        static_cast<int>(layer.kernel[1]), tile);
  if (!w.transforms.input) return std::nullopt;
  for (int axis = 0; axis < 2; ++axis) {
    w.tile[axis] = layer.kernel[axis] > 1 ? tile : 1;
    w.points[axis] = w.tile[axis] + layer.kernel[axis] - 1;
    w.tiles[axis] = divide_up(layer.out[axis], w.tile[axis]);
  }
  plan_grid(layer, builder.threads(), w);
  w.input = input_rows(builder, layer);
  w.input_stride = *row_stride(w.input, layer.in_order);
  w.weights = pack_weights(builder, layer, w);
  w.bias = packed_bias(builder, layer);

  const Epilogue epilogue(builder, layer.post, layer.out_order, true);
  builder.emit(Operation(text("winograd", tile, ' ', cpu_kernels().name))
                   .flops(layer.flops())
                   .tasks(w.row_parts * w.column_parts * w.blocks)
                   .scratch(4 * w.scratch_floats())
                   .reads(w.input, w.weights, w.bias, epilogue)
                   .writes(epilogue.result)
                   .in_place(epilogue.addend, epilogue.result),
               [=](const Frame& frame, Range tasks) {
                 for (i64 task = tasks.begin; task < tasks.end; ++task) {
                   const i64 cell = task / w.blocks;
                   const Range panels = split(static_cast<i64>(w.panels.size()), w.column_parts,
                                              cell % w.column_parts);
                   const Range block =
                       split(layer.batch * w.tiles[0] * w.tiles[1], w.row_parts * w.blocks,
                             cell / w.column_parts * w.blocks + task % w.blocks);
                   if (block.size() && panels.size())
                     run_block(layer, w, epilogue, frame, block, panels, frame.scratch());
                 }
               });
  return apply_links(builder, epilogue.result, epilogue.rest);
}

}  // namespace sx
