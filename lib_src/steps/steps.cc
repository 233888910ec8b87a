#include "steps/steps.h"

namespace sx {

const StepKind& step_kind(const std::string& name) {
#define SX_MATCH(kind) \
  if (name == #kind) return kinds::kind;
  SX_STEP_KINDS(SX_MATCH)
#undef SX_MATCH
  fail("this release has no such step; upgrade subgraph_ext");
}

const std::vector<const GroupKind*>& group_kinds() {
  static const auto* const kKinds = new std::vector<const GroupKind*>{&kinds::separable};
  return *kKinds;
}

}  // namespace sx
