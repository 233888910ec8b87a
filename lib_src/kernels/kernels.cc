// Compiled once for each instruction set, with SX_ISA naming the function that returns its table.
#include "kernels/f32/chain.h"
#include "kernels/f32/depthwise.h"
#include "kernels/f32/gemm.h"
#include "kernels/f32/gemv.h"
#include "kernels/f32/normalize.h"
#include "kernels/f32/recurrent.h"
#include "kernels/f32/reduce.h"
#include "kernels/f32/sparse.h"
#include "kernels/f32/transpose.h"
#include "kernels/f32/winograd.h"

namespace sx::kernels {
namespace {

constexpr Table make_table() {
  Table table{};
  table.name = SX_NAME(SX_ISA);
  table.gemm = kGemm;
  table.sparse_gemm = kSkippingZerosGains ? &kSparseGemm : nullptr;
  table.thin_gemm = kThinGemm;
  table.gemv = kGemv;
  table.depthwise = kDepthwise;
  table.winograd = {kWinograd, kWinograd + sizeof(kWinograd) / sizeof(*kWinograd)};
  table.chain = apply_chain;
  table.batch_norm = batch_norm;
  table.transpose = transpose;
  table.all_finite = all_finite;
  table.pool = pool;
  table.reduce = reduce;
  table.dot = dot;
  table.scaled_softmax = scaled_softmax;
  table.standardize = standardize;
  table.lrn = lrn;
  table.blend = blend;
  table.cell_step = cell_step;
  return table;
}

}  // namespace

const Table& SX_ISA() {
  static constexpr Table kTable = make_table();
  return kTable;
}

}  // namespace sx::kernels
