// Storage for packed weights and constants, and each thread's arena.
#pragma once

#include <vector>

#include "platform/error.h"

namespace sx {

// Zeroed bytes on a 64-byte boundary. Large blocks are mapped, so freeing them returns memory.
class Block {
 public:
  explicit Block(i64 bytes);
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  template <class T = float>
  T* data() const {
    return static_cast<T*>(data_);
  }
  i64 bytes() const { return bytes_; }

 private:
  void* mapping_ = nullptr;
  void* data_;
  i64 bytes_;
};

// The calling thread's arena, at least `bytes` long. It shrinks once recent calls need far less.
char* thread_arena(i64 bytes);
// Frees the calling thread's arena if it is larger than `bytes`.
void limit_thread_arena(i64 bytes);
i64 arena_bytes();

}  // namespace sx
