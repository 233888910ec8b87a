// How threads share the steps of a sweep.
#pragma once

#include "steps/recurrent/sweep.h"

namespace sx {

struct Schedule {
  // Threads that take whole sequences never wait for each other, but each reads all the weights.
  // Otherwise they share the units, and meet after each band of each step.
  bool by_sequences;
  i64 parts;           // slices of the batch, or threads among the units
  i64 band_blocks;     // fewer than all where each weight that is read serves two steps
  i64 leg_steps;       // fewer than all where spare threads multiply the inputs a leg ahead
  bool streams;        // a thread's weights do not stay in its core's caches
  double nanoseconds;  // one core's, for one step in one direction
};

Schedule schedule_of(const Sweep& sweep, int threads);

}  // namespace sx
