#include "platform/cpu.h"

namespace sx {

const kernels::Table& cpu_kernels() {
  static const kernels::Table& kTable = []() -> const kernels::Table& {
    const auto allowed = [](dnnl::cpu_isa isa) {
      const auto bits = static_cast<unsigned>(isa);
      return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
    };
    if (allowed(dnnl::cpu_isa::avx512_core)) return kernels::avx512();
    if (allowed(dnnl::cpu_isa::avx2) && __builtin_cpu_supports("fma")) return kernels::avx2();
    return kernels::baseline();
  }();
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
