// Advice on the pages of a mapping. The system is free to ignore it.
#pragma once

#include <sys/mman.h>

#include "platform/error.h"

namespace sx {

constexpr i64 kHugePage = 2 << 20;

// Whole ones only, so that none is part empty. Pages in use are joined in the background.
inline void prefer_huge_pages(void* start, i64 bytes) {
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

// For a quick start. A virtual machine gives its free huge pages back to its host, and then takes
// three times as long to get one as to get its bytes in small pages.
inline void prefer_small_pages(void* start, i64 bytes) {
  if (bytes >= kHugePage) madvise(start, bytes, MADV_NOHUGEPAGE);
}

// Takes the pages in one system call, and not in a fault for each.
inline void populate_pages(void* start, i64 bytes) {
  constexpr int kPopulateWrite = 23;  // since Linux 5.14
  madvise(start, bytes, kPopulateWrite);
}

}  // namespace sx
