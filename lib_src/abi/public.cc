// The C interface that users call.
#pragma GCC visibility push(default)
#include "../subgraph_ext/include/subgraph_ext.h"
#pragma GCC visibility pop

#include "abi/gate.h"
#include "saved/model.h"
#include "saved/sizes.h"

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

Array as_array(const subgraph_ext_tensor& tensor) {
  require(size_of(tensor.dtype) > 0, "its dtype ", tensor.dtype, " is unknown");
  require(tensor.rank >= 0 && tensor.rank <= SUBGRAPH_EXT_MAX_RANK, "its rank is ", tensor.rank);
  const Array array{tensor.data, tensor.shape, tensor.rank, tensor.dtype, 0};
  elements(array.dims());
  return array;
}

std::vector<Array> as_arrays(const subgraph_ext_tensor* tensors, int count,
                             const std::vector<SavedModel::Port>& ports, const char* role,
                             bool with_data) {
  require_count(tensors, count, ports.size(), role);
  std::vector<Array> arrays;
  for (const SavedModel::Port& port : ports) {
    try {
      const Array& array = arrays.emplace_back(as_array(tensors[arrays.size()]));
      require(!with_data || array.size() == 0 || array.data, "its data is NULL");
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

void fill_all(subgraph_ext_tensor* tensors, int count, const std::vector<SavedModel::Port>& ports,
              const char* role) {
  require_count(tensors, count, ports.size(), role);
  for (const auto& [name, dtype, dims] : ports) fill(*tensors++, name, dtype, dims);
}

}  // namespace

int subgraph_ext_api_version() { return SUBGRAPH_EXT_API_VERSION; }

const char* subgraph_ext_last_error() { return last_error.c_str(); }

subgraph_ext_model* subgraph_ext_load(const char* symbol, const char* params, int threads) {
  subgraph_ext_model* loaded = nullptr;
  answer([&] {
    require(symbol != nullptr, "the symbol's path is NULL");
    require(threads >= 0 && threads <= 1024, "threads must be from 0 to 1024, not ", threads);
    RunOptions options;
    if (threads) options.threads = threads;
    std::unique_ptr<subgraph_ext_model> model(
        new subgraph_ext_model{SavedModel({symbol}, {params ? params : ""}, options)});
    model->saved.set_samples(std::nullopt);
    loaded = model.release();
  });
  return loaded;
}

void subgraph_ext_free(subgraph_ext_model* model) {
  const ForkGate gate;
  delete model;
}

int subgraph_ext_input_count(const subgraph_ext_model* model) {
  return status(model, [] {}) ? -1 : static_cast<int>(model->saved.names().inputs.size());
}

int subgraph_ext_output_count(const subgraph_ext_model* model) {
  return status(model, [] {}) ? -1 : static_cast<int>(model->saved.names().outputs.size());
}

int subgraph_ext_describe(subgraph_ext_model* model, subgraph_ext_tensor* inputs, int input_count,
                          subgraph_ext_tensor* outputs, int output_count) {
  return status(model, [&] {
    fill_all(inputs, input_count, model->saved.description().inputs, "input");
    fill_all(outputs, output_count, model->saved.description().outputs, "output");
  });
}

int subgraph_ext_infer(const subgraph_ext_model* model, const subgraph_ext_tensor* inputs,
                       int input_count, subgraph_ext_tensor* outputs, int output_count) {
  return status(model, [&] {
    const SavedModel::Ports& ports = model->saved.names();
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
    const SavedModel::Ports& ports = model->saved.names();
    const std::vector<Array> from = as_arrays(inputs, input_count, ports.inputs, "input", true),
                             to = as_arrays(outputs, output_count, ports.outputs, "output", true);
    model->saved.run({from.data(), from.size()}, {to.data(), to.size()});
  });
}
