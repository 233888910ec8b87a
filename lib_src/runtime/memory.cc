#include "runtime/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "plan/tensor.h"
#include "platform/pages.h"
#include "platform/resources.h"

namespace sx {
namespace {

#if defined(__SANITIZE_ADDRESS__)
constexpr i64 kMapFrom = kMaxElements * 8;  // the sanitizer checks only what malloc gives
#else
constexpr i64 kMapFrom = 128 << 10;
#endif

std::atomic<i64> limit{0};  // 0 until it is set or first needed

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
  prefer_huge_pages(data_, bytes_);
}

Block::~Block() {
  if (mapping_) {
    munmap(mapping_, bytes_ + kHugePage);
  } else {
    std::free(data_);
  }
}

i64 memory_limit() {
  if (i64 unset = 0; limit == 0) limit.compare_exchange_strong(unset, available_memory());
  return limit;
}

void set_memory_limit(i64 bytes) { limit = bytes; }

}  // namespace sx
