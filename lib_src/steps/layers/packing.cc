#include "steps/layers/packing.h"

#include <algorithm>
#include <atomic>

namespace sx {
namespace {

bool all_finite(const void* weights, i64 count, DType dtype) {
  if (dtype == kFloat32) return cpu_kernels().all_finite(static_cast<const float*>(weights), count);
  constexpr int kExponent = 0x7c00;  // of a float16
  const auto* const bits = static_cast<const Half*>(weights);
  int suspect = 0;
#pragma omp simd reduction(| : suspect)
  for (i64 i = 0; i < count; ++i) suspect |= (static_cast<int>(bits[i]) & kExponent) == kExponent;
  return !suspect;
}

// Puts float32 panels back in the order of a layer's weight.
struct Unpacker {
  std::shared_ptr<const Block> packed;
  Panels panels;
  i64 depth, taps;

  void operator()(float* to) const {
    std::vector<float> by_tap;
    for (i64 index = 0; index < panels.size(); ++index) {
      const Panel& panel = panels[index];
      cpu_kernels().transpose({packed->data() + panel.before * depth, panel.padded,
                               to + panel.col * depth, depth, panel.cols, depth, 0, 0});
      for (i64 col = 0; taps > 1 && col < panel.cols; ++col) {
        float* const column = to + (panel.col + col) * depth;
        by_tap.assign(column, column + depth);
        for (i64 tap = 0, channels = depth / taps; tap < taps; ++tap) {
          for (i64 k = 0; k < channels; ++k) column[k * taps + tap] = by_tap[tap * channels + k];
        }
      }
    }
  }
};

}  // namespace

StoredWeights::StoredWeights(const Builder& builder, int weights, bool may_be_narrow)
    : value(weights) {
  const Step* cast = builder.request.plan.producer(weights);
  if (!may_be_narrow || !cast || cast->kind != "cast" || !cast->post.empty()) return;
  for (const kernels::Products& row : cpu_kernels().narrow_products) {
    if (row.gemm.types.weights == builder.type(cast->input(0)).dtype)
      value = cast->input(0), products = &row;
  }
}

bool can_pack(const Builder& builder, const Layer& layer, const kernels::Types& types) {
  return !layer.transposed && builder.is_constant(layer.weight) &&
         builder.type(layer.data).dtype == types.input &&
         builder.type(layer.weight).dtype == types.weights;
}

std::vector<float> channel_values(Builder& builder, int value, i64 channels) {
  if (value == kAbsent) return {};
  const Builder::Constant constant = builder.constant(value);
  const float* const values = constant.as<float>();
  if (elements(builder.dims(value)) == 1) return std::vector<float>(channels, *values);
  return {values, values + channels};
}

Place packed_bias(Builder& builder, const Layer& layer) {
  return builder.packed(text("bias ", layer.bias), layer.out_channels + 16, [&](float* packed) {
    const std::vector<float> bias = channel_values(builder, layer.bias, layer.out_channels);
    std::copy(bias.begin(), bias.end(), packed);
  });
}

LayerWeights::LayerWeights(Builder& builder, const Layer& layer)
    : weights_(builder.constant(layer.weight)),
      scale_(channel_values(builder, layer.scale, layer.out_channels)),
      depth_(layer.depth()),
      taps_(layer.taps()) {}

kernels::Weights LayerWeights::part(Range outputs, Range inputs) const {
  const i64 first = outputs.begin * depth_ + inputs.begin * taps_;
  kernels::Weights weights{weights_.as<char>() + first * size_of(weights_.dtype),
                           outputs.size(),
                           inputs.size(),
                           depth_,
                           taps_,
                           taps_};
  if (!scale_.empty()) weights.scale = &scale_[outputs.begin];
  weights.trained = true;
  return weights;
}

PackedPanels::PackedPanels(Builder& builder, const Layer& layer)
    // A convolution uses each weight many times, and so would only lose by widening it each time.
    : stored(builder, layer.weight, layer.scale == kAbsent && layer.axes() == 0),
      depth(layer.depth()) {
  const i64 group_out = layer.out_channels / layer.groups;
  for (i64 group = 0; group < layer.groups; ++group) panels.add(group * group_out, group_out);
  Layer source = layer;
  source.weight = stored.value;
  const kernels::Kernel<kernels::Gemm>& gemm = stored.products->gemm;
  // One byte follows the weights: non-zero if one of them is not finite.
  place_ = packed_weights(builder, source, "panels", bytes() / 4 + 1, [&](float* floats) {
    char* const packed = reinterpret_cast<char*>(floats);
    const LayerWeights weights(builder, source);
    std::atomic<bool> finite{true};
    parallel_for(builder.threads(), panels.size(), [&](Range some) {
      for (i64 index = some.begin; index < some.end; ++index) {
        const Panel& panel = panels[index];
        const kernels::Weights part = weights.part({panel.col, panel.col + panel.cols},
                                                   {0, layer.in_channels / layer.groups});
        void* const to = packed + panel.before * depth * stored.element_bytes();
        gemm.pack(part, to);
        if (!all_finite(to, depth * panel.padded, gemm.types.weights)) finite = false;
      }
    });
    packed[bytes()] = !finite;
  });
  const float* const plain = builder.frozen_data(layer.weight);
  if (plain && builder.request.plain) {
    builder.request.plain->offer(plain, layer.out_channels, depth,
                                 channel_values(builder, layer.scale, layer.out_channels),
                                 Unpacker{builder.block_at(place_), panels, depth, layer.taps()});
  }
}

}  // namespace sx
