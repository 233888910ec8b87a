// A file's bytes as they were when it was opened, whatever becomes of the file
// (docs/deployment.md).
#pragma once

#include <atomic>
#include <functional>
#include <string_view>

#include "platform/error.h"

namespace sx {

// A lease makes a writer wait until we have moved to a private copy, at the same address. Where the
// system grants none, the copy is made at once. Either way the pages need not stay in memory.
class Mapping {
 public:
  // `check` sees the first bytes before anything is copied.
  Mapping(const std::string& path, i64 most_bytes,
          const std::function<void(std::string_view)>& check);
  explicit Mapping(std::string_view bytes);  // a private copy
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  std::string_view bytes() const { return {data_, size_}; }
  bool has_holes() const { return has_holes_; }
  // Gives the pages back; they return when they are next read.
  void evict() const;
  void require_intact() const;

  // A child has no thread to watch its leases, so every mapping moves to its copy first.
  static void before_fork();
  static void after_fork(bool in_child);

 private:
  static bool lease(int descriptor);
  void end_lease();
  void map(int descriptor);
  static int watcher();

  std::string path_;
  char* data_ = nullptr;
  size_t size_ = 0;
  int leased_ = -1;  // the descriptor
  bool has_holes_ = false;
  std::atomic<bool> intact_{true};
};

// A whole file, in memory.
std::string read_file(const std::string& path, i64 most_bytes);

}  // namespace sx
