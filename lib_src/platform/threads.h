// Teams of OpenMP threads, and how many to use.
#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>

#include "platform/error.h"

namespace sx {

struct Range {
  i64 begin, end;
  i64 size() const { return end - begin; }
};

inline Range split(i64 count, i64 parts, i64 index) {
  return {count * index / parts, count * (index + 1) / parts};
}

// libgomp's own barrier sleeps at once when the process has more threads than cores, which
// MXNet's several teams bring about. Waking up then costs more than a small layer.
class Barrier {
 public:
  void wait(int threads);

 private:
  alignas(64) std::atomic<int> arrived_{0};
  alignas(64) std::atomic<unsigned> round_{0};
};

// The pieces of one thread's share that nobody has taken yet. Its owner takes them from the front
// and others from the back. A later round finds all pieces there again.
class Share {
 public:
  // Empty once all are taken.
  Range take(std::uint32_t round, i64 pieces, bool owner);

 private:
  alignas(64) std::atomic<std::uint64_t> state_{0};
};

struct Meeting {
  static constexpr int kMaxShares = 64;
  Barrier barrier;
  Share shares[kMaxShares];
};

struct Team {
  int index, size;
  Meeting* meeting;
  mutable std::uint32_t round = 0;

  Range share(i64 count) const { return split(count, size, index); }
  void sync() const {
    if (size > 1) meeting->barrier.wait(size);
  }

  // Calls `work` on ranges of tasks: this thread's share, then what others have left of theirs.
  // Cores differ in speed, most of all when a neighbour keeps their other hardware thread busy.
  template <class Work>
  void balance(i64 count, const Work& work) const {
    constexpr i64 kPieces = 8;
    if (size == 1 || size > Meeting::kMaxShares || count <= size) {
      if (const Range mine = share(count); mine.size()) work(mine);
      return;
    }
    ++round;
    for (int turn = 0; turn < size; ++turn) {
      const int owner = (index + turn) % size;
      const Range all = split(count, size, owner);
      const i64 pieces = std::min(all.size(), kPieces);
      for (Range taken; (taken = meeting->shares[owner].take(round, pieces, turn == 0)).size();) {
        work(Range{all.begin + all.size() * taken.begin / pieces,
                   all.begin + all.size() * taken.end / pieces});
      }
    }
  }
};

// Runs `work`, which must not throw, on up to `threads` threads.
template <class Work>
void parallel(int threads, const Work& work) {
  if (threads == 1) return work(Team{0, 1, nullptr});
  Meeting meeting;
#pragma omp parallel num_threads(threads)
  work(Team{omp_get_thread_num(), omp_get_num_threads(), &meeting});
}

// OMP_NUM_THREADS, else the physical cores that affinity and the cgroup's quota allow.
int default_threads();
// The threads that the calling thread may use, given an option that is 0 when unset.
int usable_threads(int requested);

// Sets the size of oneDNN's teams for a while.
class ThreadCount {
 public:
  explicit ThreadCount(int threads) : previous_(omp_get_max_threads()) {
    omp_set_num_threads(threads);
  }
  ~ThreadCount() { omp_set_num_threads(previous_); }

 private:
  int previous_;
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
