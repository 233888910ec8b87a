// Compiled once for each instruction set, as kernels.cc is, and once more for dot products.
#include "kernels/i8/gemm.h"
#include "kernels/i8/requantize.h"
#include "kernels/i8/windows.h"
#include "kernels/i8/winograd.h"

namespace sx::kernels {

namespace integers {
Filler SX_ISA;
}

void integers::SX_ISA(Table& table) {
  static constexpr IntegerWinograd kWinograd[] = {kIntegerWinograd<TwoPixels>,
                                                  kIntegerWinograd<FourPixels>};
  table.integer_name = SX_NAME(SX_ISA);
  table.byte_gemm = kByteGemm;
  table.short_gemm = kShortGemm;
  table.byte_depthwise = kByteDepthwise;
  table.integer_winograd = list_of(kWinograd);
  table.byte_pool = byte_pool;
  table.requantize = requantize;
  table.quantize_planes = quantize_planes;
  table.mix_blocks = mix_blocks;
  table.quantize_row = quantize_row;
  table.cannot_saturate = cannot_saturate;
}

}  // namespace sx::kernels
