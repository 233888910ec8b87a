// Convolutions, deconvolutions and dense layers in one description, and the ways to compute them.
#pragma once

#include "steps/elementwise.h"
#include "steps/layers/panels.h"

namespace sx {

// A dense layer has no spatial axes.
struct Layer {
  int data, weight, bias, scale;  // values; `scale` multiplies each output channel before `bias`
  bool transposed = false;
  i64 batch, groups = 1, in_channels, out_channels;
  Dims in, out, kernel, stride, dilation, pad_begin, pad_end;
  Order in_order, out_order;  // channels innermost
  Links pre, post;

  i64 axes() const { return static_cast<i64>(kernel.size()); }
  i64 taps() const { return elements(kernel); }
  i64 rows() const { return batch * elements(out); }
  i64 depth() const { return in_channels / groups * taps(); }
  double flops() const {
    return 2.0 * batch * elements(transposed ? in : out) * out_channels * depth();
  }
  std::string key(const std::string& format) const {
    return text(format, ' ', weight, ' ', scale, ' ', groups, ' ', transposed);
  }
  bool depthwise() const { return groups == in_channels && groups == out_channels; }
  bool padded() const { return !all(pad_begin, 0) || !all(pad_end, 0); }
  static bool all(const Dims& sizes, i64 value) {
    return std::all_of(sizes.begin(), sizes.end(), [=](i64 size) { return size == value; });
  }
  static bool unit(const Dims& sizes) { return all(sizes, 1); }
  bool pointwise() const { return unit(kernel) && unit(stride) && !padded(); }
};

Layer read_layer(const Step& step, const Dims& data, const Dims& weight);

// A constant with one number for all channels, or one each.
class ChannelValues {
 public:
  ChannelValues(Builder& builder, int value, float absent);
  float operator[](i64 channel) const {
    return values_.data ? values_.data[each_ ? channel : 0] : absent_;
  }

 private:
  Builder::Constant values_;
  bool each_;
  float absent_;
};

// The bias, followed by enough zeros for a whole vector to be loaded from any channel.
Place packed_bias(Builder& builder, const Layer& layer);
// Weights in panels, a row for each tap and each of a group's `group_in` input channels. One float
// follows: non-zero if some weight is not finite, so that zero times it must be computed.
Place pack_panels(Builder& builder, const Layer& layer, const std::vector<Panel>& panels,
                  i64 group_in);
inline bool all_finite(const float* packed, const std::vector<Panel>& panels, i64 depth) {
  return packed[padded_columns(panels) * depth] == 0;
}
// The input after `pre`, with channels innermost and one stride between pixels.
Tensor input_rows(Builder& builder, const Layer& layer);

// Each gives nothing, and emits nothing, for a layer that it cannot compute.
std::optional<Tensor> build_onednn(Builder& builder, const Layer& layer, bool blocked,
                                   bool last_resort);
std::optional<Tensor> build_direct(Builder& builder, const Layer& layer);
std::optional<Tensor> build_gemv(Builder& builder, const Layer& layer);
std::optional<Tensor> build_depthwise(Builder& builder, const Layer& layer);
std::optional<Tensor> build_winograd(Builder& builder, const Layer& layer, int tile);

// Winograd's weights are up to four times as large. Where they would add much memory for few
// tiles, the plain ones are kept and transformed on each call.
bool transforms_on_the_fly(const Layer& layer, i64 tiles, i64 points);

// The algorithms to try for a layer, the most promising first.
std::vector<std::string> ranked_algorithms(const Layer& layer, const BuildRequest& request);
std::string tuning_key(const Layer& layer, int threads);

}  // namespace sx
