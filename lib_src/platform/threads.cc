#include "platform/threads.h"

#include <immintrin.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <set>

namespace sx {
namespace {

constexpr unsigned kFlushBits = 0x8040;  // flush to zero, denormals are zero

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

}  // namespace

double cgroup_quota(const std::string& membership, const std::string& root) {
  double tightest = HUGE_VAL;
  std::ifstream groups(membership);
  // Each line is "number:controllers:path", and only the path may hold further colons.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    for (;; path.resize(path.rfind('/'))) {
      const std::string old = root + "/cpu" + path + "/cpu.cfs_";
      std::istringstream limits(unified ? first_line(root + path + "/cpu.max")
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

int available_cores() {
  static const int kCores = static_cast<int>(std::max(
      1.0, std::min<double>(physical_cores(),
                            std::floor(cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup")))));
  return kCores;
}

int default_threads() {
  static const int kThreads = [] {
    const char* variable = std::getenv("OMP_NUM_THREADS");
    if (const long count = variable ? std::strtol(variable, nullptr, 10) : 0; count > 0) {
      return static_cast<int>(std::min(count, 1024L));
    }
    return available_cores();
  }();
  return kThreads;
}

int usable_threads(int requested) {
  if (lost_its_pool || omp_in_parallel() || omp_get_max_active_levels() == 0) return 1;
  return std::min(requested > 0 ? requested : default_threads(), omp_get_thread_limit());
}

ThreadCount::ThreadCount(int threads)
    : threads_before_(omp_get_max_threads()), dynamic_before_(omp_get_dynamic()) {
  omp_set_num_threads(threads);
  omp_set_dynamic(false);
}

ThreadCount::~ThreadCount() {
  omp_set_num_threads(threads_before_);
  omp_set_dynamic(dynamic_before_);
}

FlushDenormals::FlushDenormals(bool flush) : previous_(_mm_getcsr()) {
  _mm_setcsr(flush ? previous_ | kFlushBits : previous_ & ~kFlushBits);
}
FlushDenormals::~FlushDenormals() { _mm_setcsr(previous_); }

TeamFlushDenormals::TeamFlushDenormals(int threads) : threads_(threads) {
#pragma omp parallel num_threads(threads_) if (threads_ > 1)
  {
    mode_before_team = _mm_getcsr();
    _mm_setcsr(mode_before_team | kFlushBits);
  }
}

TeamFlushDenormals::~TeamFlushDenormals() {
  // A thread that libgomp started in between inherited the flush bits and has nothing saved.
#pragma omp parallel num_threads(threads_) if (threads_ > 1)
  _mm_setcsr((_mm_getcsr() & ~kFlushBits) | (mode_before_team & kFlushBits));
}

}  // namespace sx
