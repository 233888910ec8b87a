#include "runtime/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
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

i64 place_in_order(const std::vector<Lifetime*>& buffers) {
  std::vector<const Lifetime*> placed;  // by offset
  i64 total = 0;
  for (Lifetime* buffer : buffers) {
    i64 offset = 0;
    for (const Lifetime* other : placed) {
      if (other->last < buffer->first || buffer->last < other->first) continue;
      if (other->offset >= offset + buffer->floats) break;
      offset = std::max(offset, other->offset + other->floats);
    }
    buffer->offset = offset;
    const auto before = [](i64 at, const Lifetime* other) { return at < other->offset; };
    placed.insert(std::upper_bound(placed.begin(), placed.end(), offset, before), buffer);
    total = std::max(total, offset + buffer->floats);
  }
  return total;
}

}  // namespace

Block::Block(i64 floats) : bytes_(round_up(std::max<i64>(floats, 1) * 4, 64)) {
  if (bytes_ < kMapFrom) {
    data_ = static_cast<float*>(std::aligned_alloc(64, bytes_));
    require(data_ != nullptr, "out of memory: cannot allocate ", bytes_, " bytes");
    std::memset(data_, 0, bytes_);
    return;
  }
  mapping_ =
      mmap(nullptr, bytes_ + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(mapping_ != MAP_FAILED, "out of memory: cannot allocate ", bytes_, " bytes");
  data_ = reinterpret_cast<float*>(round_up(reinterpret_cast<i64>(mapping_), kHugePage));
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

float* thread_arena(i64 floats) {
  arena.recent_need = std::max(arena.recent_need, floats);
  i64 wanted = floats;
  if (++arena.calls == kShrinkWindow) {
    wanted = arena.recent_need;
    if (arena.bytes() > 2 * kHugePage && arena.bytes() > 2 * wanted * 4) arena.release();
    arena.calls = 0;
    arena.recent_need = 0;
  }
  if (!arena.block || arena.bytes() < floats * 4) {
    arena.release();
    try {
      arena.block = std::make_unique<Block>(wanted);
    } catch (...) {
      arena.recent_need = 0;  // or the size that failed would be asked for again
      throw;
    }
    all_arena_bytes += arena.bytes();
  }
  return arena.block->data();
}

void limit_thread_arena(i64 bytes) {
  if (arena.bytes() <= bytes) return;
  arena.release();
  arena.recent_need = 0;
}

i64 arena_bytes() { return all_arena_bytes; }

i64 place_in_arena(std::vector<Lifetime*> buffers) {
  // First fit, in whichever of a few orders packs best: no one order suits every network.
  using Priority = i64 (*)(const Lifetime*);
  constexpr Priority kPriorities[] = {
      [](const Lifetime* b) { return b->floats; },
      [](const Lifetime* b) { return b->floats * (b->last - b->first + 1); },
      [](const Lifetime* b) { return i64{-b->first}; },
      [](const Lifetime* b) { return i64{b->last}; }};
  const i64 floor = peak_alive(buffers);
  std::vector<Lifetime*> best;
  i64 best_total = -1;
  for (Priority priority : kPriorities) {
    std::stable_sort(buffers.begin(), buffers.end(), [&](const Lifetime* a, const Lifetime* b) {
      return priority(a) > priority(b);
    });
    const i64 total = place_in_order(buffers);
    if (total == floor) return total;
    if (best_total < 0 || total < best_total) best = buffers, best_total = total;
  }
  return place_in_order(best);
}

i64 peak_alive(const std::vector<Lifetime*>& buffers) {
  std::map<int, i64> changes;
  for (const Lifetime* buffer : buffers) {
    changes[buffer->first] += buffer->floats;
    changes[buffer->last + 1] -= buffer->floats;
  }
  i64 alive = 0, peak = 0;
  for (const auto& [step, change] : changes) peak = std::max(peak, alive += change);
  return peak;
}

}  // namespace sx
