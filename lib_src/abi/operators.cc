// MXNet's entry points for our operators: a plan, a Python function, and bound.cc's.
#include "abi/operators.h"

#include <iterator>
#include <list>
#include <random>
#include <utility>

#include "abi/callbacks.h"
#include "abi/export.h"
#include "plan/artifact.h"
#include "platform/seeds.h"
#include "runtime/region.h"

namespace sx {
namespace {

constexpr int kDenseStorage = 0, kCsrStorage = 2;

class NativeState : public State {
 public:
  explicit NativeState(const Attributes& attrs)
      : region_({attrs["plan"], attrs["plan_hash"], attrs["artifact"], attrs["binding"]}) {}

  void forward(Arrays inputs, Arrays outputs) override { region_.run(inputs, outputs, true); }
  bool takes_csr() const override { return true; }

 private:
  Region region_;
};

class PythonState : public State {
 public:
  explicit PythonState(const Attributes& attrs) {
    require(callbacks.forward != nullptr, "backend '", attrs["backend"],
            "' runs in Python, which is not loaded");
    for (int i = 0; i < kCount; ++i) texts_[i] = (values_[i] = attrs[kKeys[i]]).c_str();
  }

  // Python checks the payload against its hash, when it loads the operator.
  void forward(Arrays inputs, Arrays outputs) override {
    std::string_view artifact;
    if (values_[kInline].empty()) {
      require(inputs.count > 0, "the node has lost its frozen parameter");
      artifact = open_artifact(inputs[--inputs.count], values_[kDigest]);
    }
    if (!callbacks.forward(texts_, artifact.data(), artifact.size(), inputs.first, inputs.count,
                           outputs.first, outputs.count)) {
      fail(last_error);
    }
  }

 private:
  static constexpr int kCount = 6, kDigest = 2, kInline = 5;
  static constexpr const char* kKeys[kCount] = {"binding",      "backend",      "artifact",
                                                "load_options", "live_weights", "inline_artifact"};
  std::string values_[kCount];
  const char* texts_[kCount];
};

using Factory = State* (*)(const Attributes&);

template <class Kind>
State* create(const Attributes& attrs) {
  return new Kind(attrs);
}

const char* kNames[] = {"_onednn_ext", "_subgraph_ext_python", "_onednn_ext_bound"};
Factory kFactories[] = {create<NativeState>, create<PythonState>, create_bound_state};
const char* kDevices[] = {"cpu"};

void gather(std::vector<Array>& arrays, const i64** shapes, int* ranks, void** data, int* dtypes,
            size_t* versions, int count) {
  arrays.clear();
  for (int i = 0; i < count; ++i)
    arrays.push_back({data[i], shapes[i], ranks[i], dtypes[i], versions[i]});
}

}  // namespace

// For a Python operator that runs without MXNet.
SX_EXPORT int sx_open_artifact(const Array* array, const char* digest, const char** payload,
                               size_t* size) {
  return guarded([&] {
    const std::string_view found = open_artifact(*array, digest);
    *payload = found.data();
    *size = found.size();
  });
}

SX_EXPORT int _opRegSize() {
  static bool reported = false;  // a later load only adds backends
  return std::exchange(reported, true) ? 0 : static_cast<int>(std::size(kNames));
}

SX_EXPORT void _opRegGet(int index, const char** name, int* holds_subgraph, void*, void*,
                         int* forward_count, void*, void*, int* backward_count,
                         const char*** devices, Factory** factories, int* factory_count,
                         void** parse, void** infer_type, void*, void** infer_shape, void*) {
  *name = kNames[index];
  *holds_subgraph = kFactories[index] != create_bound_state;
  *parse = *infer_type = *infer_shape = &kFactories[index];  // MXNet only hands these back
  *forward_count = *backward_count = 0;
  *devices = kDevices;
  *factories = &kFactories[index];
  *factory_count = 1;
}

SX_EXPORT int _opCallCreateOpState(Factory factory, const char* const* keys,
                                   const char* const* values, int count, const char*, int, void*,
                                   void*, int, const int*, State** state) {
  return guarded([&] { *state = factory({keys, values, count}); });
}

SX_EXPORT void _opCallDestroyOpState(State* state) { delete state; }

// clang-format off
SX_EXPORT int _opCallFStatefulCompute(
    int is_forward, State* state,
    const i64** in_shapes, int* in_ranks, void** in_data, int* in_dtypes, size_t* in_versions,
    void*, void*, int in_count,
    const i64** out_shapes, int* out_ranks, void** out_data, int* out_dtypes, size_t* out_versions,
    void*, void*, int out_count,
    void*, void*, void*, void*, void*, void*, void*,  // allocators and the GPU stream
    int* in_storage, int* out_storage,
    const i64** in_columns, void*, const i64** in_row_starts, void*,  // the parts of sparse arrays
    const i64* in_column_counts, void*, const i64* in_row_start_counts, void*,
    std::mt19937* generators, ...) {
  // clang-format on
  return guarded([&] {
    require(is_forward,
            "cannot run backward through a region that subgraph_ext compiled for inference. "
            "Train the original model; hybridize(False) restores a Gluon block");
    require(std::count(out_storage, out_storage + out_count, kDenseStorage) == out_count,
            "a region that was compiled for dense arrays was given a sparse one");
    thread_local std::vector<Array> inputs, outputs;
    gather(inputs, in_shapes, in_ranks, in_data, in_dtypes, in_versions, in_count);
    gather(outputs, out_shapes, out_ranks, out_data, out_dtypes, out_versions, out_count);
    std::list<Csr> matrices;
    for (int at = 0; at < in_count; ++at) {
      if (in_storage[at] == kDenseStorage) continue;
      Array& input = inputs[at];
      require(in_storage[at] == kCsrStorage && input.dtype == kFloat32 && state->takes_csr(),
              "a region that was compiled for dense arrays was given a sparse one");
      // MXNet's matrix of zeros may lack its rows' starts.
      const i64 count = in_row_start_counts[at] > input.shape[0] ? in_column_counts[at] : 0;
      input.data = &matrices.emplace_back(
          Csr{static_cast<const float*>(input.data), in_columns[at], in_row_starts[at], count});
      input.dtype = kCsr;
    }
    const SeedSource seeds(generators[0]);  // which mx.random.seed sets
    state->forward({inputs.data(), inputs.size()}, {outputs.data(), outputs.size()});
  });
}

}  // namespace sx
