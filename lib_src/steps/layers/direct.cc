// A layer as one matrix product whose rows are read in place from the channels-last input.
#include <atomic>
#include <cmath>

#include "steps/layers/layer.h"
#include "steps/layers/multiplier.h"
#include "steps/pad.h"

namespace sx {
namespace {

constexpr i64 kChunkDepth = 512, kBlockRows = 96;
constexpr i64 kRunPanels = 4;  // the fewest that a thread takes at once

// A part of the reduction, small enough for its rows and a panel to share the second-level cache.
struct Chunk {
  i64 begin, depth;  // depth of each segment
  Dims offsets;      // of each segment, within a row

  i64 size() const { return depth * static_cast<i64>(offsets.size()); }
};

struct Product {
  Tensor input;
  bool by_stride;  // rows lie one stride apart; else `pixels` and `pixel_strides` locate them
  i64 stride, rows, depth, in_channels, group_in, group_out;
  Dims pixels, pixel_strides;
  std::vector<Panel> panels;
  std::vector<Chunk> chunks;
  BoundChain prologue;
  Place weights, bias;
  i64 row_parts, panel_parts;  // the grid of threads
  i64 blocks, runs;  // each cell has this many blocks of rows, times this many runs of panels

  const float* panel_data(const Frame& frame, const Panel& panel, const Chunk& chunk) const {
    return frame.read(weights) + panel.before * depth + chunk.begin * panel.padded;
  }
};

// Groups narrower than a vector are computed together, with zeros between their weights.
i64 groups_to_merge(const Layer& layer) {
  i64 merged = std::max<i64>(1, cpu_kernels().lanes / (layer.out_channels / layer.groups));
  while (layer.groups % merged != 0) --merged;
  return merged;
}

std::vector<Chunk> cut_reduction(const Layer& layer, const Product& product) {
  Dims tap_strides;
  for (i64 axis = 0; axis < layer.axes(); ++axis)
    tap_strides.push_back(product.input.strides[2 + axis] * layer.dilation[axis]);
  // Where pixels touch, a whole row of the kernel is one segment.
  const i64 joined =
      layer.axes() > 0 && tap_strides.back() == product.group_in ? layer.kernel.back() : 1;
  const i64 length = joined * product.group_in, pieces = divide_up(length, kChunkDepth);
  std::vector<Chunk> chunks;
  for (i64 tap = 0; tap < layer.taps(); tap += joined) {
    for (i64 piece = 0; piece < pieces; ++piece) {
      const Range range = split(length, pieces, piece);
      if (chunks.empty() || pieces > 1 || chunks.back().size() + length > kChunkDepth) {
        chunks.push_back({tap * product.group_in + range.begin, range.size(), {}});
      }
      chunks.back().offsets.push_back(offset_of(tap, layer.kernel, tap_strides) + range.begin);
    }
  }
  return chunks;
}

// Threads form a grid over rows and panels. Each one reads the weights of its panels and the
// input of its rows, so the best grid is even and repeats the smaller of the two. Input counts for
// more: another core has just written it.
i64 choose_row_parts(const Product& product, i64 threads) {
  constexpr double kPerWeight = 4, kPerInput = 24;
  const i64 panels = static_cast<i64>(product.panels.size());
  double best_cost = 0;
  i64 best = 0;
  for (i64 parts = 1; parts <= threads; ++parts) {
    if (threads % parts != 0) continue;
    const double rows = static_cast<double>(divide_up(product.rows, parts));
    const double cols =
        static_cast<double>(divide_up(panels, threads / parts) * padded_columns(product.panels)) /
        panels;
    const double cost = rows * cols + kPerWeight * cols + kPerInput * rows;
    if (best == 0 || cost < best_cost) best = parts, best_cost = cost;
  }
  return best;
}

// `then` is the panel that this thread will probably need next.
void multiply(const Product& product, const Epilogue& epilogue, const Frame& frame, Range rows,
              Range panels, i64 then, float* staging) {
  const kernels::Chain prologue = product.prologue.resolve(frame),
                       chain = epilogue.chain.resolve(frame);
  const i64 row = rows.begin, count = rows.size();
  const bool may_skip = product.group_in == product.in_channels &&
                        all_finite(frame.read(product.weights), product.panels, product.depth);
  i64 offsets[kBlockRows];
  for (i64 i = 0, x = 0; i < count && !product.by_stride; ++i, ++x) {
    if (i > 0 && x < product.pixels.back()) {
      offsets[i] = offsets[i - 1] + product.pixel_strides.back();
    } else {
      offsets[i] = offset_of(row + i, product.pixels, product.pixel_strides);
      x = (row + i) % product.pixels.back();
    }
  }
  for (const Chunk& chunk : product.chunks) {
    const bool first = &chunk == &product.chunks.front(), last = &chunk == &product.chunks.back();
    const float* a = frame.read(product.input);
    kernels::Gemm gemm{};
    gemm.a_stride = product.stride;
    gemm.segments = static_cast<i64>(chunk.offsets.size());
    gemm.depth = chunk.depth;
    gemm.c_stride = epilogue.stride;
    gemm.rows = count;
    if (product.by_stride) {
      a += row * product.stride + chunk.begin;
    } else {
      gemm.row_offsets = offsets;
      gemm.segment_offsets = chunk.offsets.data();
    }
    if (prologue.count) {
      gemm.a_stride = round_up(chunk.depth, 16);
      BoundChain::apply(prologue, {a, product.stride, staging, gemm.a_stride, count, chunk.depth,
                                   row, chunk.begin});
      a = staging;
    }
    gemm.a = a;
    const Multiplier multiplier(gemm, panels.size(), may_skip);
    for (i64 index = panels.begin, group; index < panels.end; index += group) {
      const Panel& panel = product.panels[index];
      group = multiplier.group(product.panels, {index, panels.end});
      gemm.a = a + panel.col / product.group_out * product.group_in;
      gemm.b = product.panel_data(frame, panel, chunk);
      gemm.c = frame.write(epilogue.result) + row * epilogue.stride + panel.col;
      gemm.cols = panel.cols * group;
      gemm.finish = epilogue.finish(frame, frame.read(product.bias) + panel.col);
      if (gemm.finish.addend) gemm.finish.addend += row * epilogue.addend_stride + panel.col;
      if (!first) {
        gemm.finish.bias = nullptr;
        gemm.finish.addend = gemm.c;
        gemm.finish.addend_stride = gemm.c_stride;
      }
      gemm.finish.clamp &= last;
      const bool wraps = index + group == panels.end;
      const Panel& next_panel = product.panels[!wraps ? index + group : last ? then : panels.begin];
      const Chunk& next_chunk = !wraps ? chunk : last ? product.chunks.front() : *(&chunk + 1);
      gemm.next_b = product.panel_data(frame, next_panel, next_chunk);
      gemm.next_floats = next_chunk.size() * next_panel.padded;
      multiplier.run(gemm, product.depth);
      if (last && chain.count) {
        BoundChain::apply(chain, {gemm.c, gemm.c_stride, gemm.c, gemm.c_stride, count, gemm.cols,
                                  row, panel.col});
      }
    }
  }
}

// Tasks count the runs of a block, then the blocks of a cell, then the cells.
void perform(const Product& product, const Epilogue& epilogue, const Frame& frame, Range tasks,
             float* staging) {
  for (i64 task = tasks.begin; task < tasks.end;) {
    const i64 first = task % product.runs, end = std::min(product.runs, first + tasks.end - task);
    const i64 block = task / product.runs % product.blocks,
              cell = task / product.runs / product.blocks;
    task += end - first;
    const Range rows = split(product.rows, product.row_parts, cell / product.panel_parts);
    const Range tiles = split(divide_up(rows.size(), kernels::kTileRows), product.blocks, block);
    const Range all = split(static_cast<i64>(product.panels.size()), product.panel_parts,
                            cell % product.panel_parts);
    const Range panels{all.begin + all.size() * first / product.runs,
                       all.begin + all.size() * end / product.runs};
    if (tiles.size() == 0 || panels.size() == 0) continue;
    multiply(product, epilogue, frame,
             {rows.begin + tiles.begin * kernels::kTileRows,
              std::min(rows.end, rows.begin + tiles.end * kernels::kTileRows)},
             panels, panels.end < all.end ? panels.end : all.begin, staging);
  }
}

void place_input(Builder& builder, const Layer& layer, Product& product) {
  const Dims& dims = builder.dims(layer.data);
  product.by_stride = layer.pointwise();
  if (layer.padded()) {
    Dims before = {0, 0}, after = before;
    before.insert(before.end(), layer.pad_begin.begin(), layer.pad_begin.end());
    after.insert(after.end(), layer.pad_end.begin(), layer.pad_end.end());
    product.input = builder.fresh(padded_dims(dims, before, after), layer.in_order);
    emit_constant_pad(builder, builder.stored(layer.data), layer.pre, before, 0, product.input);
  } else {
    Links pre = layer.pre;
    if (product.by_stride && layer.groups == 1)
      product.prologue = bind_links(builder, pre, dims, layer.in_order);
    if (!pre.empty()) product.prologue = {};
    product.input =
        pre.empty() ? builder.rows(layer.data, layer.in_order) : input_rows(builder, layer);
  }
  product.stride = *row_stride(product.input, layer.in_order);
  if (product.by_stride) return;
  product.pixels = {layer.batch};
  product.pixel_strides = {product.input.strides[0]};
  for (i64 axis = 0; axis < layer.axes(); ++axis) {
    product.pixels.push_back(layer.out[axis]);
    product.pixel_strides.push_back(product.input.strides[2 + axis] * layer.stride[axis]);
  }
}

}  // namespace

Place pack_panels(Builder& builder, const Layer& layer, const std::vector<Panel>& panels,
                  i64 group_in) {
  const i64 depth = group_in * layer.taps();
  return builder.packed(
      layer.key("direct"), padded_columns(panels) * depth + 1, [&](float* packed) {
        const Builder::Constant weights = builder.constant(layer.weight);
        const ChannelValues scale(builder, layer.scale, 1);
        const i64 ins = layer.in_channels / layer.groups, outs = layer.out_channels / layer.groups,
                  taps = layer.taps();
        std::atomic<bool> finite{true};
        parallel_for(builder.threads(), static_cast<i64>(panels.size()), [&](Range mine) {
          for (i64 index = mine.begin; index < mine.end; ++index) {
            const Panel& panel = panels[index];
            for (i64 first = 0; first < ins; first += 16) {
              for (i64 col = 0; col < panel.cols; ++col) {
                const i64 channel = panel.col + col, start = channel / outs * ins % group_in;
                const float factor = scale[channel], *from = weights.data + channel * ins * taps;
                float* to = packed + panel.before * depth + col;
                for (i64 tap = 0; tap < taps; ++tap) {
                  for (i64 in = first; in < std::min(ins, first + 16); ++in) {
                    to[(tap * group_in + start + in) * panel.padded] =
                        from[in * taps + tap] * factor;
                  }
                }
              }
            }
            const float* first = packed + panel.before * depth;
            int suspect = 0;
            for (i64 at = 0; at < depth * panel.padded; ++at) suspect |= !std::isfinite(first[at]);
            if (suspect) finite = false;
          }
        });
        packed[padded_columns(panels) * depth] = !finite;
      });
}

std::optional<Tensor> build_direct(Builder& builder, const Layer& layer) {
  Product product;
  const i64 groups = layer.groups / groups_to_merge(layer), threads = builder.threads();
  product.rows = layer.rows();
  product.in_channels = layer.in_channels;
  product.group_in = layer.in_channels / groups;
  product.group_out = layer.out_channels / groups;
  product.depth = product.group_in * layer.taps();
  for (i64 group = 0; group < groups; ++group)
    add_panels(product.panels, group * product.group_out, product.group_out);
  place_input(builder, layer, product);
  product.chunks = cut_reduction(layer, product);
  product.weights = pack_panels(builder, layer, product.panels, product.group_in);
  product.bias = packed_bias(builder, layer);
  product.row_parts = choose_row_parts(product, threads);
  product.panel_parts = threads / product.row_parts;
  product.blocks = divide_up(divide_up(product.rows, product.row_parts), kBlockRows);
  // A prologue would be computed again for each run.
  const i64 own_panels = static_cast<i64>(product.panels.size()) / product.panel_parts;
  product.runs = product.prologue.empty() ? std::max<i64>(1, own_panels / kRunPanels) : 1;
  const i64 staged = product.prologue.empty()
                         ? 0
                         : kBlockRows * round_up(std::min(product.depth, kChunkDepth), 16);

  const Epilogue epilogue(builder, layer.post, layer.out_order, true);
  builder.emit(Operation(text("direct ", cpu_kernels().name))
                   .flops(layer.flops())
                   .tasks(threads * product.blocks * product.runs)
                   .scratch(4 * staged)
                   .reads(product.input, product.prologue, product.weights, product.bias, epilogue)
                   .writes(epilogue.result)
                   .in_place(epilogue.addend, epilogue.result),
               [=](const Frame& frame, Range tasks) {
                 perform(product, epilogue, frame, tasks, frame.scratch());
               });
  return apply_links(builder, epilogue.result, epilogue.rest);
}

}  // namespace sx
