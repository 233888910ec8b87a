// Compiled once for each instruction set, with SX_ISA naming the function that fills its table.
#include "kernels/f32/chain.h"
#include "kernels/f32/depthwise.h"
#include "kernels/f32/dots.h"
#include "kernels/f32/gemm.h"
#include "kernels/f32/gemv.h"
#include "kernels/f32/grouped.h"
#include "kernels/f32/normalize.h"
#include "kernels/f32/recurrent.h"
#include "kernels/f32/reduce.h"
#include "kernels/f32/sparse.h"
#include "kernels/f32/transpose.h"
#include "kernels/f32/winograd.h"

namespace sx::kernels {
namespace {

template <class Weight>
constexpr Products kProducts{kGemm<Weight>, kSparseGemmFor<Weight>, kThinGemm<Weight>,
                             kGemv<Weight>};

#if defined(SX_HALVES)
constexpr Products kNarrowRows[] = {kProducts<Half>};
constexpr List<Products> kNarrowProducts = list_of(kNarrowRows);
#else
constexpr List<Products> kNarrowProducts = {};
#endif

}  // namespace

namespace floats {
Filler SX_ISA;
}

void floats::SX_ISA(Table& table) {
  static_cast<Products&>(table) = kProducts<float>;
  table.name = SX_NAME(SX_ISA);
  table.narrow_products = kNarrowProducts;
  table.grouped_gemm = kGroupedGemm;
  table.depthwise = kDepthwise;
  table.winograd = {kWinograd, kWinograd + sizeof(kWinograd) / sizeof(*kWinograd)};
  table.chain = apply_chain;
  table.batch_norm = batch_norm;
  table.transpose = transpose;
  table.all_finite = all_finite;
  table.pool = pool;
  table.reduce = reduce;
  table.dot = dot;
  table.dots = dots;
  table.relative_peaks = relative_peaks;
  table.scaled_softmax = scaled_softmax;
  table.softmax_terms = softmax_terms;
  table.standardize = standardize;
  table.moments = moments;
  table.lrn = lrn;
  table.blend = blend;
  table.bilinear = bilinear;
  table.cell_step = cell_step;
}

}  // namespace sx::kernels
