#include "saved/model.h"

#include <cstring>

#include "platform/threads.h"

namespace sx {
namespace {

constexpr size_t kLongMessage = 4096;
constexpr i64 kLargeSample = 1 << 28;

Arrays all(const std::vector<Array>& arrays) { return {arrays.data(), arrays.size()}; }

template <class Item>
std::vector<Item> picked(const std::vector<Item>& items, const std::vector<int>& indices) {
  std::vector<Item> some;
  some.reserve(indices.size());
  for (int index : indices) some.push_back(items.at(index));
  return some;
}

bool is_aligned(const void* data, int dtype) {
  return reinterpret_cast<i64>(data) % (dtype == kCsr ? i64{alignof(Csr)} : size_of(dtype)) == 0;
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

[[noreturn]] void needs_mxnet_for(const std::set<std::string>& operators, const std::string& path) {
  std::string names;
  for (const std::string& name : operators) {
    if (names.size() < kLongMessage)
      names += (names.empty() ? "" : ", ") + name.substr(0, kLongMessage);
  }
  if (names.size() >= kLongMessage) names += "...";
  throw NeedsMxnet(text(path, " needs MXNet for ", names));
}

// For files without a signature. Gluon numbers its inputs, and the file's order need not be the
// order of the arguments.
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

SavedModel::SavedModel(const Source& symbol, const Source* params,
                       const std::vector<NamedArray>& weights, const RunOptions& options) {
  const std::string& path = symbol.name();
  const SavedGraph graph = blaming(path + " is damaged, or not an MXNet symbol",
                                   [&] { return SavedGraph(symbol.read(0, symbol.size())); });
  if (!graph.foreign_operators.empty()) needs_mxnet_for(graph.foreign_operators, path);
  if (graph.regions.empty()) throw NeedsMxnet(path + " needs MXNet: nothing in it is compiled");
  has_scalars_ = graph.has_scalars;
  blaming("cannot load " + path, [&] { open_regions(graph, options); });
  const WeightSources sources(params, weights);
  bind_variables(graph, sources,
                 usable_threads(options.threads.value_or(stages_[0].region->plan().threads)));
  if (params) params->require_unchanged();
  if (inputs_.size() > kMaxPorts) needs_mxnet_for({text("over ", kMaxPorts, " inputs")}, path);
  for (const Stage& stage : stages_) {
    blaming(sources.name() + " does not hold the weights of " + path,
            [&] { stage.region->check_weights(all(picked(values_, stage.inputs))); });
  }
  apply_signature(graph);
}

void SavedModel::open_regions(const SavedGraph& graph, const RunOptions& options) {
  const auto value_of = [&](SavedGraph::Origin origin) {
    if (origin.region == SavedGraph::kVariable) return origin.index;
    const Stage& stage = stages_[origin.region];
    require(origin.index < stage.results, "'", graph.regions[origin.region].name,
            "' has no output ", origin.index);
    return stage.first_result + origin.index;
  };
  int values = static_cast<int>(graph.variables.size());
  std::vector<int> readers(values);
  const auto count_read = [&](SavedGraph::Origin origin) {
    if (origin.region == SavedGraph::kVariable) ++readers[origin.index];
  };
  for (const SavedGraph::Output& output : graph.outputs) count_read(output.origin);
  for (const SavedGraph::Region& node : graph.regions)
    std::for_each(node.inputs.begin(), node.inputs.end(), count_read);
  for (const SavedGraph::Region& node : graph.regions) {
    const bool owns_weights = !node.artifact.empty() && !node.inputs.empty() &&
                              node.inputs.back().region == SavedGraph::kVariable &&
                              readers[node.inputs.back().index] == 1;
    auto plain = owns_weights ? std::make_unique<PlainWeights>() : nullptr;
    const std::string binding = Binding::open();
    const std::shared_ptr<void> closer(nullptr, [&](void*) { Binding::close(binding); });
    auto region = std::make_unique<Region>(
        NodeAttributes{node.plan, node.plan_hash, node.artifact, binding}, options, plain.get());
    const Plan& plan = region->plan();
    const size_t wanted = plan.input_names.size() + !node.artifact.empty();
    require(node.inputs.size() == wanted, "'", node.name, "' has ", node.inputs.size(),
            " inputs, not ", wanted);
    Stage stage{
        std::move(plain), std::move(region), {}, values, static_cast<int>(plan.outputs.size())};
    for (SavedGraph::Origin origin : node.inputs) stage.inputs.push_back(value_of(origin));
    values += stage.results;
    stages_.push_back(std::move(stage));
  }
  values_.resize(values);
  for (const auto& [name, origin, named_by_region] : graph.outputs) {
    outputs_.push_back(value_of(origin));
    const bool numbered = named_by_region && stages_[origin.region].results > 1;
    signature_.outputs.push_back({numbered ? text(name, origin.index) : name});
  }
  written_to_.assign(values, kAbsent);
  for (size_t index = outputs_.size(); index-- > 0;) {
    if (static_cast<size_t>(outputs_[index]) >= graph.variables.size())
      written_to_[outputs_[index]] = static_cast<int>(index);
  }
}

void SavedModel::bind_variables(const SavedGraph& graph, const WeightSources& sources,
                                int threads) {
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
  for (size_t index = 0; index < roles.size(); ++index) {
    const std::string& name = graph.variables[index].name;
    if (!sources.has(name)) {
      require(roles[index] != Role::frozen || sources.empty(),
              "the params belong to another model: they lack its frozen parameter '", name, "'");
      require(roles[index] == Role::data, "the weight '", name, "' is missing from the params");
      inputs_.push_back(static_cast<int>(index));
      continue;
    }
    values_[index] = weights_.add(sources, name, roles[index] == Role::frozen, threads);
    // MXNet widens weights that were stored as float16. A frozen one that was cast is beyond help.
    if (values_[index].dtype == kFloat16 && roles[index] == Role::weight)
      throw NeedsMxnet(text(sources.name(), " needs MXNet, since '", name, "' is float16"));
  }
}

// A graph may have been edited since its signature was written, so that goes by names.
void SavedModel::apply_signature(const SavedGraph& graph) {
  std::map<std::string, const Port*> listed;
  for (const Port& port : graph.signature.inputs) listed[port.name] = &port;
  const auto name = [&](int input) -> const std::string& { return graph.variables[input].name; };
  const bool is_signed = std::all_of(inputs_.begin(), inputs_.end(),
                                     [&](int input) { return listed.count(name(input)); });
  if (is_signed) {
    std::sort(inputs_.begin(), inputs_.end(),
              [&](int a, int b) { return listed[name(a)] < listed[name(b)]; });
  } else {
    sort_if_numbered(inputs_, graph);
  }
  for (int input : inputs_) {
    Port& port =
        signature_.inputs.emplace_back(is_signed ? *listed[name(input)] : graph.variables[input]);
    if (!port.shape && port.sample) port.shape = Dims(port.sample->size(), kAnySize);
  }
  const std::vector<Port>& saved = graph.signature.outputs;
  std::vector<Port>& outputs = signature_.outputs;
  if (is_signed && std::equal(saved.begin(), saved.end(), outputs.begin(), outputs.end(),
                              [](const Port& a, const Port& b) { return a.name == b.name; })) {
    outputs = saved;
  } else if (const auto inputs = samples()) {
    try {
      const Types types = output_types(all(*inputs));
      for (size_t index = 0; index < types.size(); ++index) {
        outputs[index].dtype = types[index].first;
        outputs[index].shape = Dims(types[index].second.size(), kAnySize);
      }
    } catch (const std::runtime_error&) {
      // A call with such inputs will say why, and others may work.
    }
  }
}

std::optional<std::vector<Array>> SavedModel::samples() const {
  std::vector<Array> inputs;
  for (const Port& port : signature_.inputs) {
    if (!port.sample) return std::nullopt;
    inputs.push_back(array_of(*port.sample, port.dtype.value_or(kFloat32)));
  }
  return inputs;
}

void SavedModel::copy_weight(const Array& weight, void* target) const {
  for (const Stage& stage : stages_) {
    if (stage.plain && values_[stage.inputs.back()].data == weight.data)
      return stage.plain->copy(weight.data, weight.bytes(), target);
  }
  std::memcpy(target, weight.data, weight.bytes());
}

std::vector<Array> SavedModel::values_for(Arrays inputs) const {
  require(inputs.count == inputs_.size(), "the model takes ", inputs_.size(), " inputs, not ",
          inputs.count);
  std::vector<Array> values = values_;
  for (size_t index = 0; index < inputs.count; ++index) {
    require_pinned_sizes(signature_.inputs[index], inputs[index].shape, inputs[index].rank);
    values[inputs_[index]] = inputs[index];
  }
  return values;
}

SavedModel::Types SavedModel::result_types(const Stage& stage, Arrays inputs) const {
  Types types = stage.region->output_types(inputs);
  for (auto& [dtype, dims] : types) {
    if (dims.empty() && !has_scalars_) dims = {1};
  }
  return types;
}

SavedModel::Types SavedModel::walk(Arrays inputs,
                                   const std::function<void(Region&, Arrays)>& visit) const {
  std::vector<Array> values = values_for(inputs);
  std::list<Types> kept;
  for (const Stage& stage : stages_) {
    const std::vector<Array> taken = picked(values, stage.inputs);
    int value = stage.first_result;
    for (const auto& [dtype, dims] : kept.emplace_back(result_types(stage, all(taken))))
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
      if (written_to_[value] != kAbsent) {
        values[value] = outputs[written_to_[value]];
        continue;
      }
      if (!inferred) inferred = &types.emplace_back(result_types(stage, all(taken)));
      Array& result = values[value] = array_of((*inferred)[index].second, (*inferred)[index].first);
      result.data = storage.emplace_back(result.bytes()).data<void>();
    }
    stage.region->run(all(taken),
                      {values.data() + stage.first_result, static_cast<size_t>(stage.results)});
  }
  for (size_t index = 0; index < outputs.count; ++index) {
    if (written_to_[outputs_[index]] == static_cast<int>(index)) continue;
    const Array &from = values[outputs_[index]], &to = outputs[index];
    require(from.dtype == to.dtype && from.dims() == to.dims(), "output ", index, " is ",
            dtype_name(from.dtype), " of the shape ", from.dims());
    if (from.bytes()) std::memcpy(to.data, from.data, from.bytes());
  }
}

void SavedModel::prepare(std::optional<Arrays> inputs, bool forked) const {
  const std::optional<std::vector<Array>> own = samples();
  if (!inputs && !own) return;
  walk(inputs ? *inputs : all(*own), [&](Region& region, Arrays taken) {
    // A file's samples are only a hint, which must not make loading slow.
    const auto is_huge = [](const Array& array) {
      return !array.data && array.size() > kLargeSample;
    };
    if (std::none_of(taken.begin(), taken.end(), is_huge)) region.prepare(taken, forked);
  });
}

}  // namespace sx
