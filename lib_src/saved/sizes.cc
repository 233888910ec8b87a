#include "saved/sizes.h"

#include <algorithm>
#include <map>

namespace sx {
namespace {

using Axis = std::pair<size_t, size_t>;  // an input, and one of its axes
using Axes = std::vector<Axis>;

constexpr size_t kMostInAllSubsets = 6;
constexpr int kMostTrials = 4096;

// Sizes may have to stay multiples of something, or below a limit that the sample has reached.
constexpr i64 (*kChanges[])(i64) = {[](i64 size) { return size + 1; },
                                    [](i64 size) { return size * 2; },
                                    [](i64 size) { return size >= 4 ? size / 2 : size; },
                                    [](i64 size) { return size >= 16 ? size / 8 : size; }};

class Search {
 public:
  Search(const Shapes& sample, const std::function<bool(const Shapes&)>& accepts)
      : known(sample), sample_(sample), accepts_(accepts) {}

  void change_together(const Axes& axes) {
    const auto is_free = [&](Axis axis) { return known[axis.first][axis.second] == kAnySize; };
    if (std::all_of(axes.begin(), axes.end(), is_free)) return;
    for (const auto change : kChanges) {
      Shapes trial = sample_;
      for (const auto& [input, axis] : axes) trial[input][axis] = change(trial[input][axis]);
      if (trial == sample_ || ++trials_ > kMostTrials || !accepts_(trial)) continue;
      for (const auto& [input, axis] : axes) {
        if (trial[input][axis] != sample_[input][axis]) known[input][axis] = kAnySize;
      }
    }
  }

  // Every choice among a few groups; of many, all at once.
  void change_some(const std::vector<Axes>& groups) {
    const bool few = groups.size() <= kMostInAllSubsets;
    for (unsigned choice = 1; choice < (few ? 1u << groups.size() : 2); ++choice) {
      Axes axes;
      for (size_t index = 0; index < groups.size(); ++index) {
        if (!few || choice >> index & 1)
          axes.insert(axes.end(), groups[index].begin(), groups[index].end());
      }
      change_together(axes);
    }
  }

  bool gave_up() const { return trials_ > kMostTrials; }

  Shapes known;

 private:
  const Shapes& sample_;
  const std::function<bool(const Shapes&)>& accepts_;
  int trials_ = 0;
};

}  // namespace

Shapes fixed_sizes(const Shapes& sample, const std::function<bool(const Shapes&)>& accepts) {
  // Inputs of one shape, such as states, are likely to change alike.
  std::map<std::pair<Dims, size_t>, Axes> alike;
  for (size_t input = 0; input < sample.size(); ++input) {
    for (size_t axis = 0; axis < sample[input].size(); ++axis)
      alike[{sample[input], axis}].emplace_back(input, axis);
  }
  std::map<i64, std::vector<Axes>> by_size;
  for (const auto& [key, axes] : alike) by_size[key.first[key.second]].push_back(axes);

  Search search(sample, accepts);
  for (const auto& [size, groups] : by_size) search.change_some(groups);
  for (auto first = alike.begin(); first != alike.end() && !search.gave_up(); ++first) {
    for (const Axis& axis : first->second.size() > 1 ? first->second : Axes{})
      search.change_together({axis});
    // As a mask grows with the past that it covers.
    for (auto second = alike.begin(); second != first; ++second) {
      if (first->first.first == second->first.first) continue;
      Axes both = first->second;
      both.insert(both.end(), second->second.begin(), second->second.end());
      search.change_together(both);
    }
  }
  for (Dims& dims : search.known) {
    if (search.gave_up()) dims.assign(dims.size(), kAnySize);
  }
  return search.known;
}

}  // namespace sx
