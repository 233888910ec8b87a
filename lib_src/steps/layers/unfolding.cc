#include "steps/layers/unfolding.h"

#include <cmath>
#include <cstring>

namespace sx {
namespace {

using kernels::Fn;

// A bias cancels sums of its own size, and leaves their rounding behind. Up to here, that is below
// 1e-5 of a normalised result.
constexpr float kMaxBias = 64;
// Beyond it, scaled weights may overflow where their sum would not.
constexpr float kMaxScale = 0x1p60f;

bool exceeds(Builder& builder, int value, float limit) {
  const Builder::Constant numbers = builder.constant(value);
  if (!numbers.data) return false;
  if (numbers.owner)
    builder.owned(numbers.owner);  // so that other shapes need not compute it again
  return !std::all_of(numbers.as<float>(), numbers.as<float>() + elements(builder.dims(value)),
                      [=](float number) { return std::fabs(number) <= limit; });
}

// Whole numbers, or small ones over one power of two, and not only zeros. No trained filter is, and
// its first weight shows that. A short one that was trained in 16 bits may seem so by chance.
bool is_whole(const float* weights, i64 count) {
  const float most = static_cast<float>(std::clamp<i64>(32 * count, 256, 1 << 16));
  float largest = 0, denominator = 1;
  for (i64 at = 0; at < count; ++at) {
    const float size = std::fabs(weights[at]);
    if (!std::isfinite(size) || (size > 0 && size < 0x1p-32f)) return false;
    std::uint32_t bits;
    std::memcpy(&bits, &size, sizeof bits);
    if (size < 0x1p16f && (bits & 0xff)) return false;  // over 16 digits, as nearly all have
    largest = std::max(largest, size);
    while (size * denominator != std::trunc(size * denominator)) denominator *= 2;
    if (denominator > 1 && largest * denominator >= most) return false;
  }
  return largest > 0;
}

// Whether some filters ignore a channel that others read. Pruning weight by weight leaves a few
// such gaps by chance, among many more single zeros.
bool are_selective(const float* weights, i64 filters, i64 channels, i64 taps) {
  const auto are_zero = [](const float* first, i64 count) {
    return std::all_of(first, first + count, [](float weight) { return weight == 0; });
  };
  std::vector<i64> ignoring(channels);
  i64 live = 0, single_zeros = 0, gaps = 0, most_gaps = 0;
  for (i64 filter = 0; filter < filters; ++filter, weights += channels * taps) {
    if (are_zero(weights, channels * taps)) continue;
    ++live;
    i64 own = 0;
    for (i64 channel = 0; channel < channels; ++channel) {
      if (weights[channel * taps] != 0) continue;
      are_zero(weights + channel * taps, taps) ? (++ignoring[channel], ++own) : ++single_zeros;
    }
    most_gaps = std::max(most_gaps, own);
  }
  const i64 unread = std::count(ignoring.begin(), ignoring.end(), live);
  for (i64 count : ignoring) gaps += count < live ? count : 0;
  return gaps > 0 && (gaps > single_zeros || 2 * (most_gaps - unread) >= channels - unread);
}

// Signs that a person wrote some filter.
struct Designed {
  // It counts pixels or compares neighbours. MXNet's sums of whole numbers are exact, and whatever
  // reads them, here or in the user's code, may rely on that.
  bool whole;
  // It reads a mask, say, beside an image. Winograd's guard judges by all the channels.
  bool selective;
};

Designed inspect_filters(Builder& builder, const Layer& layer) {
  const auto block = builder.request.shared.get(text("designed ", layer.weight), [&] {
    const Builder::Constant weights = builder.constant(layer.weight);
    const Dims& dims = builder.dims(layer.weight);
    const i64 taps = layer.taps(), length = dims[1] * taps;
    const auto found = std::make_shared<Block>(sizeof(Designed));
    Designed& designed = *found->data<Designed>() = {};
    for (i64 index = 0; index < dims[0] && !designed.whole; ++index)
      designed.whole = is_whole(weights.as<float>() + index * length, length);
    designed.selective = taps > 1 && are_selective(weights.as<float>(), dims[0], dims[1], taps);
    return found;
  });
  builder.owned(block);
  return *block->data<Designed>();
}

// A plan computes a scale by applying the model's own products and quotients to the number 1.
const Step* derivation_of(int scale, const Plan& plan) {
  const Step* step = plan.producer(scale);
  const auto scales = [](const FusedOp& op) {
    return (op.fn == Fn::mul || op.fn == Fn::div) && !op.axis;
  };
  const bool fits =
      step && step->kind == "map" && std::all_of(step->post.begin(), step->post.end(), scales);
  return fits ? step : nullptr;
}

FusedOps scale_and_bias_ops(Builder& builder, const Layer& layer) {
  const i64 axis = layer.out_order.back();
  const Step* derivation = derivation_of(layer.scale, builder.request.plan);
  const auto is_one = [&](int value) {
    return builder.is_constant(value) && builder.dims(value) == Dims{1} &&
           *builder.constant(value).as<float>() == 1;
  };
  FusedOps ops;
  if (derivation && is_one(derivation->input(0))) {
    ops = derivation->post;
  } else if (layer.scale != kAbsent) {
    ops.push_back({Fn::mul, 0, 0, layer.scale, {}});
  }
  if (layer.bias != kAbsent) ops.push_back({Fn::add, 0, 0, layer.bias, {}});
  for (FusedOp& op : ops) {
    if (op.operand != kAbsent) op.axis = axis;
  }
  return ops;
}

}  // namespace

size_t most_unfolded_ops(const Step& step, const Plan& plan) {
  if (!step.folded.empty()) return step.folded.size();
  const Step* derivation = step.has(3) ? derivation_of(step.input(3), plan) : nullptr;
  return step.has(2) + std::max<size_t>(step.has(3), derivation ? derivation->post.size() : 0);
}

void unfold(const Step& step, Builder& builder, Layer& layer) {
  if (builder.is_constant(layer.weight) && builder.is_constant(layer.scale) &&
      builder.is_constant(layer.bias)) {
    const bool has_folded = layer.scale != kAbsent || builder.request.plan.producer(layer.bias);
    const auto [whole, selective] =
        has_folded || layer.taps() > 1 ? inspect_filters(builder, layer) : Designed{};
    const bool cancels = exceeds(builder, layer.bias, kMaxBias);
    layer.plain_sums = whole || selective || cancels;
    const bool differs = (whole && has_folded) || (cancels && !step.folded.empty()) ||
                         exceeds(builder, layer.scale, kMaxScale);
    if (!differs) return;
  }
  const FusedOps ops = step.folded.empty() ? scale_and_bias_ops(builder, layer) : step.folded;
  layer.post.insert(layer.post.begin(), ops.begin(), ops.end());
  layer.scale = layer.bias = kAbsent;
}

}  // namespace sx
