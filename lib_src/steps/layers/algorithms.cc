#include "steps/layers/algorithms.h"

#include "compile/tuning.h"
#include "onednn/algorithms.h"

namespace sx {
namespace {

using Algorithm = AlgorithmFor<Layer>;

// Of two that cost the same, the earlier is taken.
constexpr Algorithm kAlgorithms[] = {
    {"onednn", with<onednn_applies, false>, nullptr, with<build_onednn, false>},
    {"blocked", with<onednn_applies, true>, nullptr, with<build_onednn, true>},
    {"direct", direct_applies, direct_cost, build_direct},
    {"gemv", gemv_applies, gemv_cost, build_gemv},
    {"depthwise", depthwise_applies, depthwise_cost, build_depthwise},
    {"grouped", grouped_applies, grouped_cost, build_grouped},
    {"winograd2", with<winograd_applies, 2>, with<winograd_cost, 2>, with<build_winograd, 2>},
    {"winograd4", with<winograd_applies, 4>, with<winograd_cost, 4>, with<build_winograd, 4>},
    {"phases", phases_applies, phases_cost, with<build_phases, false>},
    {"narrow", narrow_applies, narrow_cost, with<build_phases, true>},
    {"repacking", repacking_applies, phases_cost, build_repacking},
};
constexpr const Algorithm &kGeneral = kAlgorithms[0], &kBlocked = kAlgorithms[1];

}  // namespace

std::vector<std::string> requested_algorithms(const BuildRequest& request, const std::string& key) {
  std::vector<std::string> names = {request.algorithm};
  if (request.plan.tuned) names.push_back(tuned_algorithm(key));
  if (request.plan.layout == Layout::blocked) names.push_back(kBlocked.name);
  if (!prefers_own_kernels(request.plan)) names.push_back(kGeneral.name);
  return names;
}

std::vector<std::string> algorithm_names() {
  std::vector<std::string> names;
  for (const Algorithm& algorithm : kAlgorithms) {
    if (has_onednn() || (&algorithm != &kGeneral && &algorithm != &kBlocked))
      names.push_back(algorithm.name);
  }
  return names;
}

std::string tuning_key(const Layer& layer, int threads) {
  return text(layer.transposed ? "deconv" : "conv", " n=", layer.batch, " c=", layer.in_channels,
              " k=", layer.out_channels, " g=", layer.groups, " in=", layer.in,
              " kernel=", layer.kernel, " stride=", layer.stride, " dilation=", layer.dilation,
              " pad=", layer.pad_begin, layer.pad_end, " threads=", threads);
}

Tensor build_best(Builder& builder, const Layer& layer) {
  const std::string key = tuning_key(layer, builder.threads());
  std::vector<std::string> names = requested_algorithms(builder.request, key);
  if (onednn_is_faster(builder, layer)) names.push_back(kGeneral.name);
  const Algorithm& algorithm = choose(builder, layer, kAlgorithms, names);
  builder.note_choice(key, algorithm.name);
  return algorithm.build(builder, layer);
}

}  // namespace sx
