// The processor, as oneDNN and our kernels see it.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "kernels/api.h"

namespace sx {

// What is known of an instruction set. Nothing may be inferred from the width of its vectors.
struct InstructionSet {
  const char* name;
  bool (*available)();  // follows oneDNN's choice, so ONEDNN_MAX_CPU_ISA caps both
  const kernels::Table& (*kernels)();
  bool beats_onednn;    // before AVX2, oneDNN's generated code has wider vectors than ours
  bool onednn_can_sum;  // its SSE4.1 kernels crash on an addend with an odd number of channels
  int onednn_block;     // channels to a block in the layout that its kernels prefer
};

// The best first; null past the last.
const InstructionSet* instruction_set(int index);
// The best that this CPU has.
const InstructionSet& instruction_set();
const kernels::Table& cpu_kernels();
bool onednn_allows(dnnl::cpu_isa isa);

const dnnl::engine& cpu_engine();
dnnl::stream& thread_stream();

}  // namespace sx
