// A plan as Python wrote it (docs/formats.md). Parsing checks every index; what depends on shapes
// is checked when a program is built.
#pragma once

#include <string_view>

#include "kernels/api.h"
#include "plan/json.h"
#include "plan/tensor.h"

namespace sx {

constexpr int kAbsent = -1;

struct Link {
  kernels::Fn fn;
  float a = 0, b = 0;
  int operand = kAbsent;
  std::optional<i64> axis;  // where the operand's axes start; else they align at the end
};

using Links = std::vector<Link>;

struct Step {
  std::string kind, label;
  std::vector<int> inputs;
  Json attrs;
  Links pre, post;      // applied to the first input, and to the result
  Links inner, middle;  // attention: before and after its softmax; excite: after its first layer
  int value;            // the result

  bool has(size_t input) const { return input < inputs.size() && inputs[input] != kAbsent; }
  int input(size_t index) const;
  std::vector<int> reads() const;
};

struct FrozenTensor {
  i64 offset;
  Dims dims;
};

enum class Layout { automatic, nhwc, blocked };

// Values are numbered inputs first, then frozen tensors, then the results of steps.
struct Plan {
  explicit Plan(std::string_view source);

  int first_step() const { return static_cast<int>(input_names.size() + frozen.size()); }
  int values() const { return static_cast<int>(constant.size()); }
  const Step* producer(int value) const {
    return value < first_step() ? nullptr : &steps[value - first_step()];
  }

  std::vector<std::string> input_names;
  std::vector<FrozenTensor> frozen;
  std::vector<Step> steps;
  std::vector<int> outputs;
  std::vector<bool> constant;  // by value: weights, and what follows from them alone

  Layout layout = Layout::automatic;
  bool winograd = true, tuned = false;
  int threads = 0;
};

}  // namespace sx
