// How many threads to use, and the modes that they run in.
#pragma once

#include <algorithm>

#include "platform/error.h"

namespace sx {

struct Range {
  i64 begin, end;
  i64 size() const { return end - begin; }
};

inline Range split(i64 count, i64 parts, i64 index) {
  return {count * index / parts, count * (index + 1) / parts};
}

// The tightest quota, in CPUs, on the cgroups that the file `membership` names, or on a parent.
double cgroup_quota(const std::string& membership, const std::string& root);
// The physical cores that affinity and the cgroup's quota allow.
int available_cores();
// OMP_NUM_THREADS, else the available cores.
int default_threads();
// The threads that the calling thread may use, given an option that is 0 when unset. It is never
// more than OpenMP would give.
int usable_threads(int requested);

// Fixes the size of oneDNN's teams for a while. Its gemm leaves out the work of any thread that it
// asked for and did not get, so OpenMP must not be free to give fewer.
class ThreadCount {
 public:
  explicit ThreadCount(int threads);
  ~ThreadCount();

 private:
  int threads_before_, dynamic_before_;
};

// Treats denormal numbers as zero on this thread for a while: each costs a hundred cycles or more.
class FlushDenormals {
 public:
  explicit FlushDenormals(bool flush = true);
  ~FlushDenormals();

 private:
  unsigned previous_;
};

// The same for every thread of the team that oneDNN will use.
class TeamFlushDenormals {
 public:
  explicit TeamFlushDenormals(int threads);
  ~TeamFlushDenormals();

 private:
  int threads_;
};

}  // namespace sx
