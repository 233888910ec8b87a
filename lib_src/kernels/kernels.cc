// Compiled once for each instruction set, with SX_ISA naming the function that returns its table.
#include "kernels/f32/chain.h"
#include "kernels/f32/depthwise.h"
#include "kernels/f32/gemm.h"
#include "kernels/f32/normalize.h"
#include "kernels/f32/reduce.h"
#include "kernels/f32/sparse.h"
#include "kernels/f32/transpose.h"
#include "kernels/f32/winograd.h"

#define SX_QUOTE(name) #name
#define SX_NAME(name) SX_QUOTE(name)

namespace sx::kernels {

const Table& SX_ISA() {
  static constexpr Table kTable{SX_NAME(SX_ISA),
                                kLanes,
                                kPanelVectors * kLanes,
                                apply_chain,
                                scale_shift_clamp,
                                batch_norm,
                                transpose,
                                gemm_panel<kPanelVectors>,
                                mark_nonzeros,
                                sparse_gemm,
                                sparse_gemv,
                                find_winograd,
                                depthwise,
                                pool,
                                reduce,
                                dot,
                                softmax,
                                scaled_softmax,
                                standardize,
                                lrn,
                                blend};
  return kTable;
}

}  // namespace sx::kernels
