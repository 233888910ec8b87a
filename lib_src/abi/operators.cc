// MXNet's entry points for our two subgraph operators: a oneDNN plan, and a Python function.
#include <utility>

#include "abi/callbacks.h"
#include "abi/export.h"
#include "plan/artifact.h"
#include "runtime/region.h"

namespace sx {
namespace {

struct Attributes {
  const char* const* keys;
  const char* const* values;
  int count;

  std::string_view operator[](std::string_view key) const {
    for (int i = 0; i < count; ++i) {
      if (key == keys[i]) return values[i];
    }
    return {};
  }
};

struct State {
  virtual ~State() = default;
  virtual void forward(Arrays inputs, Arrays outputs) = 0;

  // The host reads these two flags, straight after the vtable pointer.
  bool ignore_warn = true, created = true;
};

class NativeState : public State {
 public:
  explicit NativeState(const Attributes& attrs)
      : region_({attrs["plan"], attrs["plan_hash"], attrs["artifact"], attrs["binding"],
                 attrs["lingers"]}) {}

  void forward(Arrays inputs, Arrays outputs) override { region_.run(inputs, outputs, true); }

 private:
  Region region_;
};

class PythonState : public State {
 public:
  explicit PythonState(const Attributes& attrs)
      : backend_(attrs["backend"]), digest_(attrs["artifact"]) {
    require(callbacks.forward != nullptr, "backend '", backend_,
            "' runs in Python, which is not loaded");
  }

  void forward(Arrays inputs, Arrays outputs) override {
    require(inputs.count > 0, "the node has lost its frozen parameter");
    const std::string_view artifact = verify_artifact(inputs[inputs.count - 1], digest_);
    if (!callbacks.forward(backend_.c_str(), digest_.c_str(), artifact.data(), artifact.size(),
                           inputs.first, inputs.count - 1, outputs.first, outputs.count)) {
      fail(last_error);
    }
  }

 private:
  std::string backend_, digest_;
};

using Factory = State* (*)(const Attributes&);

template <class Kind>
State* create(const Attributes& attrs) {
  return new Kind(attrs);
}

const char* kNames[] = {"_onednn_ext", "_subgraph_ext_python"};
Factory kFactories[] = {create<NativeState>, create<PythonState>};
const char* kDevices[] = {"cpu"};

void gather(std::vector<Array>& arrays, const i64** shapes, int* ranks, void** data, int* dtypes,
            size_t* versions, int count) {
  arrays.clear();
  for (int i = 0; i < count; ++i)
    arrays.push_back({data[i], shapes[i], ranks[i], dtypes[i], versions[i]});
}

}  // namespace

SX_EXPORT int _opRegSize() {
  static bool reported = false;  // a later load only adds backends
  return std::exchange(reported, true) ? 0 : 2;
}

SX_EXPORT void _opRegGet(int index, const char** name, int* holds_subgraph, void*, void*,
                         int* forward_count, void*, void*, int* backward_count,
                         const char*** devices, Factory** factories, int* factory_count, void*,
                         void*, void*, void*, void*) {
  *name = kNames[index];
  *holds_subgraph = 1;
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
    int* in_storage, int* out_storage, ...) {
  // clang-format on
  return guarded([&] {
    require(is_forward,
            "cannot run backward through a region that subgraph_ext compiled for inference. "
            "Train the original model; hybridize(False) restores a Gluon block");
    const auto sparse = [](int storage) { return storage != 0; };
    require(std::none_of(in_storage, in_storage + in_count, sparse) &&
                std::none_of(out_storage, out_storage + out_count, sparse),
            "a region that was compiled for dense arrays was given a sparse one");
    thread_local std::vector<Array> inputs, outputs;
    gather(inputs, in_shapes, in_ranks, in_data, in_dtypes, in_versions, in_count);
    gather(outputs, out_shapes, out_ranks, out_data, out_dtypes, out_versions, out_count);
    state->forward({inputs.data(), inputs.size()}, {outputs.data(), outputs.size()});
  });
}

}  // namespace sx
