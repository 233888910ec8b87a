#include "platform/cpu.h"

#include <cpuid.h>

#include <cstdlib>
#include <iterator>
#include <optional>

namespace sx {
namespace {

bool has_avx512() { return onednn_allows(dnnl::cpu_isa::avx512_core); }
bool has_avx2() { return onednn_allows(dnnl::cpu_isa::avx2) && __builtin_cpu_supports("fma"); }
bool always() { return true; }

constexpr InstructionSet kInstructionSets[] = {
    {"avx512", has_avx512, kernels::avx512, true, true, 16},
    {"avx2", has_avx2, kernels::avx2, true, true, 8},
    {"baseline", always, kernels::baseline, false, false, 8},
};

// What is plain without loading oneDNN. It alone knows how it reads a cap, and whether the system
// grants AMX.
std::optional<bool> cpu_has(dnnl::cpu_isa isa) {
  if (std::getenv("ONEDNN_MAX_CPU_ISA") || std::getenv("DNNL_MAX_CPU_ISA")) return std::nullopt;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
  if (isa == dnnl::cpu_isa::avx2) return __builtin_cpu_supports("avx2") != 0;
  if (isa == dnnl::cpu_isa::avx512_core) return avx512;
  if (isa == dnnl::cpu_isa::avx512_core_vnni) return avx512 && __builtin_cpu_supports("avx512vnni");
  // The compiler has no names for these before GCC 11.
  static const auto kNewer = [] {
    unsigned a = 0, b = 0, c = 0, d = 0;
    const bool amx = __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d >> 24 & 1);
    return std::pair<bool, bool>{amx, __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1)};
  }();
  if (isa == dnnl::cpu_isa::avx512_core_amx && !kNewer.first) return false;
  if (isa == dnnl::cpu_isa::avx2_vnni) return kNewer.second && __builtin_cpu_supports("avx2");
  return std::nullopt;
}

}  // namespace

bool onednn_allows(dnnl::cpu_isa isa) {
  if (const std::optional<bool> has = cpu_has(isa)) return *has;
  const auto bits = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
}

const InstructionSet* instruction_set(int index) {
  return static_cast<size_t>(index) < std::size(kInstructionSets) ? kInstructionSets + index
                                                                  : nullptr;
}

const InstructionSet& instruction_set() {
  static const InstructionSet* const kBest = [] {
    const InstructionSet* set = kInstructionSets;
    while (!set->available()) ++set;
    return set;
  }();
  return *kBest;
}

const kernels::Table& cpu_kernels() {
  static const kernels::Table& kTable = instruction_set().kernels();
  return kTable;
}

const dnnl::engine& cpu_engine() {
  // Never destroyed: MXNet's workers may still be running when static objects are.
  static const dnnl::engine* const kEngine = [] {
    // Programs keep their own primitives; oneDNN's cache only has to share them between layers.
    dnnl::set_primitive_cache_capacity(128);
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return *kEngine;
}

dnnl::stream& thread_stream() {
  thread_local dnnl::stream stream(cpu_engine());
  return stream;
}

}  // namespace sx
