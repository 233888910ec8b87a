// The checking mode, which SUBGRAPH_EXT_CHECK_MEMORY turns on.
//
// Memory that holds nothing yet, or nothing any more, is filled with bytes that are NaN as floats,
// so that reading it spoils the answer every time. Each arena buffer is also followed by a guard.
#pragma once

#include "runtime/program.h"

namespace sx {

// Watches one run.
class MemoryCheck {
 public:
  static bool enabled();
  // What to add to the size of each arena buffer.
  static i64 guard_bytes() { return enabled() ? kGuardBytes : 0; }

  MemoryCheck(const Program& program, const Call& call, char* arena);
  void before(int operation) const;
  void after(int operation) const;

 private:
  static constexpr i64 kGuardBytes = 64;

  const Program& program_;
  char* arena_;
};

}  // namespace sx
