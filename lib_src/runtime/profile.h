// Times a program, and says what it consists of.
#pragma once

#include "runtime/program.h"

namespace sx {

// JSON, with median times over `repeats` runs, which may be 0. With `by_piece`, one thread runs
// everything and each piece of each share is timed, from which a schedule can be simulated.
std::string profile_program(const Program& program, Call call, int repeats, bool by_piece);

}  // namespace sx
