// Storage for packed weights and constants, and each thread's arena.
#pragma once

#include <vector>

#include "platform/error.h"

namespace sx {

// Zeroed floats on a 64-byte boundary. Large blocks are mapped, so freeing them returns memory.
class Block {
 public:
  explicit Block(i64 floats);
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  float* data() const { return data_; }
  i64 bytes() const { return bytes_; }

 private:
  void* mapping_ = nullptr;
  float* data_;
  i64 bytes_;
};

// The calling thread's arena, at least `floats` long. It shrinks once recent calls need far less.
float* thread_arena(i64 floats);
// Frees the calling thread's arena if it is larger than `bytes`.
void limit_thread_arena(i64 bytes);
i64 arena_bytes();

struct Lifetime {
  i64 floats;
  int first, last;  // steps, inclusive
  i64 offset = 0;
};

// Gives offsets at which buffers that are alive together do not overlap; returns the total size.
i64 place_in_arena(std::vector<Lifetime*> buffers);
i64 peak_alive(const std::vector<Lifetime*>& buffers);

}  // namespace sx
