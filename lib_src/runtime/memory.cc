#include "runtime/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "plan/tensor.h"

namespace sx {
namespace {

constexpr i64 kHugePage = 2 << 20;
constexpr int kShrinkWindow = 16;

#if defined(__SANITIZE_ADDRESS__)
constexpr i64 kMapFrom = kMaxElements * 8;  // the sanitizer checks only what malloc gives
#else
constexpr i64 kMapFrom = 128 << 10;
#endif

std::atomic<i64> all_arena_bytes{0};

struct Arena {
  std::unique_ptr<Block> block;
  i64 recent_need = 0;
  int calls = 0;

  i64 bytes() const { return block ? block->bytes() : 0; }
  void release() {
    all_arena_bytes -= bytes();
    block.reset();
  }
  ~Arena() { release(); }
};

thread_local Arena arena;

}  // namespace

Block::Block(i64 bytes) : bytes_(round_up(std::max<i64>(bytes, 1), 64)) {
  if (bytes_ < kMapFrom) {
    data_ = std::aligned_alloc(64, bytes_);
    require(data_ != nullptr, "out of memory: cannot allocate ", bytes_, " bytes");
    std::memset(data_, 0, bytes_);
    return;
  }
  mapping_ =
      mmap(nullptr, bytes_ + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(mapping_ != MAP_FAILED, "out of memory: cannot allocate ", bytes_, " bytes");
  data_ = reinterpret_cast<void*>(round_up(reinterpret_cast<i64>(mapping_), kHugePage));
  // Whole huge pages only, so that none is part empty. The advice is optional.
  madvise(data_, bytes_ / kHugePage * kHugePage, MADV_HUGEPAGE);
}

Block::~Block() {
  if (mapping_) {
    munmap(mapping_, bytes_ + kHugePage);
  } else {
    std::free(data_);
  }
}

char* thread_arena(i64 bytes) {
  arena.recent_need = std::max(arena.recent_need, bytes);
  i64 wanted = bytes;
  if (++arena.calls == kShrinkWindow) {
    wanted = arena.recent_need;
    if (arena.bytes() > 2 * kHugePage && arena.bytes() > 2 * wanted) arena.release();
    arena.calls = 0;
    arena.recent_need = 0;
  }
  if (!arena.block || arena.bytes() < bytes) {
    arena.release();
    try {
      arena.block = std::make_unique<Block>(wanted);
    } catch (...) {
      arena.recent_need = 0;  // or the size that failed would be asked for again
      throw;
    }
    all_arena_bytes += arena.bytes();
  }
  return arena.block->data<char>();
}

void limit_thread_arena(i64 bytes) {
  if (arena.bytes() <= bytes) return;
  arena.release();
  arena.recent_need = 0;
}

i64 arena_bytes() { return all_arena_bytes; }

}  // namespace sx
