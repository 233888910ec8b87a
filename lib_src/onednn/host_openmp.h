// Living beside the OpenMP runtime that MXNet has loaded. The library never links or loads one.
#pragma once

#include <sched.h>

#include <functional>

namespace sx {

// After each of MXNet's operators its team spins for milliseconds, and never offers its cores. Our
// own workers would lose to it, so a call that comes meanwhile is better served by that team.
//
// Says whether to take the calling thread's team for this call. It starts one if there is none.
bool should_borrow_openmp_team(int threads);
// Calls member(index, count) on each thread of that team, which may have fewer than `threads`.
void run_on_openmp_team(int threads, const std::function<void(int, int)>& member);

// Counts a call that ran in the program's own thread, where that team cannot be borrowed. While
// such calls are a large part of the program's time, the team sleeps between operators instead.
void note_call_beside_openmp(double seconds);

// With OMP_PROC_BIND, OpenMP has narrowed the main thread to one of these places.
void add_openmp_places(cpu_set_t& cpus);

}  // namespace sx
