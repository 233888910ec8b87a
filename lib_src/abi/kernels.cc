// Lets tests/native and the kernel benchmark run the very kernels that a built library holds.
#include "abi/export.h"
#include "platform/cpu.h"
#include "platform/integers.h"

namespace sx {

// The name of an instruction set, or null past the last. `table` is null if this CPU lacks it.
SX_EXPORT const char* sx_kernels(int index, const kernels::Table** table) {
  const InstructionSet* set = instruction_set(index);
  if (!set) return nullptr;
  *table = set->available() ? &set->kernels() : nullptr;
  return set->name;
}

// False past the last set. `table` is null if this CPU lacks it.
SX_EXPORT bool sx_integer_kernels(int index, const kernels::IntegerTable** table) {
  const IntegerSet* set = integer_set(index);
  if (set) *table = set->available() ? &set->kernels() : nullptr;
  return set;
}

}  // namespace sx
