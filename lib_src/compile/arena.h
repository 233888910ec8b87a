// Lifetimes, derived from what operations read and write, and the arena that follows from them.
#pragma once

#include "runtime/program.h"

namespace sx {

// A buffer lives from the first operation that uses it to the last. This decides which results
// take the place of an input, drops the copies that are then idle, and gives each buffer an offset.
void lay_out_arena(Program& program);

}  // namespace sx
