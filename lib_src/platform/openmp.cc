#include "platform/openmp.h"

#include <omp.h>
#include <pthread.h>

#include <chrono>
#include <ctime>
#include <optional>

namespace sx {
namespace {

using Clock = std::chrono::steady_clock;

// Using the team keeps it spinning, which would then be the reason to go on using it. So it is
// taken for one lease at a time, and only if it is still spinning after a rest from our calls.
constexpr std::chrono::seconds kLease{4};
constexpr std::chrono::milliseconds kRest{30};
constexpr std::chrono::milliseconds kBetweenLooks{2};  // a look costs two system calls

std::optional<clockid_t> clock_of_a_team_member() {
  std::optional<clockid_t> found;
#pragma omp parallel num_threads(2)
  if (clockid_t id; omp_get_thread_num() == 1 && pthread_getcpuclockid(pthread_self(), &id) == 0)
    found = id;
  return found;
}

bool is_running(clockid_t thread) {
  timespec before, after;
  return clock_gettime(thread, &before) == 0 && clock_gettime(thread, &after) == 0 &&
         before.tv_nsec != after.tv_nsec;
}

}  // namespace

bool should_borrow_openmp_team() {
  thread_local const std::optional<clockid_t> member = clock_of_a_team_member();
  thread_local Clock::time_point last_use = Clock::now(), lease_end = last_use,
                                 next_look = last_use;
  thread_local bool borrowed_last = false;
  const Clock::time_point now = Clock::now();
  if (borrowed_last && now < next_look) return true;
  next_look = now + kBetweenLooks;
  // The last call may have ended only now.
  if (borrowed_last) last_use = now;
  borrowed_last = (now < lease_end || now - last_use > kRest) && member && is_running(*member);
  if (borrowed_last && now >= lease_end) lease_end = now + kLease;
  return borrowed_last;
}

}  // namespace sx
