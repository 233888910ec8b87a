// A layer's constants, on their way into the layouts that kernels ask for.
#pragma once

#include "steps/layers/layer.h"
#include "steps/layers/panels.h"

namespace sx {

// Whether a kernel of these types can compute the layer, from weights that are packed once.
bool can_pack(const Builder& builder, const Layer& layer, const kernels::Types& types);

// A constant with one number for all channels or one each, as one each. Empty if it is absent.
std::vector<float> channel_values(Builder& builder, int value, i64 channels);

// A float32 constant as it is stored: the narrow tensor that it only widens, where this CPU has
// products for that type, and else itself.
struct StoredWeights {
  StoredWeights(const Builder& builder, int weights, bool may_be_narrow);

  int value;
  const kernels::Products* products = &cpu_kernels();

  i64 element_bytes() const { return size_of(products->gemm.types.weights); }
};

// `count` floats that `fill` makes of the layer's weights and scales. All layers and programs with
// the same weights and `format` share them.
template <class Fill>
Place packed_weights(Builder& builder, const Layer& layer, const std::string& format, i64 count,
                     const Fill& fill) {
  return builder.packed_from({layer.weight, layer.scale},
                             text(format, ' ', layer.groups, ' ', layer.transposed), count, fill);
}

// The bias, followed by enough zeros for a whole vector to be loaded from any channel.
Place packed_bias(Builder& builder, const Layer& layer);

// A layer's weights and scales, as a kernel's `pack` takes them.
class LayerWeights {
 public:
  LayerWeights(Builder& builder, const Layer& layer);
  // Some output channels, and some of the input channels of their group.
  kernels::Weights part(Range outputs, Range inputs) const;

 private:
  Builder::Constant weights_;
  std::vector<float> scale_;
  i64 depth_, taps_;
};

// Weights for all of a `Products`, with a row for each tap and each input channel of a group.
class PackedPanels {
 public:
  PackedPanels(Builder& builder, const Layer& layer);

  struct View {
    const kernels::Products& products;
    const char* data;
    i64 depth, element_bytes;
    bool finite;  // if not, zero times a weight must be computed

    const void* at(const Panel& panel, i64 row = 0) const {
      return data + (panel.before * depth + row * panel.padded) * element_bytes;
    }
  };

  void declare(Operation& operation) const { operation.reads(place_); }
  View view(const Frame& frame) const {
    const char* data = frame.read<char>(place_);
    return {*stored.products, data, depth, stored.element_bytes(), !data[bytes()]};
  }
  i64 bytes() const { return panels.padded_cols() * depth * stored.element_bytes(); }

  StoredWeights stored;
  Panels panels;
  i64 depth;

 private:
  Place place_;
};

}  // namespace sx
