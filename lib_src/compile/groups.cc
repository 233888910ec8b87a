#include "compile/groups.h"

#include "compile/tuning.h"

namespace sx {
namespace {

Group find_group(const Step& first, const ShapedPlan& shaped) {
  for (const GroupKind* kind : group_kinds()) {
    const Steps steps = kind->find(first, shaped);
    for (size_t index = 1; index < steps.size(); ++index) {
      require(shaped.only_reader(steps[index - 1]->value) == steps[index], "a group '", kind->name,
              "' hides a value that is read elsewhere");
    }
    if (!steps.empty()) return {kind, steps};
  }
  return {nullptr, {}};
}

}  // namespace

std::vector<Group> group_steps(const ShapedPlan& shaped, std::vector<Choice>& choices) {
  const BuildRequest& request = shaped.request;
  // A group is built where its last step stands, by when all that it reads has been computed.
  std::vector<Group> groups(shaped.plan.steps.size());
  std::vector<bool> placed(groups.size());
  for (const Step& step : shaped.plan.steps) {
    if (placed[step.index] || shaped.is_constant(step.value)) continue;
    const Group group = find_group(step, shaped);
    if (!group.kind) {
      groups[step.index] = {nullptr, {&step}};
      continue;
    }
    Choice choice{{}, group.kind->key(group.steps, shaped), group.kind->name};
    const bool apart = request.algorithm == kApart ||
                       (request.plan.tuned && tuned_algorithm(choice.key) == kApart);
    for (const Step* member : group.steps) {
      choice.steps.push_back(member->index);
      placed[choice.steps.back()] = true;
      if (apart) groups[choice.steps.back()] = {nullptr, {member}};
    }
    if (apart) {
      choice.algorithm = kApart;
    } else {
      groups[choice.steps.back()] = group;
    }
    choices.push_back(std::move(choice));
  }
  const auto empty = [](const Group& group) { return group.steps.empty(); };
  groups.erase(std::remove_if(groups.begin(), groups.end(), empty), groups.end());
  return groups;
}

}  // namespace sx
