// The C interface, which users and subgraph_ext/serving/ call.
#pragma GCC visibility push(default)
#include "../subgraph_ext/include/subgraph_ext.h"
#pragma GCC visibility pop

#include "abi/gate.h"
#include "saved/model.h"

using namespace sx;

struct subgraph_ext_model {
  SavedModel saved;
};

namespace {

static_assert(SUBGRAPH_EXT_MAX_RANK == kMaxRank && SUBGRAPH_EXT_UNKNOWN == kAnySize);

template <class Body>
int status(const subgraph_ext_model* model, const Body& body) {
  const char* const succeeded = answer([&] {
    require(model != nullptr, "the model is NULL");
    body();
  });
  return succeeded ? 0 : -1;
}

void require_count(const void* tensors, int count, size_t wanted, const char* role) {
  require(count == static_cast<int>(wanted), "the model has ", wanted, ' ', role, "s, not ", count);
  require(tensors != nullptr || count == 0, "the ", role, "s are NULL");
}

static_assert(SUBGRAPH_EXT_CSR == kCsr && sizeof(subgraph_ext_csr) == sizeof(Csr));

Array as_array(const subgraph_ext_tensor& tensor, bool may_be_sparse = false) {
  if (may_be_sparse && tensor.dtype == kCsr) {
    require(tensor.rank == 2, "it is sparse, and its rank is ", tensor.rank);
    for (int axis : {0, 1}) elements({tensor.shape[axis]});
    return {tensor.data, tensor.shape, 2, kCsr, 0};
  }
  require(size_of(tensor.dtype) > 0, "its dtype ", tensor.dtype, " is unknown");
  require(tensor.rank >= 0 && tensor.rank <= SUBGRAPH_EXT_MAX_RANK, "its rank is ", tensor.rank);
  const Array array{tensor.data, tensor.shape, tensor.rank, tensor.dtype, 0};
  elements(array.dims());
  return array;
}

std::vector<Array> as_arrays(const subgraph_ext_tensor* tensors, int count,
                             const std::vector<Port>& ports, const char* role, bool with_data) {
  require_count(tensors, count, ports.size(), role);
  const bool is_input = std::string_view(role) == "input";
  std::vector<Array> arrays;
  for (const Port& port : ports) {
    try {
      const Array& array = arrays.emplace_back(as_array(tensors[arrays.size()], is_input));
      require(!with_data || array.bytes() == 0 || array.data, "its data is NULL");
    } catch (const std::runtime_error& error) {
      fail(role, " '", port.name, "': ", error.what());
    }
  }
  return arrays;
}

void fill(subgraph_ext_tensor& tensor, const std::string& name, std::optional<DType> dtype,
          const std::optional<Dims>& dims) {
  tensor.name = name.c_str();
  tensor.dtype = dtype ? *dtype : SUBGRAPH_EXT_UNKNOWN;
  tensor.rank = dims ? static_cast<int>(dims->size()) : SUBGRAPH_EXT_UNKNOWN;
  if (dims) std::copy(dims->begin(), dims->end(), tensor.shape);
}

void fill_all(subgraph_ext_tensor* tensors, int count, const std::vector<Port>& ports,
              const char* role, std::optional<DType> usual_dtype) {
  require_count(tensors, count, ports.size(), role);
  for (const Port& port : ports)
    fill(*tensors++, port.name, port.dtype ? port.dtype : usual_dtype, port.shape);
}

thread_local bool needs_mxnet = false;

RunOptions run_options(const subgraph_ext_options& given) {
  constexpr std::pair<std::string_view, Layout> kLayouts[] = {
      {"auto", Layout::automatic}, {"nhwc", Layout::nhwc}, {"blocked", Layout::blocked}};
  require(given.threads >= -1 && given.threads <= 1024, "threads must be at most 1024, not ",
          given.threads);
  RunOptions options;
  if (given.threads) options.threads = std::max(given.threads, 0);
  if (given.winograd) options.winograd = given.winograd > 0;
  if (!given.layout) return options;
  for (const auto& [name, layout] : kLayouts) {
    if (name == given.layout) options.layout = layout;
  }
  require(options.layout.has_value(), "there is no layout '", given.layout, "'");
  return options;
}

std::unique_ptr<Source> source_of(const subgraph_ext_file& file, const char* role, i64 most_bytes) {
  if (!file.data && !(file.name && *file.name)) return nullptr;
  std::optional<std::string_view> content;
  if (file.data) content = {static_cast<const char*>(file.data), file.size};
  return std::make_unique<Source>(file.name ? file.name : role, content, most_bytes);
}

std::vector<NamedArray> given_weights(const subgraph_ext_options& options) {
  require(options.weights || options.weight_count <= 0, "the weights are NULL");
  std::vector<NamedArray> weights;
  for (int index = 0; index < options.weight_count; ++index) {
    const subgraph_ext_tensor& tensor = options.weights[index];
    require(tensor.name != nullptr, "weight ", index, " has no name");
    weights.push_back({tensor.name, as_arrays(&tensor, 1, {{tensor.name}}, "weight", true)[0]});
  }
  return weights;
}

subgraph_ext_model* open_model(const subgraph_ext_options& options) {
  const auto symbol = source_of(options.symbol, "the symbol", kMaxSymbolBytes);
  require(symbol != nullptr, "the symbol is NULL");
  const auto params = source_of(options.params, "the params", kMaxParamsBytes);
  try {
    return new subgraph_ext_model{
        SavedModel(*symbol, params.get(), given_weights(options), run_options(options))};
  } catch (const NeedsMxnet&) {
    needs_mxnet = true;
    throw;
  }
}

subgraph_ext_model* load(subgraph_ext_file symbol, subgraph_ext_file params, int threads) {
  std::unique_ptr<subgraph_ext_model> model;
  needs_mxnet = false;
  const bool succeeded = answer([&] {
    require(threads >= 0, "threads must be from 0 to 1024, not ", threads);
    model.reset(open_model({symbol, params, nullptr, 0, threads, 0, nullptr}));
    try {
      model->saved.prepare(std::nullopt, false);
    } catch (const std::exception&) {
      // A call with inputs like the samples will say why, and others may work.
    }
  });
  return succeeded ? model.release() : nullptr;
}

}  // namespace

int subgraph_ext_api_version() { return SUBGRAPH_EXT_API_VERSION; }

const char* subgraph_ext_last_error() { return last_error.c_str(); }

subgraph_ext_model* subgraph_ext_load(const char* symbol, const char* params, int threads) {
  return load({symbol, nullptr, 0}, {params, nullptr, 0}, threads);
}

subgraph_ext_model* subgraph_ext_load_bytes(const void* symbol, size_t symbol_size,
                                            const void* params, size_t params_size, int threads) {
  return load({nullptr, symbol, symbol_size}, {nullptr, params, params_size}, threads);
}

subgraph_ext_model* subgraph_ext_open(const subgraph_ext_options* options) {
  subgraph_ext_model* model = nullptr;
  needs_mxnet = false;
  answer([&] {
    require(options != nullptr, "the options are NULL");
    model = open_model(*options);
  });
  return model;
}

int subgraph_ext_needs_mxnet() { return needs_mxnet; }

void subgraph_ext_free(subgraph_ext_model* model) {
  const ForkGate gate;
  delete model;
}

int subgraph_ext_input_count(const subgraph_ext_model* model) {
  return status(model, [] {}) ? -1 : static_cast<int>(model->saved.signature().inputs.size());
}

int subgraph_ext_output_count(const subgraph_ext_model* model) {
  return status(model, [] {}) ? -1 : static_cast<int>(model->saved.signature().outputs.size());
}

int subgraph_ext_describe(subgraph_ext_model* model, subgraph_ext_tensor* inputs, int input_count,
                          subgraph_ext_tensor* outputs, int output_count) {
  return status(model, [&] {
    fill_all(inputs, input_count, model->saved.signature().inputs, "input", kFloat32);
    fill_all(outputs, output_count, model->saved.signature().outputs, "output", std::nullopt);
  });
}

int subgraph_ext_infer(const subgraph_ext_model* model, const subgraph_ext_tensor* inputs,
                       int input_count, subgraph_ext_tensor* outputs, int output_count) {
  return status(model, [&] {
    const ModelSignature& ports = model->saved.signature();
    const std::vector<Array> given = as_arrays(inputs, input_count, ports.inputs, "input", false);
    require_count(outputs, output_count, ports.outputs.size(), "output");
    const SavedModel::Types types = model->saved.output_types({given.data(), given.size()});
    for (size_t index = 0; index < types.size(); ++index)
      fill(outputs[index], ports.outputs[index].name, types[index].first, types[index].second);
  });
}

int64_t subgraph_ext_bytes(const subgraph_ext_tensor* tensor) {
  i64 bytes = -1;
  guarded([&] {
    require(tensor != nullptr, "the tensor is NULL");
    bytes = as_array(*tensor).bytes();
  });
  return bytes;
}

int subgraph_ext_run(const subgraph_ext_model* model, const subgraph_ext_tensor* inputs,
                     int input_count, const subgraph_ext_tensor* outputs, int output_count) {
  return status(model, [&] {
    const ModelSignature& ports = model->saved.signature();
    const std::vector<Array> from = as_arrays(inputs, input_count, ports.inputs, "input", true),
                             to = as_arrays(outputs, output_count, ports.outputs, "output", true);
    model->saved.run({from.data(), from.size()}, {to.data(), to.size()});
  });
}

int subgraph_ext_prepare(const subgraph_ext_model* model, const subgraph_ext_tensor* inputs,
                         int input_count, int for_fork) {
  return status(model, [&] {
    if (!inputs) return model->saved.prepare(std::nullopt, for_fork);
    std::vector<Array> given =
        as_arrays(inputs, input_count, model->saved.signature().inputs, "input", false);
    for (Array& array : given) array.data = nullptr;
    model->saved.prepare(Arrays{given.data(), given.size()}, for_fork);
  });
}

int subgraph_ext_weight_count(const subgraph_ext_model* model) {
  return status(model, [] {}) ? -1 : static_cast<int>(model->saved.weights().all().size());
}

int subgraph_ext_weight(const subgraph_ext_model* model, int index, subgraph_ext_tensor* weight) {
  return status(model, [&] {
    const std::vector<NamedArray>& weights = model->saved.weights().all();
    require(static_cast<size_t>(index) < weights.size(), "there is no weight ", index);
    require(weight != nullptr, "the tensor is NULL");
    const auto& [name, array] = weights[index];
    fill(*weight, name, static_cast<DType>(array.dtype), array.dims());
    if (weight->data) model->saved.copy_weight(array, weight->data);
  });
}
