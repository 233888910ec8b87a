// Lets a saved model hold each large weight once. A packed weight is the plain one in another
// order, times a scale, so with two bits of correction for each number it can be unpacked exactly.
// The plain weight's pages are then given back, until another shape wants another packing.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "platform/error.h"
#include "platform/fork.h"

namespace sx {

// It writes to the weights, so they must be memory of our own, and one region's alone.
class PlainWeights {
 public:
  // Writes the packed numbers, still scaled, in the plain weight's order.
  using Unpack = std::function<void(float* to)>;

  // Each of the weight's `rows` was packed times its `scale`, if there is any. Subnormal products
  // may have been packed as zeros.
  void offer(const float* weight, i64 rows, i64 depth, std::vector<float> scale, Unpack unpack);
  // Makes a weight readable until the next `release`, or with `for_good` from now on.
  void restore(const float* weight, bool for_good);
  void release();
  // Copies memory in which any of the weights may lie.
  void copy(const void* from, i64 bytes, void* to);

 private:
  struct Weight {
    i64 count = 0, depth = 0;
    std::vector<float> scale;
    Unpack unpack;                           // empty for one that stays
    std::vector<std::uint32_t> corrections;  // empty if there are none
    std::vector<float> exceptions;           // the numbers that two bits do not correct
    std::uint32_t checksum = 0;
    bool is_released = false;

    void find_corrections(const float* plain);
    void write(float* to) const;
  };

  ProcessMutex mutex_;
  std::map<const float*, Weight> weights_;
  std::vector<const float*> releasable_;
};

}  // namespace sx
