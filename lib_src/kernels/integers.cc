// Compiled once for each instruction set, as kernels.cc is, and once more for VNNI.
#include "kernels/i8/gemm.h"
#include "kernels/i8/requantize.h"
#include "kernels/i8/windows.h"
#include "kernels/i8/winograd.h"

namespace sx::kernels {
namespace {

constexpr IntegerTable make_integer_table() {
  IntegerTable table{};
  table.name = SX_NAME(SX_ISA);
  table.byte_gemm = kByteGemm;
  table.short_gemm = kShortGemm;
  table.winograd[0] = kIntegerWinograd<TwoPixels>;
  table.winograd[1] = kIntegerWinograd<FourPixels>;
  table.pack_depthwise = pack_depthwise;
  table.depthwise = byte_depthwise;
  table.pool = byte_pool;
  table.requantize = requantize;
  table.quantize_planes = quantize_planes;
  table.quantize_row = quantize_row;
  table.cannot_saturate = cannot_saturate;
  return table;
}

}  // namespace

const IntegerTable& integers::SX_ISA() {
  static constexpr IntegerTable kTable = make_integer_table();
  return kTable;
}

}  // namespace sx::kernels
