// Boxes, and the arithmetic that decides on them. A decision must fall as MXNet's does, so every
// operation is rounded to float32 in MXNet's order: setup.py turns FMA contraction off here.
#pragma once

#include <limits>

#include "compile/builder.h"

namespace sx {

enum class BoxFormat { corner, center };
inline Fields::Names box_formats() { return {"corner", "center"}; }

struct Box {
  float left, top, right, bottom;

  static Box around(float x, float y, float half_width, float half_height) {
    return {x - half_width, y - half_height, x + half_width, y + half_height};
  }
  void store(float* to) const { to[0] = left, to[1] = top, to[2] = right, to[3] = bottom; }
};

struct SizedBox : Box {
  float area;
};

// A box that is inside out has no area.
inline SizedBox read_box(const float* from, BoxFormat format) {
  const float a = from[0], b = from[1], c = from[2], d = from[3];
  const bool corners = format == BoxFormat::corner;
  const float width = corners ? c - a : c, height = corners ? d - b : d;
  return {corners ? Box{a, b, c, d} : Box::around(a, b, c / 2, d / 2),
          width < 0 || height < 0 ? 0 : width * height};
}

// The length that two intervals share, for floats or vectors of them.
template <class T>
T shared_length(T begin, T end, T other_begin, T other_end, float margin = 0) {
  const T length =
      (other_end < end ? other_end : end) - (other_begin > begin ? other_begin : begin) + margin;
  return length > 0 ? length : T{};
}

// As x86 converts: NaN and what is out of range become the least int32.
inline std::int32_t truncated(float value) {
  return value > -0x1p31f && value < 0x1p31f ? static_cast<std::int32_t>(value)
                                             : std::numeric_limits<std::int32_t>::min();
}

inline Tensor plain_input(Builder& builder, const Step& step, size_t index) {
  const int value = step.input(index);
  return builder.dense(value, plain_order(static_cast<i64>(builder.dims(value).size())));
}

// For a kind that takes and gives float32, and has no chains.
constexpr Signature unfused(const char* inputs) { return {inputs, gives_floats, ""}; }

}  // namespace sx
