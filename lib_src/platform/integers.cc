#include "platform/integers.h"

#include <iterator>

#include "platform/cpu.h"

namespace sx {
namespace {

bool has_vnni() { return onednn_allows(dnnl::cpu_isa::avx512_core_vnni); }
template <int Index>
bool has() {
  return instruction_set(Index)->available();
}

constexpr IntegerSet kIntegerSets[] = {
    {has_vnni, kernels::integers::vnni, {64, 32}},
    {has<0>, kernels::integers::avx512, {51, 32}},
    {has<1>, kernels::integers::avx2, {42, 23}},
    {has<2>, kernels::integers::baseline, {8, 12}},
};

}  // namespace

const IntegerSet* integer_set(int index) {
  return static_cast<size_t>(index) < std::size(kIntegerSets) ? kIntegerSets + index : nullptr;
}

const IntegerSet& integer_set() {
  static const IntegerSet* const kBest = [] {
    const IntegerSet* set = kIntegerSets;
    while (!set->available()) ++set;
    return set;
  }();
  return *kBest;
}

const kernels::IntegerTable& integer_kernels() {
  static const kernels::IntegerTable& kTable = integer_set().kernels();
  return kTable;
}

bool onednn_has_better_integers() {
  return onednn_allows(dnnl::cpu_isa::avx512_core_amx) || !instruction_set().beats_onednn ||
         (onednn_allows(dnnl::cpu_isa::avx2_vnni) && !has_vnni());
}

}  // namespace sx
