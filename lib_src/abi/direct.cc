// What Python calls without going through MXNet. subgraph_ext/native.py mirrors this.
#include <pthread.h>

#include <cstring>

#include "abi/export.h"
#include "compile/tuning.h"
#include "platform/cpu.h"
#include "platform/hash.h"
#include "runtime/region.h"
#include "steps/layers/algorithms.h"

namespace sx {
namespace {

// A fork waits for these calls to end, so that the child inherits no held lock. MXNet does the
// same for its engine.
constexpr pthread_rwlock_t kUnlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t fork_gate = kUnlocked;
[[maybe_unused]] const int kForkHandlers =
    pthread_atfork([] { pthread_rwlock_wrlock(&fork_gate); },
                   [] { pthread_rwlock_unlock(&fork_gate); }, [] { fork_gate = kUnlocked; });

// Runs `body`, and gives its text (valid until this thread's next call), or null on failure.
template <class Body>
const char* answer(const Body& body) {
  thread_local std::string result;
  pthread_rwlock_rdlock(&fork_gate);
  const int succeeded = guarded([&] {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      result.clear();
    } else {
      result = body();
    }
  });
  pthread_rwlock_unlock(&fork_gate);
  return succeeded ? result.c_str() : nullptr;
}

}  // namespace

SX_EXPORT const char* sx_error() { return last_error.c_str(); }
SX_EXPORT void sx_set_error(const char* message) { last_error = message; }
SX_EXPORT char* sx_copy_string(const char* source) { return strdup(source); }
SX_EXPORT std::uint64_t sx_hash(const void* data, size_t size) { return hash_bytes(data, size); }

SX_EXPORT const char* sx_describe() {
  return answer([] {
    std::string algorithms, groups;
    for (const std::string& name : algorithm_names())
      algorithms += text(algorithms.empty() ? "" : ",", '"', name, '"');
    for (const GroupKind* kind : group_kinds())
      groups += text(groups.empty() ? "" : ",", '"', kind->name, '"');
    const dnnl::version_t& version = *dnnl::version();
    return text(R"({"abi":11,"onednn":")", version.major, '.', version.minor, '.', version.patch,
                R"(","isa":")", cpu_kernels().name, R"(","threads":)", default_threads(),
                R"(,"algorithms":[)", algorithms, R"(],"groups":[)", groups, "]}");
  });
}

SX_EXPORT const char* sx_cache_report() {
  return answer([] { return Cache::instance().report(); });
}
SX_EXPORT const char* sx_cache_clear() {
  return answer([] { Cache::instance().clear(); });
}
SX_EXPORT const char* sx_cache_capacity(i64 bytes) {
  return answer([&] { Cache::instance().set_capacity(bytes); });
}

SX_EXPORT const char* sx_binding_open() { return answer(Binding::open); }
SX_EXPORT const char* sx_binding_close(const char* name) {
  return answer([&] { Binding::close(name); });
}

SX_EXPORT const char* sx_binding_loss(const char* name) {
  return answer([&] { return text(Binding::find(name)->take_loss()); });
}

SX_EXPORT const char* sx_tuned(const char* layer, const char* algorithm) {
  return answer([&] { set_tuned_algorithm(layer, algorithm); });
}

SX_EXPORT const char* sx_region_open(const char* plan, const char* plan_hash, const char* artifact,
                                     const char* binding, Region** region) {
  return answer([&] { *region = new Region({plan, plan_hash, artifact, binding}); });
}

SX_EXPORT const char* sx_region_close(Region* region) {
  return answer([&] { delete region; });
}

SX_EXPORT const char* sx_region_types(Region* region, const Array* inputs, size_t count) {
  return answer([&] {
    std::string lines;
    for (const auto& [dtype, dims] : region->output_types({inputs, count})) {
      lines += dtype_name(dtype);
      for (i64 size : dims) lines += ' ' + std::to_string(size);
      lines += '\n';
    }
    return lines;
  });
}

SX_EXPORT const char* sx_region_run(Region* region, const Array* inputs, size_t input_count,
                                    const Array* outputs, size_t output_count) {
  return answer([&] { region->run({inputs, input_count}, {outputs, output_count}); });
}

SX_EXPORT const char* sx_region_profile(Region* region, const Array* inputs, size_t count,
                                        const char* algorithm, int repeats, int by_piece) {
  return answer([&] { return region->profile({inputs, count}, algorithm, repeats, by_piece); });
}

}  // namespace sx
