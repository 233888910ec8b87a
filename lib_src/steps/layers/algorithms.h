// The ways to compute a layer. Each is a file, and a row of the table in algorithms.cc.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "steps/layers/layer.h"

namespace sx {

template <class Layer>
struct AlgorithmFor {
  const char* name;  // saved in tuning files, so it never changes
  bool (*applies)(const Builder&, const Layer&);
  // One core's time in cycles, roughly, for a layer that it applies to. Null for an algorithm that
  // runs only where an option or a tuning file asks for it, or nothing else applies.
  double (*cost)(const Layer&);
  // Emits the operations, the post-ops' included.
  Tensor (*build)(Builder&, const Layer&);
};

// A function with its last argument fixed.
template <auto Function, auto Last, class... Arguments>
auto with(Arguments... arguments) {
  return Function(arguments..., Last);
}

// Those of this build.
std::vector<std::string> algorithm_names();
// Tuning files are keyed by this text, so it never changes.
std::string tuning_key(const Layer& layer, int threads);
// Builds the layer with the algorithm that was asked for, else with the cheapest.
Tensor build_best(Builder& builder, const Layer& layer);

// What the tuner, the tuning file and the options ask for, in that order.
std::vector<std::string> requested_algorithms(const BuildRequest& request, const std::string& key);

// The first requested one that applies, else the cheapest, else the first row.
template <class Layer, size_t Count>
const AlgorithmFor<Layer>& choose(const Builder& builder, const Layer& layer,
                                  const AlgorithmFor<Layer> (&table)[Count],
                                  const std::vector<std::string>& requested) {
  for (const std::string& name : requested) {
    for (const auto& algorithm : table) {
      if (name == algorithm.name && algorithm.applies(builder, layer)) return algorithm;
    }
  }
  const AlgorithmFor<Layer>* best = nullptr;
  for (const auto& algorithm : table) {
    if (!algorithm.cost || !algorithm.applies(builder, layer)) continue;
    if (!best || algorithm.cost(layer) < best->cost(layer)) best = &algorithm;
  }
  return best ? *best : table[0];
}

// The cycles that it takes to multiply `rows` by one weight. Weights arrive from memory while the
// sums are formed, so whichever of the two is slower counts.
constexpr double kProductsEachCycle = 16, kCyclesToFetchWeight = 0.9;
inline double cycles_for_weight(double rows) {
  return std::max(rows / kProductsEachCycle, kCyclesToFetchWeight);
}

bool direct_applies(const Builder&, const Layer&);
double direct_cost(const Layer&);
Tensor build_direct(Builder&, const Layer&);

bool gemv_applies(const Builder&, const Layer&);
double gemv_cost(const Layer&);
Tensor build_gemv(Builder&, const Layer&);

bool depthwise_applies(const Builder&, const Layer&);
double depthwise_cost(const Layer&);
Tensor build_depthwise(Builder&, const Layer&);

bool phases_applies(const Builder&, const Layer&);
double phases_cost(const Layer&);
bool narrow_applies(const Builder&, const Layer&);
double narrow_cost(const Layer&);
Tensor build_phases(Builder&, const Layer&, bool narrow);

bool repacking_applies(const Builder&, const Layer&);
Tensor build_repacking(Builder&, const Layer&);

bool grouped_applies(const Builder&, const Layer&);
double grouped_cost(const Layer&);
Tensor build_grouped(Builder&, const Layer&);

// `tile` is the most outputs along each axis of the filter that is longer than 1.
bool winograd_applies(const Builder&, const Layer&, i64 tile);
double winograd_cost(const Layer&, i64 tile);
Tensor build_winograd(Builder&, const Layer&, i64 tile);

}  // namespace sx
