#include "platform/cpu.h"

#include <iterator>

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

}  // namespace

bool onednn_allows(dnnl::cpu_isa isa) {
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
