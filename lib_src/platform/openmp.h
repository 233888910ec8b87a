// Living beside the host's OpenMP team.
#pragma once

namespace sx {

// After each of MXNet's operators its team spins for milliseconds, and never offers its cores. Our
// own helpers would lose to it, so a call that comes meanwhile is better served by that team.
//
// Says whether to take the calling thread's team for this call. It starts one if there is none.
bool should_borrow_openmp_team();

}  // namespace sx
