// A saved model that is wholly ours, run without MXNet. Any thread may call it.
#pragma once

#include "runtime/region.h"
#include "saved/symbol.h"
#include "saved/weights.h"

namespace sx {

class SavedModel {
 public:
  using Types = std::vector<std::pair<DType, Dims>>;

  // It keeps nothing of its arguments. `params` may be null.
  SavedModel(const Source& symbol, const Source* params, const std::vector<NamedArray>& weights,
             const RunOptions& options);

  // Packs the weights for inputs like these, or else like the samples, here or in a forked child.
  void prepare(std::optional<Arrays> inputs, bool forked) const;

  const ModelSignature& signature() const { return signature_; }
  const Weights& weights() const { return weights_; }
  void copy_weight(const Array& weight, void* target) const;
  Types output_types(Arrays inputs) const;
  void run(Arrays inputs, Arrays outputs) const;

 private:
  // Values are numbered: the graph's variables, then each result of each region.
  struct Stage {
    std::unique_ptr<PlainWeights> plain;  // null if others read its frozen parameter too
    std::unique_ptr<Region> region;
    std::vector<int> inputs;
    int first_result, results;
  };

  void open_regions(const SavedGraph& graph, const RunOptions& options);
  void bind_variables(const SavedGraph& graph, const WeightSources& sources, int threads);
  void apply_signature(const SavedGraph& graph);
  std::optional<std::vector<Array>> samples() const;
  std::vector<Array> values_for(Arrays inputs) const;
  Types result_types(const Stage& stage, Arrays inputs) const;
  Types walk(Arrays inputs, const std::function<void(Region&, Arrays)>& visit) const;

  Weights weights_;
  std::vector<Stage> stages_;
  std::vector<Array> values_;  // only the weights are filled in
  std::vector<int> inputs_, outputs_;
  std::vector<int> written_to_;  // by value: the output that it is computed into, or kAbsent
  ModelSignature signature_;
  bool has_scalars_ = false;
};

}  // namespace sx
