#include "platform/threads.h"

#include <immintrin.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <set>

namespace sx {
namespace {

constexpr unsigned kFlushBits = 0x8040;  // flush to zero, denormals are zero
constexpr int kSpinsBeforeYield = 2000;

// libgomp's pool does not survive a fork: the thread that forked would wait for it for ever.
thread_local bool lost_its_pool = false;
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { lost_its_pool = true; });

thread_local unsigned mode_before_team;

std::string first_line(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

int physical_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0) return omp_get_num_procs();
  // With OMP_PROC_BIND, libgomp has already narrowed the main thread to one place.
  if (omp_get_proc_bind() != omp_proc_bind_false) return omp_get_num_procs();
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const std::string siblings =
        first_line(text("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
    cores.insert(siblings.empty() ? text(cpu) : siblings);
  }
  return static_cast<int>(cores.size());
}

// The tightest quota, in CPUs, on this process's cgroup or a parent; both cgroup versions.
double cgroup_quota() {
  double tightest = HUGE_VAL;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    std::string path = line.substr(line.rfind(':') + 1);
    const bool unified = line.rfind("0::", 0) == 0;
    if (!unified && line.find("cpu,") == line.npos && line.find("cpu:") == line.npos) continue;
    for (;; path.resize(path.rfind('/'))) {
      const std::string old = "/sys/fs/cgroup/cpu" + path + "/cpu.cfs_";
      std::istringstream limits(unified ? first_line("/sys/fs/cgroup" + path + "/cpu.max")
                                        : first_line(old + "quota_us") + " " +
                                              first_line(old + "period_us"));
      double quota = 0, period = 0;
      if (limits >> quota >> period && quota > 0 && period > 0)
        tightest = std::min(tightest, quota / period);
      if (path.find('/') == path.npos) break;
    }
  }
  return tightest;
}

}  // namespace

void Barrier::wait(int threads) {
  const unsigned round = round_.load(std::memory_order_acquire);
  if (arrived_.fetch_add(1, std::memory_order_acq_rel) + 1 == threads) {
    arrived_.store(0, std::memory_order_relaxed);
    round_.store(round + 1, std::memory_order_release);
    return;
  }
  for (int spins = 0; round_.load(std::memory_order_acquire) == round;) {
    if (spins < kSpinsBeforeYield) {
      ++spins;
      _mm_pause();
    } else {
      sched_yield();
    }
  }
}

Range Share::take(std::uint32_t round, i64 pieces, bool owner) {
  for (std::uint64_t seen = state_.load(std::memory_order_relaxed);;) {
    if (seen >> 32 > round) return {};
    const i64 begin = seen >> 32 < round ? 0 : seen >> 16 & 0xffff,
              end = seen >> 32 < round ? pieces : seen & 0xffff;
    if (begin == end) return {};
    const i64 count = owner ? (end - begin + 1) / 2 : std::max<i64>(1, (end - begin) / 3);
    const Range taken = owner ? Range{begin, begin + count} : Range{end - count, end};
    const i64 left = owner ? taken.end << 16 | end : begin << 16 | taken.begin;
    if (state_.compare_exchange_weak(seen, std::uint64_t{round} << 32 | left,
                                     std::memory_order_relaxed))
      return taken;
  }
}

int default_threads() {
  static const int kThreads = [] {
    const char* variable = std::getenv("OMP_NUM_THREADS");
    if (const long count = variable ? std::strtol(variable, nullptr, 10) : 0; count > 0) {
      return static_cast<int>(std::min(count, 1024L));
    }
    return static_cast<int>(
        std::max(1.0, std::min<double>(physical_cores(), std::floor(cgroup_quota()))));
  }();
  return kThreads;
}

int usable_threads(int requested) {
  if (lost_its_pool || omp_in_parallel()) return 1;
  return std::min(requested > 0 ? requested : default_threads(), omp_get_thread_limit());
}

FlushDenormals::FlushDenormals(bool flush) : previous_(_mm_getcsr()) {
  _mm_setcsr(flush ? previous_ | kFlushBits : previous_ & ~kFlushBits);
}
FlushDenormals::~FlushDenormals() { _mm_setcsr(previous_); }

TeamFlushDenormals::TeamFlushDenormals(int threads) : threads_(threads) {
  parallel(threads_, [](const Team&) {
    mode_before_team = _mm_getcsr();
    _mm_setcsr(mode_before_team | kFlushBits);
  });
}

TeamFlushDenormals::~TeamFlushDenormals() {
  // A thread that libgomp started in between inherited the flush bits and has nothing saved.
  parallel(threads_, [](const Team&) {
    _mm_setcsr((_mm_getcsr() & ~kFlushBits) | (mode_before_team & kFlushBits));
  });
}

}  // namespace sx
