// Saved models, for Python. subgraph_ext/serving/ mirrors this.
#include "abi/gate.h"
#include "saved/model.h"
#include "saved/sizes.h"

namespace sx {
namespace {

std::optional<Arrays> unless_null(const Array* arrays, size_t count) {
  return arrays ? std::optional(Arrays{arrays, count}) : std::nullopt;
}

}  // namespace

// Leaves `model` null, and says why, if it needs MXNet. Null `params` are read from their
// path, and a negative option is left as it was saved.
SX_EXPORT const char* sx_saved_open(const char* symbol_path, const char* symbol, size_t symbol_size,
                                    const char* params_path, const char* params, size_t params_size,
                                    int threads, int layout, int winograd, SavedModel** model) {
  return answer([&]() -> std::string {
    RunOptions options;
    if (threads >= 0) options.threads = threads;
    if (layout >= 0) options.layout = static_cast<Layout>(layout);
    if (winograd >= 0) options.winograd = winograd;
    ModelFile params_file{params_path};
    if (params) params_file.content = {params, params_size};
    try {
      *model = new SavedModel({symbol_path, {{symbol, symbol_size}}}, params_file, options);
    } catch (const NeedsMxnet& reason) {
      return reason.what();
    }
    const SavedModel::Ports& ports = (*model)->names();
    return text(ports.inputs.size(), ' ', ports.outputs.size(), ' ', (*model)->regions(), ' ',
                (*model)->is_tuned());
  });
}

SX_EXPORT const char* sx_saved_close(SavedModel* model) {
  return answer([&] { delete model; });
}

SX_EXPORT const char* sx_saved_choose(SavedModel* model, const int* inputs, size_t input_count,
                                      const int* outputs, size_t output_count) {
  return answer(
      [&] { model->choose({inputs, inputs + input_count}, {outputs, outputs + output_count}); });
}

SX_EXPORT const char* sx_saved_samples(SavedModel* model, const Array* samples, size_t count) {
  return answer([&] { model->set_samples(unless_null(samples, count)); });
}

SX_EXPORT const char* sx_saved_before_fork(SavedModel* model, const Array* inputs, size_t count) {
  return answer([&] { model->prepare(unless_null(inputs, count), true); });
}

// Inputs are numbered before outputs. Gives lines for the dtype, the sizes and the name, with "?"
// for what is unknown.
SX_EXPORT const char* sx_saved_port(SavedModel* model, size_t index, int with_sizes) {
  return answer([&] {
    const auto& [inputs, outputs] = with_sizes ? model->description() : model->names();
    const auto& [name, dtype, dims] =
        index < inputs.size() ? inputs[index] : outputs.at(index - inputs.size());
    std::string sizes = dims ? "" : "?";
    for (i64 size : dims.value_or(Dims{})) sizes += text(size, ' ');
    return text(dtype ? dtype_name(*dtype) : "?", '\n', sizes, '\n', name);
  });
}

// Gives the file's size, and copies it to `target` unless that is null.
SX_EXPORT const char* sx_saved_params(SavedModel* model, char* target) {
  return answer([&] {
    const std::string_view bytes = model->params_bytes();
    if (target) std::copy(bytes.begin(), bytes.end(), target);
    model->evict();
    return text(bytes.size());
  });
}

SX_EXPORT const char* sx_saved_types(SavedModel* model, const Array* inputs, size_t count) {
  return answer([&] { return lines_of(model->output_types({inputs, count})); });
}

SX_EXPORT const char* sx_saved_run(SavedModel* model, const Array* inputs, size_t input_count,
                                   const Array* outputs, size_t output_count) {
  return answer([&] { model->run({inputs, input_count}, {outputs, output_count}); });
}

// Writes -1 over each of the `sizes`, those of all inputs in a row, that can vary. It calls back
// into Python, so it stays outside the gate.
SX_EXPORT int sx_fixed_sizes(const int* ranks, size_t count, i64* sizes, int (*accepts)()) {
  return guarded([&] {
    Shapes sample;
    for (const i64* at = sizes; sample.size() < count; at += sample.back().size())
      sample.emplace_back(at, at + ranks[sample.size()]);
    const auto write = [&](const Shapes& shapes) {
      i64* at = sizes;
      for (const Dims& dims : shapes) at = std::copy(dims.begin(), dims.end(), at);
    };
    write(fixed_sizes(sample, [&](const Shapes& trial) { return write(trial), accepts() != 0; }));
  });
}

}  // namespace sx
