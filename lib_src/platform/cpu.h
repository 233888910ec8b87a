// The processor, as oneDNN and our kernels see it.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "kernels/api.h"

namespace sx {

// Follows oneDNN's choice of instruction set, so ONEDNN_MAX_CPU_ISA caps both.
const kernels::Table& cpu_kernels();
const dnnl::engine& cpu_engine();
dnnl::stream& thread_stream();

}  // namespace sx
