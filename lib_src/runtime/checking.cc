#include "runtime/checking.h"

#include <strings.h>

#include <cstdlib>
#include <cstring>

namespace sx {
namespace {

constexpr char kPoison = '\xff';

template <class Visit>
void each_arena_buffer(const Program& program, const Operation& operation, const Visit& visit) {
  for (const Operation::Use& use : operation.uses) {
    const Buffer& buffer = program.buffers[use.buffer];
    if (buffer.kind == Buffer::Kind::arena) visit(buffer);
  }
}

}  // namespace

bool MemoryCheck::enabled() {
  static const bool kEnabled = [] {
    const char* value = std::getenv("SUBGRAPH_EXT_CHECK_MEMORY");
    if (!value) return false;
    for (const char* off : {"", "0", "no", "off", "false"}) {
      if (strcasecmp(value, off) == 0) return false;
    }
    return true;
  }();
  return kEnabled;
}

MemoryCheck::MemoryCheck(const Program& program, const Call& call, char* arena)
    : program_(program), arena_(arena) {
  std::fill_n(arena, program.arena_bytes, kPoison);
  for (const Array& output : call.outputs)
    std::fill_n(static_cast<char*>(output.data), output.bytes(), kPoison);
}

void MemoryCheck::before(int operation) const {
  each_arena_buffer(program_, program_.operations[operation], [&](const Buffer& buffer) {
    if (buffer.first == operation) std::fill_n(arena_ + buffer.offset, buffer.bytes, kPoison);
  });
}

void MemoryCheck::after(int operation) const {
  each_arena_buffer(program_, program_.operations[operation], [&](const Buffer& buffer) {
    char* const start = arena_ + buffer.offset;
    require(std::count(start + buffer.bytes - kGuardBytes, start + buffer.bytes, kPoison) ==
                kGuardBytes,
            "the operation '", program_.operations[operation].kernel,
            "' wrote past the end of a buffer");
    if (buffer.last == operation) std::fill_n(start, buffer.bytes, kPoison);
  });
}

}  // namespace sx
