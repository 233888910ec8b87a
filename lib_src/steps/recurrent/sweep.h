// One recurrent layer, in one direction or both, along a whole sequence.
#pragma once

#include "compile/builder.h"
#include "steps/recurrent/matrix.h"

namespace sx {

struct Sweep {
  // A direction's matrices are packed one after another, in this order.
  GateMatrix from_input, from_state, projection;  // the last has no units where there is none
  kernels::Cell cell;
  i64 directions;

  Place weights = {};
  Tensor input = {}, output = {};    // (steps, batch, features), as rows
  Tensor initial = {}, memory = {};  // (directions, batch, units), dense; only an LSTM has memory

  double state_weights() const {
    return 1.0 * from_state.plain_floats() + projection.plain_floats();
  }
  i64 direction_floats() const {
    return from_input.packed_floats() + from_state.packed_floats() + projection.packed_floats();
  }
};

void emit_sweep(Builder& builder, const Sweep& sweep);

}  // namespace sx
