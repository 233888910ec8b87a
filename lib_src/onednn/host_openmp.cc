#include "onednn/host_openmp.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <mutex>
#include <optional>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

namespace sx {
namespace {

using Clock = std::chrono::steady_clock;

// Using the team keeps it spinning, which would then be the reason to go on using it. So it is
// taken for a few seconds at a time, and only if it is still spinning after a rest from our calls.
constexpr std::chrono::seconds kTurn{4};
constexpr std::chrono::milliseconds kRest{30};
constexpr std::chrono::milliseconds kBetweenLooks{2};  // a look costs two system calls

// Null if the process has no libgomp.
template <class Function>
Function* find(const char* name) {
  void* const library = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(library ? dlsym(library, name) : nullptr);
}

struct Runtime {
  using Parallel = void(void (*)(void*), void*, unsigned threads, unsigned flags);

  Parallel* parallel = find<Parallel>("GOMP_parallel");
  int (*index)() = find<int()>("omp_get_thread_num");
  int (*count)() = find<int()>("omp_get_num_threads");
};

const Runtime& runtime() {
  static const Runtime kRuntime;
  return kRuntime;
}

// libgomp's pool does not survive a fork: the thread that forked would wait for it for ever. The
// system is asked, since the fork may have come before the library was loaded.
bool may_have_lost_its_pool() {
  constexpr unsigned long kForkedWithoutExec = 0x40;
  if (syscall(SYS_gettid) != getpid()) return false;
  std::string line, field;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  unsigned long flags = 0;
  for (int skipped = 0; skipped < 6; ++skipped) fields >> field;
  return !(fields >> flags) || flags & kForkedWithoutExec;
}

// libgomp ends the process where it cannot start a thread.
bool can_start(int count) {
  std::vector<std::thread> started;
  std::mutex held;
  held.lock();
  try {
    while (static_cast<int>(started.size()) < count)
      started.emplace_back([&] { const std::lock_guard<std::mutex> wait(held); });
  } catch (const std::exception&) {  // the count tells
  }
  held.unlock();
  for (std::thread& thread : started) thread.join();
  return static_cast<int>(started.size()) == count;
}

// The calling thread's team.
struct Watch {
  std::optional<clockid_t> member;
  int tried_threads = 0;
  Clock::time_point last_use = Clock::now(), turn_end = last_use, next_look = last_use;
  bool borrowed_last = false;
};

thread_local Watch watch;
[[maybe_unused]] const int kForgetAfterFork = pthread_atfork(nullptr, nullptr, [] { watch = {}; });

std::optional<clockid_t> clock_of_a_team_member(int threads) {
  // Twice as many, since those that have just ended may still count against the limit.
  if (!runtime().parallel || may_have_lost_its_pool() || !can_start(2 * (threads - 1))) return {};
  std::optional<clockid_t> found;
  run_on_openmp_team(2, [&](int index, int) {
    if (clockid_t id; index == 1 && pthread_getcpuclockid(pthread_self(), &id) == 0) found = id;
  });
  return found;
}

bool is_running(clockid_t thread) {
  timespec before, after;
  return clock_gettime(thread, &before) == 0 && clock_gettime(thread, &after) == 0 &&
         before.tv_nsec != after.tv_nsec;
}

// libgomp hardly spins while it has more threads than the process has CPUs. So one more team, which
// does nothing, calms MXNet's down for as long as its thread lives. No result depends on that.
std::atomic<bool> has_idle_team{false}, wants_idle_team{false};
[[maybe_unused]] const int kNoTeamAfterFork =
    pthread_atfork(nullptr, nullptr, [] { has_idle_team = false; });
constexpr std::chrono::milliseconds kWindow{100};

void keep_idle_team() {
  pthread_setname_np(pthread_self(), "subgraph_idle");
  if (can_start(2)) run_on_openmp_team(2, [](int, int) {});
  while (wants_idle_team.exchange(false)) std::this_thread::sleep_for(3 * kWindow);
  has_idle_team = false;
}

}  // namespace

void note_call_beside_openmp(double seconds) {
  static const bool kMayCalm =
      runtime().parallel && !std::getenv("OMP_WAIT_POLICY") && !std::getenv("GOMP_SPINCOUNT");
  static thread_local Clock::time_point window_start = Clock::now();
  static thread_local double in_calls = 0;
  in_calls += seconds;
  const std::chrono::duration<double> elapsed = Clock::now() - window_start;
  if (!kMayCalm || elapsed < kWindow) return;
  // Waking the team costs MXNet's small operators, as in training, up to a fifth of their time.
  const bool is_large_part = std::exchange(in_calls, 0) > elapsed.count() / 4;
  window_start = Clock::now();
  if (!is_large_part) return;
  wants_idle_team = true;
  if (has_idle_team.exchange(true)) return;
  try {
    std::thread(keep_idle_team).detach();
  } catch (const std::exception&) {  // the team goes on spinning
    has_idle_team = false;
  }
}

bool should_borrow_openmp_team(int threads) {
  auto& [member, tried_threads, last_use, turn_end, next_look, borrowed_last] = watch;
  if (threads > tried_threads) {
    member = clock_of_a_team_member(tried_threads = threads);
    borrowed_last = false;
    last_use = Clock::now();
  }
  const Clock::time_point now = Clock::now();
  if (borrowed_last && now < next_look) return true;
  next_look = now + kBetweenLooks;
  // The last call may have ended only now.
  if (borrowed_last) last_use = now;
  borrowed_last = (now < turn_end || now - last_use > kRest) && member && is_running(*member);
  if (borrowed_last && now >= turn_end) turn_end = now + kTurn;
  return borrowed_last;
}

void run_on_openmp_team(int threads, const std::function<void(int, int)>& member) {
  using Member = std::function<void(int, int)>;
  runtime().parallel(
      [](void* each) { (*static_cast<Member*>(each))(runtime().index(), runtime().count()); },
      const_cast<Member*>(&member), threads, 0);
}

void add_openmp_places(cpu_set_t& cpus) {
  const auto places = find<int()>("omp_get_num_places");
  for (int place = 0; places && place < places(); ++place) {
    std::vector<int> ids(find<int(int)>("omp_get_place_num_procs")(place));
    find<void(int, int*)>("omp_get_place_proc_ids")(place, ids.data());
    for (int id : ids) CPU_SET(id, &cpus);
  }
}

}  // namespace sx
