// MXNet's entry points for partitioners, which all lead to Python.
//
// MXNet refuses a name that it has seen, so each load reports only the backends added since the
// last one. Python serialises adding and loading.
#include <cstdlib>
#include <vector>

#include "abi/callbacks.h"
#include "abi/export.h"

namespace {

std::vector<std::string> added, loading;

}  // namespace

SX_EXPORT void sx_add_property(const char* name) { added.push_back(name); }
SX_EXPORT void sx_set_callbacks(const sx::Callbacks* callbacks) { sx::callbacks = *callbacks; }

SX_EXPORT int _opVersion() { return 11; }

SX_EXPORT int initialize(int version) {
  return sx::guarded([&] {
    sx::require(version >= 10900, "subgraph_ext needs MXNet 1.9 or 2.0; this is version ", version);
    loading = std::move(added);
    added.clear();
  });
}

SX_EXPORT int _msgSize() { return !sx::last_error.empty(); }
SX_EXPORT void _msgGet(int, const char** message) { *message = sx::last_error.c_str(); }
SX_EXPORT void _opCallFree(void* pointer) { std::free(pointer); }

SX_EXPORT int _partRegSize() { return static_cast<int>(loading.size()); }

SX_EXPORT int _partRegGetCount(int index, const char** name) {
  *name = loading[index].c_str();
  return 1;
}

SX_EXPORT void _partRegGet(int index, int, const char** strategy, void** supported_ops,
                           void** create_selector, void** review, const char** operator_name) {
  *strategy = loading[index].c_str();
  *supported_ops = *review = &sx::callbacks;  // opaque to the host, which only tests for null
  *create_selector = nullptr;
  *operator_name = "_subgraph_ext_python";
}

SX_EXPORT int _partCallSupportedOps(void*, const char* json, int count, int* colours, ...) {
  return sx::callbacks.supported_ops(json, count, colours);
}

SX_EXPORT int _partCallReviewSubgraph(void*, const char* json, int, int* accept, ...) {
  return sx::callbacks.review(json, accept);
}

SX_EXPORT int _passRegSize() { return 0; }

// The host insists on finding these, and calls them only for kinds of entry that we never
// register: passes and selectors, which Python runs itself, and operators without a subgraph.
#define SX_NEVER_CALLED(name)                                                                    \
  SX_EXPORT int name() {                                                                         \
    return sx::guarded(                                                                          \
        [] { sx::fail(#name " was called for something that subgraph_ext did not register"); }); \
  }
SX_NEVER_CALLED(_passRegGet)
SX_NEVER_CALLED(_passCallGraphPass)
SX_NEVER_CALLED(_partCallCreateSelector)
SX_NEVER_CALLED(_partCallSelect)
SX_NEVER_CALLED(_partCallSelectInput)
SX_NEVER_CALLED(_partCallSelectOutput)
SX_NEVER_CALLED(_partCallFilter)
SX_NEVER_CALLED(_partCallReset)
SX_NEVER_CALLED(_opCallInferSType)
SX_NEVER_CALLED(_opCallFCompute)
SX_NEVER_CALLED(_opCallMutateInputs)
