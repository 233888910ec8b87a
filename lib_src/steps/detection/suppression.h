// The two halves of non-maximum suppression. Both work in an operation's scratch memory.
#pragma once

#include "steps/detection/boxes.h"

namespace sx {

// The highest scores, without sorting the rest. Of equal scores, the earlier index wins.
class TopScores {
 public:
  struct Entry {
    float score;
    i64 index;
  };

  // For the best `wanted`, at least one, of `total` scores.
  static i64 bytes(i64 wanted, i64 total) {
    return round_up(capacity(wanted, total) * i64{sizeof(Entry)}, 64);
  }
  TopScores(char* memory, i64 wanted, i64 total)
      : entries_(reinterpret_cast<Entry*>(memory)),
        wanted_(wanted),
        capacity_(capacity(wanted, total)) {}

  // The score must not be NaN.
  void offer(float score, i64 index) {
    if (score < floor_.score || (score == floor_.score && index > floor_.index)) return;
    entries_[size_++] = {score, index};
    if (size_ == capacity_) drop_surplus();
  }
  // No lower score enters any more. NaN at first.
  float floor() const { return floor_.score; }
  // Puts the best first, and counts them.
  i64 sort();
  const Entry& operator[](i64 rank) const { return entries_[rank]; }

 private:
  static i64 capacity(i64 wanted, i64 total) { return std::min(total + 1, 2 * wanted + 64); }
  void drop_surplus();

  Entry* entries_;
  i64 wanted_, capacity_, size_ = 0;
  Entry floor_{std::numeric_limits<float>::quiet_NaN(), 0};
};

// The boxes kept so far. Candidates come best first, so a caller may stop when it has enough.
class Survivors {
 public:
  static i64 bytes(i64 boxes) { return divide_up(boxes, kLanes) * i64{sizeof(Four)}; }
  // `margin` is 1 where corners are the first and last pixel of a box.
  Survivors(char* memory, float threshold, float margin = 0)
      : groups_(reinterpret_cast<Four*>(memory)), threshold_(threshold), margin_(margin) {}

  // Keeps the box, unless its IoU with a survivor of the same label is above the threshold.
  bool admit(const SizedBox& box, std::int32_t label = 0);
  i64 size() const { return size_; }

  // One core's time in nanoseconds, roughly.
  static double cost(i64 candidates, i64 survivors) {
    return static_cast<double>(candidates) * (60 + 0.25 * static_cast<double>(survivors));
  }

 private:
  static constexpr i64 kLanes = 4;
  using Floats = float __attribute__((vector_size(4 * kLanes)));
  using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
  struct Four {
    Floats left, top, right, bottom, area;
    Ints label;
  };

  Four* groups_;
  float threshold_, margin_;
  i64 size_ = 0;
};

}  // namespace sx
