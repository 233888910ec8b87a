#include "steps/layers/packing.h"

#include <algorithm>
#include <atomic>

namespace sx {
namespace {

// Packs a panel whose columns belong to several of the layer's groups, `merged` to one of ours.
void pack_with_zeros(const Layer& layer, kernels::Weights weights, i64 first_col, i64 merged,
                     float* panel) {
  const i64 own = layer.depth(), outputs = layer.out_channels / layer.groups;
  std::vector<float> spread(weights.cols * merged * own);
  for (i64 col = 0; col < weights.cols; ++col) {
    const i64 group = (first_col + col) / outputs % merged;
    // Scaled here, since zero times an infinite scale is not zero.
    const float scale = weights.scale ? weights.scale[col] : 1;
    for (i64 at = 0; at < own; ++at)
      spread[(col * merged + group) * own + at] = weights.data[col * own + at] * scale;
  }
  weights.data = spread.data();
  weights.scale = nullptr;
  weights.depth *= merged;
  weights.col_stride *= merged;
  cpu_kernels().gemm.pack(weights, panel);
}

}  // namespace

bool can_pack(const Builder& builder, const Layer& layer, const kernels::Types& types) {
  return !layer.transposed && builder.is_constant(layer.weight) &&
         builder.type(layer.data).dtype == types.input &&
         builder.type(layer.weight).dtype == types.weights;
}

std::vector<float> channel_values(Builder& builder, int value, i64 channels) {
  if (value == kAbsent) return {};
  const Builder::Constant values = builder.constant(value);
  if (elements(builder.dims(value)) == 1) return std::vector<float>(channels, *values.data);
  return {values.data, values.data + channels};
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
  kernels::Weights weights{weights_.data + outputs.begin * depth_ + inputs.begin * taps_,
                           outputs.size(),
                           inputs.size(),
                           depth_,
                           taps_,
                           taps_};
  if (!scale_.empty()) weights.scale = &scale_[outputs.begin];
  return weights;
}

PackedPanels::PackedPanels(Builder& builder, const Layer& layer, i64 groups)
    : depth(layer.in_channels / groups * layer.taps()) {
  const i64 group_out = layer.out_channels / groups, merged = layer.groups / groups;
  for (i64 group = 0; group < groups; ++group) panels.add(group * group_out, group_out);
  // One float follows the weights: non-zero if one of them is not finite.
  const i64 floats = panels.padded_cols() * depth;
  place_ = packed_weights(builder, layer, "direct", floats + 1, [&](float* packed) {
    const LayerWeights weights(builder, layer);
    std::atomic<bool> finite{true};
    parallel_for(builder.threads(), panels.size(), [&](Range some) {
      for (i64 index = some.begin; index < some.end; ++index) {
        const Panel& panel = panels[index];
        const kernels::Weights part = weights.part({panel.col, panel.col + panel.cols},
                                                   {0, layer.in_channels / layer.groups});
        float* to = packed + panel.before * depth;
        merged > 1 ? pack_with_zeros(layer, part, panel.col, merged, to)
                   : cpu_kernels().gemm.pack(part, to);
        if (!cpu_kernels().all_finite(to, depth * panel.padded)) finite = false;
      }
    });
    packed[floats] = !finite;
  });
}

}  // namespace sx
