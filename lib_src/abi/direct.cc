// What Python calls without going through MXNet. subgraph_ext/native.py mirrors this.
#include "abi/gate.h"
#include "compile/tuning.h"
#include "onednn/algorithms.h"
#include "platform/cpu.h"
#include "platform/hash.h"
#include "runtime/region.h"
#include "steps/layers/algorithms.h"

namespace sx {

SX_EXPORT const char* sx_error() { return last_error.c_str(); }
SX_EXPORT void sx_set_error(const char* message) { last_error = message; }
SX_EXPORT std::uint64_t sx_hash(const void* data, size_t size) { return hash_bytes(data, size); }

SX_EXPORT const char* sx_describe() {
  return answer([] {
    std::string algorithms, groups;
    for (const std::string& name : algorithm_names())
      algorithms += text(algorithms.empty() ? "" : ",", '"', name, '"');
    for (const GroupKind* kind : group_kinds())
      groups += text(groups.empty() ? "" : ",", '"', kind->name, '"');
    return text(R"({"abi":11,"onednn":)", has_onednn() ? text('"', onednn_version(), '"') : "null",
                R"(,"isa":")", cpu_kernels().name, R"(","threads":)", default_threads(),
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

SX_EXPORT const char* sx_memory_limit(i64 bytes) {
  return answer([&] { set_memory_limit(bytes); });
}

SX_EXPORT const char* sx_binding_open() { return answer(Binding::open); }
SX_EXPORT const char* sx_binding_close(const char* name) {
  return answer([&] { Binding::close(name); });
}

SX_EXPORT const char* sx_binding_stay_cached(const char* name) {
  return answer([&] { Binding::find(name)->stays_cached = true; });
}
SX_EXPORT const char* sx_binding_attach(const char* name, const char* plan, const char* plan_hash,
                                        const char* artifact) {
  return answer([&] {
    const NodeAttributes attributes{plan, plan_hash, artifact, name};
    Binding::attach(name, std::make_shared<Region>(attributes));
  });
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
  return answer([&] { return lines_of(region->output_types({inputs, count})); });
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
