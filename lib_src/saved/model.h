// A saved model that is wholly ours, run without MXNet. Any thread may call it.
#pragma once

#include "runtime/region.h"
#include "saved/mapping.h"
#include "saved/params.h"
#include "saved/symbol.h"

namespace sx {

// The files may be sound, but only MXNet can run them.
struct NeedsMxnet : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A file, or with `content` the bytes that stand for it.
struct ModelFile {
  std::string path;  // for the params, empty if there are none
  std::optional<std::string_view> content = {};
};

class SavedModel {
 public:
  using Types = std::vector<std::pair<DType, Dims>>;

  // An input or an output.
  struct Port {
    std::string name;
    std::optional<DType> dtype;
    std::optional<Dims> dims;  // with kAnySize where a size can vary
  };
  struct Ports {
    std::vector<Port> inputs, outputs;
  };

  SavedModel(const ModelFile& symbol, const ModelFile& params, const RunOptions& options);

  // These two come before the model is shared between threads, and in this order.
  // Reorders the inputs, and keeps some of the outputs.
  void choose(const std::vector<int>& inputs, const std::vector<int>& outputs);
  // Settles on these samples, or else on those that it was compiled with, and prepares for them.
  void set_samples(std::optional<Arrays> samples);

  // Packs the weights for inputs like these, or like the samples, so that forked workers share
  // them.
  void prepare(std::optional<Arrays> inputs, bool forked) const;

  const Ports& names() const { return ports_; }  // with the inputs' dtypes if known, and no dims
  const Ports& description();
  Types output_types(Arrays inputs) const;
  void run(Arrays inputs, Arrays outputs) const;

  bool is_tuned() const;
  size_t regions() const { return stages_.size(); }
  std::string_view params_bytes() const;
  void evict() const;

 private:
  // Values are numbered: the graph's variables, then each result of each region.
  struct Stage {
    std::unique_ptr<Region> region;
    std::vector<int> inputs;
    int first_result, results;
  };

  void open_regions(const SavedGraph& graph, const RunOptions& options);
  void bind_variables(const SavedGraph& graph, const std::string& params_path);
  Array hold(const SavedArray& array);
  std::vector<Array> values_for(Arrays inputs) const;
  void find_homes();
  std::vector<Array> arrays_of(const std::vector<Dims>& shapes) const;
  Types walk(Arrays inputs, const std::function<void(Region&, Arrays)>& visit) const;
  std::optional<Types> try_types(const std::vector<Dims>& shapes) const;
  std::vector<std::vector<Dims>> guessed_samples() const;

  std::list<Mapping> mappings_;  // the params file, then aligned copies of large arrays
  std::list<Block> blocks_;      // and of small ones
  std::list<Dims> shapes_;
  std::vector<Stage> stages_;
  std::vector<Array> values_;  // only the weights are filled in
  size_t variables_ = 0;
  std::vector<int> inputs_, outputs_;
  std::vector<int> homes_;  // by value: the output that it is computed into, or kAbsent
  std::optional<std::vector<Dims>> sample_;
  Ports ports_, description_;
  std::once_flag described_;
};

}  // namespace sx
