#include "steps/detection/suppression.h"

namespace sx {
namespace {

constexpr auto kIsBetter = [](const TopScores::Entry& a, const TopScores::Entry& b) {
  return a.score > b.score || (a.score == b.score && a.index < b.index);
};

}  // namespace

void TopScores::drop_surplus() {
  if (size_ <= wanted_) return;
  std::nth_element(entries_, entries_ + wanted_ - 1, entries_ + size_, kIsBetter);
  size_ = wanted_;
  floor_ = entries_[size_ - 1];
}

i64 TopScores::sort() {
  drop_surplus();
  std::sort(entries_, entries_ + size_, kIsBetter);
  return size_;
}

bool Survivors::admit(const SizedBox& box, std::int32_t label) {
  const auto all = [](float value) { return Floats{value, value, value, value}; };
  const Floats left = all(box.left), top = all(box.top), right = all(box.right),
               bottom = all(box.bottom);
  const auto none = [](Ints lanes) {
    using Halves = i64 __attribute__((vector_size(sizeof(Ints))));
    return (((Halves)lanes)[0] | ((Halves)lanes)[1]) == 0;
  };
  for (const Four *four = groups_, *end = four + divide_up(size_, kLanes); four < end; ++four) {
    const Floats shared = shared_length(four->left, four->right, left, right, margin_) *
                          shared_length(four->top, four->bottom, top, bottom, margin_);
    if (!none((shared / (four->area + box.area - shared) > threshold_) & (four->label == label)))
      return false;
  }
  Four& four = groups_[size_ / kLanes];
  const i64 lane = size_++ % kLanes;
  // A lane that is not in use has an area of NaN, and so suppresses nothing.
  if (lane == 0) four = Four{}, four.area = all(std::numeric_limits<float>::quiet_NaN());
  four.left[lane] = box.left;
  four.top[lane] = box.top;
  four.right[lane] = box.right;
  four.bottom[lane] = box.bottom;
  four.area[lane] = box.area;
  four.label[lane] = label;
  return true;
}

}  // namespace sx
