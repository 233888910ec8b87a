// Which algorithm computes a layer.
#include "compile/tuning.h"
#include "platform/cpu.h"
#include "steps/layers/layer.h"

namespace sx {
namespace {

// Estimated time in vector multiply-adds. Weights arrive from memory while the sums are formed,
// so whichever of the two is slower counts.
double estimate(const Layer& layer, i64 tile) {
  constexpr double kPerWeight = 0.9, kPerTransformed = 14;
  const double lanes = static_cast<double>(cpu_kernels().lanes);
  double rows = static_cast<double>(layer.batch), points = 1;
  for (i64 axis = 0; axis < layer.axes(); ++axis) {
    const i64 size = layer.kernel[axis] > 1 ? tile : 1;
    rows *= static_cast<double>(divide_up(layer.out[axis], size));
    points *= static_cast<double>(size + layer.kernel[axis] - 1);
  }
  const double in = static_cast<double>(layer.in_channels),
               out = static_cast<double>(layer.out_channels);
  const bool on_the_fly =
      transforms_on_the_fly(layer, static_cast<i64>(rows), static_cast<i64>(points));
  const double products =
      points * in * out * (on_the_fly ? (1.25 * rows + 5) / 16 : std::max(rows / 16, kPerWeight));
  const double vectors =
      static_cast<double>(divide_up(layer.in_channels, cpu_kernels().lanes)) * lanes + out;
  return products + (tile > 1 ? rows * points * vectors * kPerTransformed / 16 : 0);
}

std::vector<std::string> by_estimate(const Layer& layer) {
  if (layer.transposed) return {"onednn"};
  if (layer.groups > 1) return {"depthwise", "direct"};
  if (layer.rows() == 1) return {"gemv", "direct"};
  std::vector<std::pair<double, std::string>> costs = {{estimate(layer, 1), "direct"},
                                                       {estimate(layer, 2), "winograd2"},
                                                       {estimate(layer, 4), "winograd4"}};
  std::stable_sort(costs.begin(), costs.end());
  return {costs[0].second, costs[1].second, costs[2].second};
}

}  // namespace

std::vector<std::string> ranked_algorithms(const Layer& layer, const BuildRequest& request) {
  std::vector<std::string> ranked;
  if (!request.algorithm.empty()) ranked.push_back(request.algorithm);
  if (request.plan.tuned) ranked.push_back(tuned_algorithm(tuning_key(layer, request.threads)));
  if (request.plan.layout == Layout::blocked) ranked.push_back("blocked");
  if (!prefers_own_kernels(request.plan)) ranked.push_back("onednn");
  for (const std::string& algorithm : by_estimate(layer)) ranked.push_back(algorithm);
  ranked.push_back("onednn");
  return ranked;
}

std::string tuning_key(const Layer& layer, int threads) {
  return text(layer.transposed ? "deconv" : "conv", " n=", layer.batch, " c=", layer.in_channels,
              " k=", layer.out_channels, " g=", layer.groups, " in=", layer.in,
              " kernel=", layer.kernel, " stride=", layer.stride, " dilation=", layer.dilation,
              " pad=", layer.pad_begin, layer.pad_end, " threads=", threads);
}

}  // namespace sx
