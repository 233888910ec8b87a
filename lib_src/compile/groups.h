// Steps that are built as one, so that the tensors between them are never stored whole. Whether
// that pays depends on shapes, so it is decided here and not in the plan.
#pragma once

#include "compile/request.h"

namespace sx {

// Each step but the last has the next as its only reader.
using Steps = std::vector<const Step*>;

struct GroupKind {
  const char* name;
  // The steps of the group that starts with this one; none if there is no such group.
  Steps (*find)(const Step& first, const ShapedPlan&);
  // What the tuning file knows the group by.
  std::string (*key)(const Steps&, const ShapedPlan&);
  // Gives the last step's result.
  Tensor (*build)(const Steps&, Builder&);
};

// Defined in steps/.
const std::vector<const GroupKind*>& group_kinds();

// The tuner's other choice for a group.
constexpr const char* kApart = "apart";

struct Group {
  const GroupKind* kind;  // null for a step by itself
  Steps steps;
};

// Every step that must run, in groups, in the order in which to build them. Adds to `choices`.
std::vector<Group> group_steps(const ShapedPlan& shaped, std::vector<Choice>& choices);

}  // namespace sx
