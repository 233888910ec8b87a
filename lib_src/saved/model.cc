#include "saved/model.h"

#include <cstring>

#include "saved/sizes.h"

namespace sx {
namespace {

constexpr size_t kLargeArray = 1 << 20, kLongMessage = 4096;
constexpr i64 kLargeSample = 1 << 28;
constexpr char kNotParams[] = " is truncated, damaged or not a params file";

Arrays all(const std::vector<Array>& arrays) { return {arrays.data(), arrays.size()}; }

template <class Item>
std::vector<Item> picked(const std::vector<Item>& items, const std::vector<int>& indices) {
  std::vector<Item> some;
  some.reserve(indices.size());
  for (int index : indices) some.push_back(items.at(index));
  return some;
}

bool is_aligned(const void* data, int dtype) {
  return reinterpret_cast<i64>(data) % size_of(dtype) == 0;
}

Array array_of(const Dims& dims, int dtype, void* data = nullptr) {
  return {data, dims.data(), static_cast<int>(dims.size()), dtype, 0};
}

void check_targets(Arrays outputs) {
  for (size_t second = 0; second < outputs.count; ++second) {
    const Array& output = outputs[second];
    require(is_aligned(output.data, output.dtype), "output ", second, " is not aligned");
    for (size_t first = 0; first < second; ++first)
      require(!overlaps(outputs[first], output), "outputs ", first, " and ", second, " overlap");
  }
}

template <class Read>
auto blaming(const std::string& fault, const Read& read) {
  try {
    return read();
  } catch (const std::runtime_error& error) {
    fail(fault, ": ", error.what());
  }
}

[[noreturn]] void needs_mxnet_for(const std::set<std::string>& operators, const std::string& path) {
  std::string names;
  for (const std::string& name : operators) {
    if (names.size() < kLongMessage)
      names += (names.empty() ? "" : ", ") + name.substr(0, kLongMessage);
  }
  if (names.size() >= kLongMessage) names += "...";
  throw NeedsMxnet(text(path, " needs MXNet for ", names));
}

// Gluon numbers its inputs, and the file's order need not be the order of the arguments.
void sort_if_numbered(std::vector<int>& inputs, const SavedGraph& graph) {
  const auto name = [&](int input) -> const std::string& { return graph.variables[input].name; };
  for (int input : inputs) {
    if (name(input).size() < 5 || name(input).compare(0, 4, "data") != 0 ||
        name(input).find_first_not_of("0123456789", 4) != std::string::npos)
      return;
  }
  std::sort(inputs.begin(), inputs.end(), [&](int a, int b) {
    return name(a).size() != name(b).size() ? name(a).size() < name(b).size() : name(a) < name(b);
  });
}

}  // namespace

SavedModel::SavedModel(const ModelFile& symbol, const ModelFile& params,
                       const RunOptions& options) {
  const std::string read = symbol.content ? "" : read_file(symbol.path, kMaxSymbolBytes);
  const SavedGraph graph = blaming(symbol.path + " is damaged, or not an MXNet symbol",
                                   [&] { return SavedGraph(symbol.content.value_or(read)); });
  if (!graph.foreign_operators.empty()) needs_mxnet_for(graph.foreign_operators, symbol.path);
  if (graph.regions.empty())
    throw NeedsMxnet(symbol.path + " needs MXNet: nothing in it is compiled");
  blaming("cannot load " + symbol.path, [&] { open_regions(graph, options); });
  if (params.content) {
    mappings_.emplace_back(*params.content);
  } else if (!params.path.empty()) {
    mappings_.emplace_back(params.path, kMaxParamsBytes, [&](std::string_view start) {
      blaming(params.path + kNotParams, [&] { check_params_start(start); });
    });
  }
  const bool has_holes = !mappings_.empty() && mappings_.front().has_holes();
  const std::string name = params.path + (has_holes ? ", a sparse file with unwritten holes," : "");
  bind_variables(graph, name);
  if (inputs_.size() > kMaxPorts)
    needs_mxnet_for({text("over ", kMaxPorts, " inputs")}, symbol.path);
  for (const Stage& stage : stages_) {
    blaming(name + " does not hold the weights of " + symbol.path,
            [&] { stage.region->check_weights(all(picked(values_, stage.inputs))); });
    evict();
  }
}

void SavedModel::open_regions(const SavedGraph& graph, const RunOptions& options) {
  const auto value_of = [&](SavedGraph::Source source) {
    if (source.region == SavedGraph::kVariable) return source.index;
    const Stage& stage = stages_[source.region];
    require(source.index < stage.results, "'", graph.regions[source.region].name,
            "' has no output ", source.index);
    return stage.first_result + source.index;
  };
  variables_ = graph.variables.size();
  int values = static_cast<int>(variables_);
  for (const SavedGraph::Region& node : graph.regions) {
    const std::string binding = Binding::open();
    const std::shared_ptr<void> closer(nullptr, [&](void*) { Binding::close(binding); });
    auto region =
        std::make_unique<Region>(NodeAttributes{node.plan, node.plan_hash, node.artifact, binding},
                                 options, [this] { evict(); });
    const Plan& plan = region->plan();
    const size_t wanted = plan.input_names.size() + !node.artifact.empty();
    require(node.inputs.size() == wanted, "'", node.name, "' has ", node.inputs.size(),
            " inputs, not ", wanted);
    Stage stage{std::move(region), {}, values, static_cast<int>(plan.outputs.size())};
    for (SavedGraph::Source source : node.inputs) stage.inputs.push_back(value_of(source));
    values += stage.results;
    stages_.push_back(std::move(stage));
  }
  values_.resize(values);
  for (const auto& [name, source, named_by_region] : graph.outputs) {
    outputs_.push_back(value_of(source));
    const bool numbered = named_by_region && stages_[source.region].results > 1;
    ports_.outputs.push_back({numbered ? text(name, source.index) : name, {}, {}});
  }
  find_homes();
}

void SavedModel::find_homes() {
  homes_.assign(values_.size(), kAbsent);
  for (size_t index = outputs_.size(); index-- > 0;) {
    if (static_cast<size_t>(outputs_[index]) >= variables_)
      homes_[outputs_[index]] = static_cast<int>(index);
  }
}

void SavedModel::choose(const std::vector<int>& inputs, const std::vector<int>& outputs) {
  inputs_ = picked(inputs_, inputs);
  outputs_ = picked(outputs_, outputs);
  ports_ = {picked(ports_.inputs, inputs), picked(ports_.outputs, outputs)};
  if (sample_) sample_ = picked(*sample_, inputs);
  find_homes();
}

void SavedModel::bind_variables(const SavedGraph& graph, const std::string& params_path) {
  enum class Role { data, weight, frozen };
  std::vector<Role> roles(graph.variables.size(), Role::data);
  for (const Stage& stage : stages_) {
    const Plan& plan = stage.region->plan();
    for (size_t index = 0; index < stage.inputs.size(); ++index) {
      const bool is_frozen = index == plan.input_names.size();
      if (!is_frozen && !plan.constant[index]) continue;
      if (static_cast<size_t>(stage.inputs[index]) >= roles.size())
        throw NeedsMxnet("the model needs MXNet: one region computes a weight of another");
      roles[stage.inputs[index]] = is_frozen ? Role::frozen : Role::weight;
    }
  }
  const std::string damaged = params_path + kNotParams;
  const auto params = blaming(damaged, [&] {
    return mappings_.empty() ? std::map<std::string, SavedArray>{} : read_params(params_bytes());
  });
  for (size_t index = 0; index < roles.size(); ++index) {
    const std::string& name = graph.variables[index].name;
    const auto found = params.find(name);
    if (found == params.end()) {
      require(roles[index] != Role::frozen || params.empty(),
              "the params belong to another model: they lack its frozen parameter '", name, "'");
      require(roles[index] == Role::data, "the weight '", name, "' is missing from the params");
      inputs_.push_back(static_cast<int>(index));
      continue;
    }
    const SavedArray& array = found->second;
    // MXNet widens weights that were stored as float16. A frozen one that was cast is beyond help.
    const bool is_half = array.dtype == kFloat16 && roles[index] == Role::weight;
    if (is_half || !array.obstacle.empty())
      throw NeedsMxnet(text(params_path, " needs MXNet, since '", name, "' ",
                            is_half ? "is float16" : array.obstacle));
    // The frozen parameter has a hash of its own, which is quicker.
    require(roles[index] == Role::frozen || array.matches_checksum(), damaged, ": '", name,
            "' does not match its checksum");
    values_[index] = hold(array);
    evict();
  }
  sort_if_numbered(inputs_, graph);
  sample_.emplace();
  for (int input : inputs_) {
    const SavedGraph::Variable& variable = graph.variables[input];
    ports_.inputs.push_back({variable.name, variable.dtype, {}});
    if (!variable.sample) sample_.reset();
    if (sample_) sample_->push_back(*variable.sample);
  }
}

Array SavedModel::hold(const SavedArray& array) {
  const void* data = array.bytes.data();
  if (!is_aligned(data, array.dtype) && array.bytes.size() >= kLargeArray) {
    data = mappings_.emplace_back(array.bytes).bytes().data();
  } else if (!is_aligned(data, array.dtype)) {
    data = std::memcpy(blocks_.emplace_back(array.bytes.size()).data<void>(), data,
                       array.bytes.size());
  }
  Array held = array_of(shapes_.emplace_back(array.dims), array.dtype, const_cast<void*>(data));
  held.version = 1;  // it never changes
  return held;
}

std::string_view SavedModel::params_bytes() const {
  if (mappings_.empty()) return {};
  mappings_.front().require_intact();
  return mappings_.front().bytes();
}

void SavedModel::evict() const {
  for (const Mapping& mapping : mappings_) mapping.evict();
}

bool SavedModel::is_tuned() const {
  return std::any_of(stages_.begin(), stages_.end(),
                     [](const Stage& stage) { return stage.region->plan().tuned; });
}

std::vector<Array> SavedModel::values_for(Arrays inputs) const {
  require(inputs.count == inputs_.size(), "the model takes ", inputs_.size(), " inputs, not ",
          inputs.count);
  if (!mappings_.empty()) mappings_.front().require_intact();
  std::vector<Array> values = values_;
  for (size_t index = 0; index < inputs.count; ++index) values[inputs_[index]] = inputs[index];
  return values;
}

SavedModel::Types SavedModel::walk(Arrays inputs,
                                   const std::function<void(Region&, Arrays)>& visit) const {
  std::vector<Array> values = values_for(inputs);
  std::list<Types> kept;
  for (const Stage& stage : stages_) {
    const std::vector<Array> taken = picked(values, stage.inputs);
    int value = stage.first_result;
    for (const auto& [dtype, dims] : kept.emplace_back(stage.region->output_types(all(taken))))
      values[value++] = array_of(dims, dtype);
    if (visit) visit(*stage.region, all(taken));
  }
  Types types;
  for (int value : outputs_)
    types.emplace_back(static_cast<DType>(values[value].dtype), values[value].dims());
  return types;
}

SavedModel::Types SavedModel::output_types(Arrays inputs) const { return walk(inputs, {}); }

void SavedModel::run(Arrays inputs, Arrays outputs) const {
  require(outputs.count == outputs_.size(), "the model gives ", outputs_.size(), " outputs, not ",
          outputs.count);
  check_targets(outputs);
  std::vector<Array> values = values_for(inputs);
  std::list<Types> types;
  std::list<Block> storage;
  for (int input : inputs_) {  // a later region may read what an earlier one would write over
    Array& array = values[input];
    const auto aliases = [&](const Array& output) { return overlaps(array, output); };
    if (!is_aligned(array.data, array.dtype) ||
        std::any_of(outputs.begin(), outputs.end(), aliases))
      array.data =
          std::memcpy(storage.emplace_back(array.bytes()).data<void>(), array.data, array.bytes());
  }
  for (const Stage& stage : stages_) {
    const std::vector<Array> taken = picked(values, stage.inputs);
    const Types* inferred = nullptr;
    for (int index = 0, value = stage.first_result; index < stage.results; ++index, ++value) {
      if (homes_[value] != kAbsent) {
        values[value] = outputs[homes_[value]];
        continue;
      }
      if (!inferred) inferred = &types.emplace_back(stage.region->output_types(all(taken)));
      Array& result = values[value] = array_of((*inferred)[index].second, (*inferred)[index].first);
      result.data = storage.emplace_back(result.bytes()).data<void>();
    }
    stage.region->run(all(taken),
                      {values.data() + stage.first_result, static_cast<size_t>(stage.results)});
  }
  for (size_t index = 0; index < outputs.count; ++index) {
    if (homes_[outputs_[index]] == static_cast<int>(index)) continue;
    const Array &from = values[outputs_[index]], &to = outputs[index];
    require(from.dtype == to.dtype && from.dims() == to.dims(), "output ", index, " is ",
            dtype_name(from.dtype), " of the shape ", from.dims());
    if (from.bytes()) std::memcpy(to.data, from.data, from.bytes());
  }
}

std::vector<Array> SavedModel::arrays_of(const Shapes& shapes) const {
  std::vector<Array> inputs;
  for (const Dims& dims : shapes)
    inputs.push_back(array_of(dims, ports_.inputs[inputs.size()].dtype.value_or(kFloat32)));
  return inputs;
}

std::optional<SavedModel::Types> SavedModel::try_types(const Shapes& shapes) const {
  try {
    return output_types(all(arrays_of(shapes)));
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

// Older files hold no sample. The first layer's weights suggest one, for a model with one input.
std::vector<Shapes> SavedModel::guessed_samples() const {
  Shapes weights;
  for (const FrozenTensor& tensor : stages_[0].region->plan().frozen)
    weights.push_back(tensor.dims);
  for (int value : stages_[0].inputs) weights.push_back(values_[value].dims());
  const auto is_layer = [](const Dims& dims) { return dims.size() >= 2 && dims[0] > 1; };
  const auto layer = std::find_if(weights.begin(), weights.end(), is_layer);
  std::vector<Shapes> guesses;
  if (inputs_.size() != 1 || layer == weights.end()) return guesses;
  Dims sizes = {224, 299, 28};
  for (i64 size = 8; size <= 512; size += 8) sizes.push_back(size);
  for (const i64 size : sizes) {
    Dims first(layer->size(), size), last = first;
    first[0] = last[0] = 1;
    first[1] = last.back() = (*layer)[1];
    guesses.insert(guesses.end(), {{first}, {last}});
  }
  return guesses;
}

void SavedModel::set_samples(std::optional<Arrays> samples) {
  if (samples) {
    output_types(*samples);
    sample_.emplace();
    for (const Array& sample : *samples) {
      ports_.inputs[sample_->size()].dtype = static_cast<DType>(sample.dtype);
      sample_->push_back(sample.dims());
    }
  } else {
    const std::vector<Shapes> candidates =
        sample_ ? std::vector<Shapes>{*sample_} : guessed_samples();
    sample_.reset();
    for (const Shapes& shapes : candidates) {
      if (!sample_ && try_types(shapes)) sample_ = shapes;
    }
  }
  try {
    prepare(std::nullopt, false);
  } catch (const std::runtime_error&) {
    // A call with such inputs will say why, and others may work.
  }
}

void SavedModel::prepare(std::optional<Arrays> inputs, bool forked) const {
  if (!inputs && !sample_) return;
  const std::vector<Array> samples = inputs ? std::vector<Array>{} : arrays_of(*sample_);
  walk(inputs.value_or(all(samples)), [&](Region& region, Arrays taken) {
    // A file's samples are only a hint, which must not make loading slow.
    const auto is_huge = [](const Array& array) {
      return !array.data && array.size() > kLargeSample;
    };
    if (std::none_of(taken.begin(), taken.end(), is_huge)) region.prepare(taken, forked);
  });
}

const SavedModel::Ports& SavedModel::description() {
  std::call_once(described_, [&] {
    description_ = ports_;
    for (Port& input : description_.inputs) input.dtype = input.dtype.value_or(kFloat32);
    std::optional<Types> outputs = sample_ ? try_types(*sample_) : std::nullopt;
    if (!outputs) return;
    const Shapes inputs = fixed_sizes(*sample_, [&](const Shapes& trial) {
      const std::optional<Types> others = try_types(trial);
      for (size_t index = 0; others && index < others->size(); ++index) {
        Dims& dims = (*outputs)[index].second;
        const Dims& other = (*others)[index].second;
        for (size_t axis = 0; axis < dims.size(); ++axis) {
          if (other.size() != dims.size() || other[axis] != dims[axis]) dims[axis] = kAnySize;
        }
      }
      return others.has_value();
    });
    for (size_t index = 0; index < inputs.size(); ++index)
      description_.inputs[index].dims = inputs[index];
    for (size_t index = 0; index < outputs->size(); ++index)
      std::tie(description_.outputs[index].dtype, description_.outputs[index].dims) =
          (*outputs)[index];
  });
  return description_;
}

}  // namespace sx
