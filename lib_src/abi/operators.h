// What our operators share: MXNet's attributes, and the state that it keeps for a node.
#pragma once

#include <string_view>

#include "plan/array.h"

namespace sx {

struct Attributes {
  const char* const* keys;
  const char* const* values;
  int count;

  std::string_view operator[](std::string_view key) const {
    for (int i = 0; i < count; ++i) {
      if (key == keys[i]) return values[i];
    }
    return {};
  }
};

struct State {
  virtual ~State() = default;
  virtual void forward(Arrays inputs, Arrays outputs) = 0;
  virtual bool takes_csr() const { return false; }

  // The host reads these two flags, straight after the vtable pointer.
  bool ignore_warn = true, created = true;
};

State* create_bound_state(const Attributes& attrs);

}  // namespace sx
