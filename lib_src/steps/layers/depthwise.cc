// Two-dimensional convolutions with one filter for each channel: alone, or row by row between the
// pointwise layers that expand and project, so that the wide tensors never leave the cache.
#include "steps/layers/layer.h"
#include "steps/layers/multiplier.h"

namespace sx {
namespace {

constexpr i64 kMaxKernelRows = 32;
// A row must be long enough for a matrix product, and its weights must stay in cache.
constexpr i64 kMinFusedWidth = 24, kMaxFusedWeights = 80 << 10;

struct Depthwise {
  Layer layer;
  Place weights, bias;

  Depthwise(Builder& builder, const Layer& described)
      : layer(described), bias(packed_bias(builder, layer)) {
    const i64 padded = round_up(layer.out_channels, cpu_kernels().lanes), taps = layer.taps();
    weights = builder.packed(layer.key("depthwise"), taps * padded, [&](float* packed) {
      const Builder::Constant values = builder.constant(layer.weight);
      const ChannelValues scale(builder, layer.scale, 1);
      for (i64 channel = 0; channel < layer.out_channels; ++channel) {
        for (i64 tap = 0; tap < taps; ++tap)
          packed[tap * padded + channel] = values.data[channel * taps + tap] * scale[channel];
      }
    });
  }

  // Rows are counted through the whole batch; source(row) gives the address of one.
  template <class Source>
  void row(const Frame& frame, i64 index, Source source, i64 from, const Epilogue& epilogue,
           float* dst, i64 to) const {
    const float* rows[kMaxKernelRows];
    const i64 image = index / layer.out[0],
              top = index % layer.out[0] * layer.stride[0] - layer.pad_begin[0];
    for (i64 r = 0; r < layer.kernel[0]; ++r) {
      const i64 y = top + r * layer.dilation[0];
      rows[r] = y < 0 || y >= layer.in[0] ? nullptr : source(image * layer.in[0] + y);
    }
    const i64 width = layer.out[1];
    cpu_kernels().depthwise({rows, layer.kernel[0], layer.kernel[1], layer.stride[1],
                             layer.dilation[1], layer.pad_begin[1], layer.in[1], from,
                             frame[weights], dst, width, to, layer.out_channels,
                             epilogue.finish(frame, frame[bias])});
    if (epilogue.chain.empty()) return;
    BoundChain::apply(epilogue.chain.resolve(frame),
                      {dst, to, dst, to, width, layer.out_channels, index * width, 0});
  }
};

struct Pointwise {
  i64 depth, width;
  std::vector<Panel> panels;
  Place weights, bias;
  Epilogue epilogue;

  Pointwise(Builder& builder, const Layer& layer, Epilogue post)
      : depth(layer.in_channels),
        width(layer.out[1]),
        bias(packed_bias(builder, layer)),
        epilogue(std::move(post)) {
    add_panels(panels, 0, layer.out_channels);
    weights = pack_panels(builder, layer, panels, depth);
  }

  void row(const Frame& frame, i64 index, const float* src, i64 from, float* dst, i64 to) const {
    kernels::Gemm gemm{src,     from, nullptr, nullptr, 1,  depth,   nullptr,
                       nullptr, to,   width,   0,       {}, nullptr, 0};
    const i64 count = static_cast<i64>(panels.size());
    const Multiplier multiplier(gemm, count, all_finite(frame[weights], panels, depth));
    for (i64 at = 0, group; at < count; at += group) {
      const Panel& panel = panels[at];
      group = multiplier.group(panels, {at, count});
      gemm.b = frame[weights] + panel.before * depth;
      gemm.c = dst + panel.col;
      gemm.cols = panel.cols * group;
      gemm.finish = epilogue.finish(frame, frame[bias] + panel.col);
      if (gemm.finish.addend)
        gemm.finish.addend += index * width * epilogue.addend_stride + panel.col;
      multiplier.run(gemm, depth);
    }
    if (epilogue.chain.empty()) return;
    const i64 cols = panels.back().col + panels.back().cols;
    BoundChain::apply(epilogue.chain.resolve(frame),
                      {dst, to, dst, to, width, cols, index * width, 0});
  }
};

bool suits_kernel(const Layer& layer) {
  return layer.axes() == 2 && layer.depthwise() && layer.kernel[0] <= kMaxKernelRows;
}

// Finds the steps that run together. Each asks, and all must get the same answer.
class Finder {
 public:
  explicit Finder(Builder& builder) : builder_(builder) {}

  Layer layer(const Step& step) const {
    return read_layer(step, builder_.dims(step.input(0)), builder_.dims(step.input(1)));
  }

  // The pointwise step that follows a depthwise one, if the two run together.
  const Step* projection(const Step* middle) const {
    if (!is_layer(middle) || !stays_in_cache(*middle)) return nullptr;
    const Layer described = layer(*middle);
    const Step* next = builder_.only_reader(middle->value);
    const bool suits = suits_kernel(described) && described.groups > 1 &&
                       described.dilation[0] == 1 && described.out[1] >= kMinFusedWidth;
    return suits && is_pointwise(next) ? next : nullptr;
  }

  const Step* expansion(const Step& middle) const {
    const Step* first = producer(middle);
    const bool suits = is_pointwise(first) && stays_in_cache(*first) &&
                       builder_.only_reader(first->value) == &middle;
    return suits && projection(producer(*first)) != first ? first : nullptr;
  }

  const Step* producer(const Step& step) const {
    return builder_.request.plan.producer(step.input(0));
  }

 private:
  bool is_layer(const Step* step) const {
    if (!step || step->kind != "conv" || !step->pre.empty() || builder_.is_constant(step->value))
      return false;
    const auto fixed = [&](int value) { return builder_.is_constant(value); };
    return std::all_of(step->inputs.begin() + 1, step->inputs.end(), fixed) &&
           elements(builder_.dims(step->value)) > 0;
  }

  bool is_pointwise(const Step* step) const {
    if (!is_layer(step)) return false;
    const Layer described = layer(*step);
    return described.axes() == 2 && described.pointwise() && described.groups == 1 &&
           described.in_channels * described.out_channels <= kMaxFusedWeights;
  }

  bool stays_in_cache(const Step& step) const {
    const Dims by_channel = {builder_.dims(step.input(1))[0]};
    return std::all_of(step.post.begin(), step.post.end(), [&](const Link& link) {
      return link.operand == kAbsent || (builder_.is_constant(link.operand) && link.axis == 1 &&
                                         builder_.dims(link.operand) == by_channel);
    });
  }

  Builder& builder_;
};

Tensor build_fused(Builder& builder, const Finder& finder, const Step* first, const Step& middle,
                   const Step& last) {
  const Order order = channels_last(4);
  const Tensor input = builder.rows((first ? *first : middle).input(0), order);
  const i64 from = *row_stride(input, order);
  std::optional<Pointwise> expand;
  if (first)
    expand.emplace(builder, finder.layer(*first),
                   Epilogue(builder, first->post, builder.dims(first->value), order));
  const Depthwise filter(builder, finder.layer(middle));
  const Epilogue activation(builder, middle.post, builder.dims(middle.value), order);
  // The addend is often the input, whose rows another thread still needs.
  const Pointwise project(builder, finder.layer(last),
                          Epilogue(builder, last.post, order, true, false));
  const Layer& layer = filter.layer;
  const i64 stride = round_up(layer.groups, 16), line = layer.in[1] * stride,
            ring = first ? layer.kernel[0] : 0;
  const i64 each = ring * line + layer.out[1] * stride;
  const Place scratch = builder.scratch(builder.threads() * each);
  const double flops =
      (first ? finder.layer(*first).flops() : 0) + layer.flops() + finder.layer(last).flops();
  builder.emit(
      text("separable ", cpu_kernels().name), flops, [=](const Frame& frame, const Team& team) {
        float *expanded = frame[scratch] + team.index * each, *filtered = expanded + ring * line;
        i64 newest = -1;
        const auto source = [&](i64 row) -> const float* {
          const float* src = frame[input.place] + row * layer.in[1] * from;
          if (!expand) return src;
          float* slot = expanded + row % ring * line;
          if (row > newest) expand->row(frame, newest = row, src, from, slot, stride);
          return slot;
        };
        const Epilogue& epilogue = project.epilogue;
        i64 row = 0;
        team.balance(layer.batch * layer.out[0], [&](Range rows) {
          if (rows.begin != row) newest = -1;
          for (row = rows.begin; row < rows.end; ++row) {
            filter.row(frame, row, source, expand ? stride : from, activation, filtered, stride);
            project.row(frame, row, filtered, stride,
                        frame[epilogue.result.place] + row * layer.out[1] * epilogue.stride,
                        epilogue.stride);
          }
        });
      });
  return apply_links(builder, project.epilogue.result, project.epilogue.rest);
}

}  // namespace

std::optional<Tensor> build_depthwise(Builder& builder, const Layer& layer) {
  if (!suits_kernel(layer)) return std::nullopt;
  const Tensor input = input_rows(builder, layer);
  const i64 from = *row_stride(input, layer.in_order);
  const Depthwise filter(builder, layer);
  const Epilogue epilogue(builder, layer.post, layer.out_order, false);
  builder.emit(text("depthwise ", cpu_kernels().name), layer.flops(),
               [=](const Frame& frame, const Team& team) {
                 const auto source = [&](i64 row) {
                   return frame[input.place] + row * layer.in[1] * from;
                 };
                 team.balance(layer.batch * layer.out[0], [&](Range rows) {
                   for (i64 row = rows.begin; row < rows.end; ++row) {
                     filter.row(frame, row, source, from, epilogue,
                                frame[epilogue.result.place] + row * layer.out[1] * epilogue.stride,
                                epilogue.stride);
                   }
                 });
               });
  return apply_links(builder, epilogue.result, epilogue.rest);
}

std::optional<Tensor> build_separable(Builder& builder, const Step& step) {
  if (!prefers_own_kernels(builder.request.plan)) return std::nullopt;
  const Finder finder(builder);
  if (const Step* last = finder.projection(&step)) return builder.defer(*last);
  if (const Step* middle = finder.producer(step); finder.projection(middle) == &step) {
    return build_fused(builder, finder, finder.expansion(*middle), *middle, step);
  }
  const Step* middle = builder.only_reader(step.value);
  const Step* last = finder.projection(middle);
  if (last && finder.expansion(*middle) == &step) return builder.defer(*last);
  return std::nullopt;
}

}  // namespace sx
